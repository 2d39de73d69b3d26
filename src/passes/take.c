#include "passes/take.h"

const Value *build_take(Builder *b, const Value *x, int axis, const Value *indices) {
  Dims window_axes = dims_other_axes(rank_of(x), INTS(axis));
  Dims sizes = dims_from(shape_of(x));
  Dims shape = sizes;
  sizes.at[axis] = 1;
  shape.at[axis] = elements_of(indices);
  Attrs attrs =
      ATTRS(INTS_ATTR(WINDOW_AXES, VIEW(window_axes)), INTS_ATTR(COLLAPSED_AXES, INTS(axis)),
            INTS_ATTR(OPERAND_BATCH, NO_INTS), INTS_ATTR(INDEX_BATCH, NO_INTS), INTS_ATTR(INDEX_MAP, INTS(axis)),
            INT_ATTR(INDEX_VECTOR_AXIS, 1), INTS_ATTR(SLICE_SIZES, VIEW(sizes)));
  return build_op(b, OP_GATHER, VALUES(x, indices), attrs, (Type){dtype_of(x), VIEW(shape)});
}

bool match_taken_axes(const Node *gather, Dims *axes) {
  if (gather->op != OP_GATHER || node_ints(gather, ATTR_OPERAND_BATCH).count) return false;
  axes->count = 0;
  FOR_EACH (size, node_ints(gather, ATTR_SLICE_SIZES)) {
    if (size == shape_of(operand(gather, 0)).at[size_index]) continue;
    if (size != 1 || !ints_contain(node_ints(gather, ATTR_INDEX_MAP), size_index)) return false;
    dims_push(axes, size_index);
  }
  return axes->count > 0 && elements_of(result(gather, 0)) > 0;
}

const Value *build_starts(Builder *b, const Node *gather, const Value *indices, int64_t axis) {
  int vector_axis = (int)node_int(gather, ATTR_INDEX_VECTOR_AXIS);
  if (vector_axis == rank_of(indices)) return indices;
  int part = ints_find(node_ints(gather, ATTR_INDEX_MAP), axis);
  Dims others = dims_other_axes(rank_of(indices), INTS(vector_axis));
  Dims shape = dims_pick(shape_of(indices), VIEW(others));
  return build_reshape(b, build_slice(b, indices, vector_axis, part, part + 1), VIEW(shape));
}

const Value *build_gathered(Builder *b, const Node *gather, const Value *rows, Ints axes) {
  const Value *y = result(gather, 0);
  Dims windows_first = dims_from(axes);
  Dims others = dims_other_axes(rank_of(rows), axes);
  dims_append(&windows_first, VIEW(others));
  Dims order = dims_other_axes(rank_of(y), node_ints(gather, ATTR_WINDOW_AXES));
  dims_append(&order, node_ints(gather, ATTR_WINDOW_AXES));
  Dims shape = dims_pick(shape_of(y), VIEW(order));
  Dims permutation = dims_inverse(VIEW(order));
  rows = build_transpose(b, rows, VIEW(windows_first));
  return build_transpose(b, build_reshape(b, rows, VIEW(shape)), VIEW(permutation));
}
