/* The child of a fork has none of our threads, and may have their locks, so it must not use the device. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

/* Both see only the forks that follow the first check. Safe from any thread. */
MUST_USE Status check_not_forked(void);
bool process_is_forked(void);
