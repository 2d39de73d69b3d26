/* What the older chips lack: some take no floats, and some no weights of 16 bits. */
#pragma once

#include "base/map.h"
#include "ir/graph.h"
#include "lower/spelling.h"
#include "target/chips.h"

/* Adds to `nodes`, by address, those of `region` and its loops and branches that can have integer operands and results:
 * the ones between two roundings, and the products and moves after one. */
void find_integer_nodes(Arena *arena, const Region *region, Map *nodes);

/* Why an op that needs floats stays on the host. */
const char *float_refusal(Arena *arena, const Chip *chip);

/* `spelling`, with the decisions that the chip forces. */
Spelling spelling_for_chip(Arena *arena, Spelling spelling, const Chip *chip);
