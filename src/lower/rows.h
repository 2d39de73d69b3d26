/* What softmax and the norms share. QNN takes each over the last axis only. */
#pragma once

#include "lower/lowering.h"

/* The axes of `value` in their stored order, but with `axes` last. */
Dims order_ending_in(const Lowering *l, const Value *value, Ints axes);

/* `layout` as rows of `width`, in the shape that its tensor has if that will do. */
QnnTensorId as_rows(Lowering *l, Layout layout, Ints shape, Ints order, int64_t width);

/* A layer norm ignores its operand's mean along `axes`, and a softmax its maximum. If the operand comes straight from
 * the host, that is subtracted there: pressures of 1013.02 and 1013.07 are one number in float16. */
void subtract_offset_first(Lowering *l, const Node *node, Ints axes);
