/* Which axis of each value its users want innermost. The NPU is quick only while that axis stays where it is, so the
 * lowering follows this wherever it has a choice of order. */
#pragma once

#include "ir/graph.h"

enum { NO_CHANNEL_AXIS = -1 };

/* By value id: the axis, or NO_CHANNEL_AXIS if no user cares. `region` is legalized. */
const int *find_channel_axes(Arena *arena, const Region *region);
