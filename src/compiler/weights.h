/* Guesses which arguments of a program are weights, and so worth freezing into its NPU graphs. */
#pragma once

#include "ir/graph.h"

/* Sets `is_weight` for each argument. `blobs` are the arguments of a call.
 *
 * A weight is a closed-over array, the kernel of a product, a table that is looked up, or a bias or scale. It is never
 * donated for good, an index, a scalar, returned updated, or the data that a product is applied to; so no product is
 * left with only constant operands. */
void guess_weights(Arena *arena, const Module *module, Blob *const *blobs, bool *is_weight);

/* Adds to `is_weight` the float arrays that lie in a dict or an object among weights, such as a table of positions that
 * is only added. A call loses nothing when the guess misses those, but an export would get them as inputs. */
void add_neighbours_of_weights(Arena *arena, const Module *module, bool *is_weight);

/* JAX's name for the argument, or else its position. */
const char *argument_name(Arena *arena, const Module *module, int position);
