/* Placement for the chips that take no floats. */
#pragma once

#include "base/map.h"
#include "ir/graph.h"
#include "target/chips.h"

/* Adds to `nodes`, by address, those of `region` and its loops and branches that can run in fixed point. */
void find_integer_nodes(Arena *arena, const Region *region, Map *nodes);

/* Why an op that needs floats stays on the host. */
const char *float_refusal(Arena *arena, const Chip *chip);
