/* What the executor calls to compute an op. */
#pragma once

#include "base/status.h"

/* Reads `inputs` and fills `outputs`, which are already allocated. `plan` is whatever was prepared at compile time.
 * Several threads may run one plan at once. The executor adds the op's source line to a failure. */
typedef Status (*Kernel)(const void *plan, void *const *inputs, void *const *outputs);
