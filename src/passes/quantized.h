/* Quantized activations. Programs write the rounding as plain arithmetic, which raise_quantized() turns into one op
 * from floats to floats. Every other pass so treats a quantized model as it treats any, and lower/fixed/ makes
 * integers. encoding.h does the same for weights.
 *
 * OP_QUANTIZE rounds its operand to a Grid. Attributes: SCALE, LOWEST, HIGHEST.
 * OP_DYNAMIC_QUANTIZE rounds it to at least 8 bits, with a scale that it computes from the operand on each call. */
#pragma once

#include "ir/build.h"

/* The numbers n * scale, for each level n from `lowest` to `highest`. Zero is among them, and there are at most 65,536.
 */
typedef struct {
  float scale;
  int lowest, highest;
} Grid;

Grid node_grid(const Node *quantize);

int grid_bits(Grid grid); /* 8 or 16 */

/* Whether float16 could hold its numbers without overflow, and without losing its steps among the subnormals. */
bool grid_fits_float16(Grid grid);

/* An OP_QUANTIZE of `x`, or `x` itself if the grid has a scale of 0. */
const Value *build_rounded(Builder *b, const Value *x, Grid grid);

/* Whether the node rounds an activation, as its result or inside. */
bool node_rounds(const Node *node);

/* Whether any node of the region does, loops and branches aside. */
bool has_quantized_activations(const Region *region);

/* By value id, whether the NPU may hold the value in fixed point: it is rounded, lies between two roundings, or is a
 * product or a move of such values. */
const bool *find_fixed_point_values(Arena *arena, const Region *region);

/* The region with each rounding left out, though not the clamping that goes with it, apart from that inside
 * attention. */
const Region *without_rounding(Arena *arena, const Region *region);
