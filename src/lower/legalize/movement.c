/* Pads as concatenations. */
#include "lower/emit.h"
#include "lower/legalize/legalize.h"
#include "passes/match.h"

static const Value *filler(Builder *b, const Value *x, const Value *fill, int axis, int64_t size) {
  Dims shape = dims_from(shape_of(x));
  shape.at[axis] = size;
  return build_broadcast(b, fill, NO_INTS, VIEW(shape));
}

static const Value *pad_ends(Builder *b, const Value *x, const Value *fill, int axis, int64_t low, int64_t high) {
  Values parts = {0};
  if (low) PUSH(b->arena, parts, filler(b, x, fill, axis, low));
  PUSH(b->arena, parts, x);
  if (high) PUSH(b->arena, parts, filler(b, x, fill, axis, high));
  return build_concatenate(b, parts, axis);
}

const Value *pad_axis(Builder *b, const Value *x, const Value *fill, int axis, int64_t low, int64_t high,
                      int64_t interior) {
  Dims shape = dims_from(shape_of(x));
  if (interior &&
      shape.at[axis] > 1) { /* gives each entry an axis of its own to pad, which overshoots after the last */
    Dims spread = dims_from(ints_range(VIEW(shape), 0, axis + 1));
    dims_push(&spread, 1);
    dims_append(&spread, ints_range(VIEW(shape), axis + 1, shape.count));
    shape.at[axis] *= interior + 1;
    x = build_reshape(b, pad_ends(b, build_reshape(b, x, VIEW(spread)), fill, axis + 1, 0, interior), VIEW(shape));
    high -= interior;
  }
  x = pad_ends(b, x, fill, axis, MAX(low, 0), MAX(high, 0));
  return build_slice(b, x, axis, MAX(-low, 0), shape_of(x).at[axis] + MIN(high, 0));
}

static bool suits_qnn_pad(const Node *node) {
  bool only_adds = ints_all_are(node_ints(node, ATTR_INTERIOR), 0);
  FOR_EACH (low, node_ints(node, ATTR_LOW)) only_adds &= low >= 0 && node_ints(node, ATTR_HIGH).at[low_index] >= 0;
  return only_adds && rank_of(result(node, 0)) <= NPU_RANK && match_splat(operand(node, 1), &(double){0});
}

const Value *legalize_pad(Legalizer *z, const Node *node, Values operands) {
  bool keeps_op = z->numbers == IN_FLOATS && !must_avoid(z->target, FAULT_PAD_VALUE, IN_FLOATS);
  if (keeps_op && suits_qnn_pad(node)) return NULL;
  const Value *x = operands.at[0];
  for (int axis = 0; axis < rank_of(x); axis++) {
    x = pad_axis(z->builder, x, operands.at[1], axis, node_ints(node, ATTR_LOW).at[axis],
                 node_ints(node, ATTR_HIGH).at[axis], node_ints(node, ATTR_INTERIOR).at[axis]);
  }
  return x;
}
