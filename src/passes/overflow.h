/* Finds where a graph must report its largest magnitude on each call.
 *
 * The NPU has no infinity: what is too large becomes about 65504. At an output the host sees that. But a norm, a
 * division or small weights make an ordinary number of it, and the result is finite and wrong. */
#pragma once

#include "ir/graph.h"

/* By value id, whether to watch it. Those are the products of two activations, such as the squares in a vector's
 * length, and the operands of norms, wherever ranges.h cannot rule out an overflow and no later value would show it. */
const bool *find_watched_values(Arena *arena, const Region *graph);

/* Whether it is a square, or a sum of squares, and so never negative. */
bool is_made_of_squares(const Value *value);
