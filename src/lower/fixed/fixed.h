/* Fixed point. A quantized region is lowered as floats like any other, with a marker node for each rounding and with
 * its float constants left unevaluated. make_fixed_point() then rewrites the finished graph: each op between markers
 * becomes its integer kernel, and what has none stays in floats, between a Dequantize and a Quantize. */
#pragma once

#include "lower/lowering.h"

/* The op of a marker. Its parameters are the scale, lowest and highest of a Grid. */
#define MARKER "marker"

/* Whether lowering `region` should defer its constants, and end with make_fixed_point(). */
bool needs_fixed_point(const Region *region, Spelling spelling);

/* With this decision, which chips before v73 need, no weights or second operands have 16 bits. */
Decision narrow_weights(void);

void lower_quantize(Lowering *l, const Node *node);

/* Stands for the data of a static tensor until make_fixed_point() has chosen its type. */
const Blob *defer_constant(Lowering *l, const Value *in_prelude);

/* The graph keeps its inputs and outputs, but those of floats may now have an encoding. */
void make_fixed_point(Lowering *l, QnnGraph *graph);
