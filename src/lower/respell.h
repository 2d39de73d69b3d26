/* Rewrites ops that QNN lacks, or runs badly, into the few forms that the lowering emits. It works on the IR, so the
 * host can check it. */
#pragma once

#include "ir/rewrite.h"
#include "lower/spelling.h"

const Region *respell(Arena *arena, const Region *region, Chooser *chooser);

/* Each builds the value of `node` from its `operands` in the new region. */
const Value *respell_attention(Builder *b, Chooser *chooser, const Node *node, Values operands);
const Value *respell_convolution(Builder *b, Chooser *chooser, const Node *node, Values operands);

/* The pad of zeros that a convolution takes as its own, or NULL. Its first operand is then the pad's. */
const Node *absorbed_pad(const Node *convolution);

/* Pads one axis with `fill`. The amounts at the ends may be negative. */
const Value *pad_axis(Builder *b, const Value *x, const Value *fill, int axis, int64_t low, int64_t high,
                      int64_t interior);
