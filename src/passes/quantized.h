/* Quantization in the IR. Programs spell it as plain arithmetic, and it stays floats to floats here: a quantized tensor
 * is the result of an OP_QUANTIZE, and quantized weights are a float constant whose elements are small multiples of a
 * scale. Every other pass so treats a quantized model as it treats any. lower/fixed/ makes integers of both.
 *
 * OP_QUANTIZE rounds its operand to a Grid. Attributes: SCALE, LOWEST, HIGHEST.
 * OP_DYNAMIC_QUANTIZE rounds it to at least 8 bits, with a scale that it computes from the operand on each call. */
#pragma once

#include "ir/graph.h"

/* The numbers n * scale, for n from `lowest` to `highest`. Zero is among them, and there are at most 65,536. */
typedef struct {
  float scale;
  int lowest, highest;
} Grid;

Grid node_grid(const Node *quantize);

/* Finds the rounding of activations, and turns products of integers whose results are scaled back into products of the
 * floats that those integers stand for. It goes before raise_ops(). */
const Region *raise_quantized(Arena *arena, const Region *region);

/* Whether the region, loops and branches aside, rounds any activation. */
bool has_quantized_activations(const Region *region);

/* Whether it makes floats of constant integers of 8 bits or fewer. */
bool has_quantized_weights(const Region *region);

/* The region with each rounding left out, though not the clamping that goes with it. */
const Region *without_rounding(Arena *arena, const Region *region);
