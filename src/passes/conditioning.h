/* Finds ill-conditioned work, where float16's rounding of an operand would swamp the result. For x = 1000.3, x -
 * round(x) is 0.3, but float16 holds x as 1000.5. */
#pragma once

#include "ir/graph.h"

/* By node id: whether it is elementwise work that leads to a factorization or a solve, or that leads to or follows a
 * range reduction such as x - round(x), with which special functions start. Whatever follows a matmul or convolution is
 * left out, since it is rounded already. */
const bool *find_ill_conditioned(Arena *arena, const Region *region);
