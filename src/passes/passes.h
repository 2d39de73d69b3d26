/* The passes that prepare a program for placement. Each returns a new region in `arena`, which may share parts of the
 * old one, with the same parameters and results, and works inside loops and branches too. Each takes linear time.
 *
 * Large constants are never computed here. A transposed or scaled weight stays a small subgraph of constant values,
 * which is evaluated once, when its bytes are needed. */
#pragma once

#include "ir/graph.h"

/* Replaces each parameter whose entry in `blobs` is not NULL with that constant. The parameter stays, unused. The
 * blobs must outlive the result. */
const Region *freeze(Arena *arena, const Region *region, Blob *const *blobs);

/* Moves what loops do not change out of their state, copies constants into the loops and branches that read them, and
 * unrolls counted loops with matmuls or convolutions that are short enough to become one graph. */
const Region *unroll(Arena *arena, const Region *region);

/* Folds small constants, merges equal nodes, and brings data movement into one canonical form. Exact: no result
 * changes by a bit. Afterwards no node but a constant has an empty result, unless it has other results or effects. */
const Region *simplify(Arena *arena, const Region *region);

/* The same, for a region that will run many times: it keeps the updates that can happen in place. */
const Region *simplify_loop_region(Arena *arena, const Region *region);

/* Finds the rounding of activations, and turns products of integers whose results are scaled back into products of the
 * floats that those integers stand for. See quantized.h. */
const Region *raise_quantized(Arena *arena, const Region *region);

/* Finds the constants that are made of integers and scales. See encoding.h. */
const Region *raise_encodings(Arena *arena, const Region *region);

/* Finds softmaxes, attention, norms, means and activations in a simplified region, however they are written. */
const Region *raise_ops(Arena *arena, const Region *region);

/* Turns an argmax, argmin or top-k between two products, and the indexing that it leads to, into ops on floats. */
const Region *raise_rankings(Arena *arena, const Region *region);

/* For a program with no host to end it: the same wherever they are, and casts to integers, so that the NPU makes the
 * integer results. */
const Region *raise_integer_results(Arena *arena, const Region *region);

/* For such a program too: takes a softmax's bias that is a float input times a huge negative number as a mask, which
 * hides the logits where that input is not 0. */
const Region *raise_float_masks(Arena *arena, const Region *region);

/* Turns running sums and segment sums into linear maps. */
const Region *raise_sums(Arena *arena, const Region *region);

/* Puts constant weights on the right of their dot, and joins the dots that apply them to each step of one sequence. */
const Region *arrange_dots(Arena *arena, const Region *region);

/* Folds constant scales and shifts, such as a batch norm, into the constant weights and biases next to them. */
const Region *fold_weights(Arena *arena, const Region *region);

/* Computes only the rows that a slice keeps, as far back as nothing else needs the others. */
const Region *sink_slices(Arena *arena, const Region *region);

/* Replaces each raised op with its decomposition, and so on inside that. */
const Region *expand_raised(Arena *arena, const Region *region);
