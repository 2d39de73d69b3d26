/* Special functions start by reducing their argument's range, as in x - round(x), which leaves only its last digits. */
#pragma once

#include "ir/graph.h"

/* By node id: whether it is such a step, or is elementwise work that leads to one or follows it. Whatever follows a
 * matmul or convolution is left out, since it is rounded already. */
const bool *find_range_reductions(Arena *arena, const Region *region);
