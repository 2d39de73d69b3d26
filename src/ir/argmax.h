/* JAX writes argmax and argmin as a reduce of values and their positions. */
#pragma once

#include "ir/graph.h"

/* Whether `body`, that of a reduce with two results, keeps the first extreme. Sets `extreme` to OP_MAX or OP_MIN. */
bool region_is_argmax(const Region *body, Op *extreme);
