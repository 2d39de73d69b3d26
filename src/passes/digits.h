/* Work that turns the last digits of its operands into the first digits of its results. */
#pragma once

#include "ir/graph.h"

/* By node id: whether it is elementwise work that leads to a factorization or a solve, or that leads to or follows a
 * range reduction such as x - round(x), with which special functions start. Whatever follows a matmul or convolution is
 * left out, since it is rounded already. */
const bool *find_needs_for_digits(Arena *arena, const Region *region);
