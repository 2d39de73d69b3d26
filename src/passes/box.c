/* Converts between slices and boxes. */
#include "passes/box.h"

Box box_of_whole(Ints shape) {
  return (Box){dims_filled(shape.count, 0), dims_from(shape), dims_filled(shape.count, 1)};
}

Box box_of_slice(const Node *slice) {
  return (Box){dims_from(node_ints(slice, ATTR_STARTS)), dims_from(shape_of(result(slice, 0))),
               dims_from(node_ints(slice, ATTR_STRIDES))};
}

Box box_pick(const Box *box, Ints axes) {
  return (Box){dims_pick(VIEW(box->starts), axes), dims_pick(VIEW(box->sizes), axes),
               dims_pick(VIEW(box->strides), axes)};
}

int64_t box_last(const Box *box, int axis) {
  return box->starts.at[axis] + (box->sizes.at[axis] - 1) * box->strides.at[axis];
}

const Value *build_box(Builder *b, const Value *x, const Box *box) {
  if (ints_equal(shape_of(x), VIEW(box->sizes))) return x;
  Dims limits = {0};
  Dims strides = {0};
  for (int axis = 0; axis < rank_of(x); axis++) {
    dims_push(&limits, box_last(box, axis) + 1);
    dims_push(&strides, box->sizes.at[axis] == 1 ? 1 : box->strides.at[axis]);
  }
  return build_op(
      b, OP_SLICE, VALUES(x),
      ATTRS(INTS_ATTR(STARTS, VIEW(box->starts)), INTS_ATTR(LIMITS, VIEW(limits)), INTS_ATTR(STRIDES, VIEW(strides))),
      (Type){dtype_of(x), VIEW(box->sizes)});
}
