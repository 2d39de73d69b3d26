/* Ops that move data by index. Indices are computed and clamped in the prelude: the NPU's integers are not exact, and
 * one index out of range fails the whole launch. */
#include "lower/lowering.h"

/* A gather of whole slices along one axis, as jnp.take makes: that axis, or -1. */
static int taken_axis(const Node *node) {
  Ints index_map = node_ints(node, ATTR_INDEX_MAP);
  if (index_map.count != 1 || node_ints(node, ATTR_OPERAND_BATCH).count) return -1;
  Dims sizes = dims_from(shape_of(operand(node, 0)));
  sizes.at[index_map.at[0]] = 1;
  bool takes_whole_slices = ints_equal(node_ints(node, ATTR_SLICE_SIZES), VIEW(sizes)) &&
                            ints_equal(node_ints(node, ATTR_COLLAPSED_AXES), index_map);
  return takes_whole_slices ? (int)index_map.at[0] : -1;
}

const char *gather_refusal(const Node *node) {
  if (taken_axis(node) < 0) return "the NPU gathers only whole slices along one axis";
  return NULL;
}

/* Clamps integers of any type to [0, last], as int32. */
static const Value *clamp_indices(Builder *b, const Value *indices, int64_t last) {
  const Value *wide = build_convert(b, indices, DT_F64);
  wide = build_binary(b, OP_MAX, wide, build_splat(b, wide->type, 0));
  return build_convert(b, build_binary(b, OP_MIN, wide, build_splat(b, wide->type, (double)last)), DT_I32);
}

static const Value *counting(Builder *b, int64_t count) {
  return build_op(b, OP_IOTA, NO_VALUES, ATTRS(INT_ATTR(AXIS, 0)), (Type){DT_I32, INTS(count)});
}

/* `count` times the start of a window of `size` within `axis_size`. */
static const Value *window_start(Lowering *l, const Value *start, int64_t size, int64_t axis_size, int64_t count) {
  const Value *clamped = clamp_indices(&l->prelude, l->on_host[start->id], axis_size - size);
  return build_broadcast(&l->prelude, clamped, NO_INTS, INTS(count));
}

/* Picks the entries of `view` along `axis` at `indices`, a value of the prelude. QAIRT 2.51 gathers wrong values along
 * the last axis but one, with no error, so this always takes the rows of a matrix. */
static View take(Lowering *l, View view, int axis, const Value *indices) {
  if (view.extent.at[axis] == 1) return view;
  Builder *b = &l->prelude;
  Dims before = dims_pick(view.extent, ints_range(view.order, 0, ints_find(view.order, axis)));
  int64_t outer = ints_product(VIEW(before));
  int64_t size = view.extent.at[axis];
  int64_t inner = ints_product(view.extent) / outer / size;
  int64_t count = elements_of(indices);
  indices = build_reshape(b, indices, INTS(count));
  bool takes_columns = inner == 1 && outer > 1;
  if (outer > 1 && !takes_columns) {
    const Value *firsts = build_with_number(b, OP_MULTIPLY, counting(b, outer), (double)size);
    indices = build_binary(b, OP_ADD, build_broadcast(b, firsts, INTS(0), INTS(outer, count)),
                           build_broadcast(b, indices, INTS(1), INTS(outer, count)));
  }
  QnnTensorId matrix = arrange_view(l, view, view.extent, view.order, takes_columns ? INTS(outer, size) : INTS(outer * size, inner));
  QnnTensorId taken = emit(&l->emitter, "Gather", IDS(matrix, bring_in(l, indices, INTS(elements_of(indices)))),
                           PARAMS(scalar_param("axis", QNN_INT32, takes_columns)), QNN_FLOAT16,
                           takes_columns ? INTS(outer, count) : INTS(outer * count, inner));
  Dims extent = dims_from(view.extent);
  extent.at[axis] = count;
  return view_of_tensor(l, taken, VIEW(extent), view.order);
}

void lower_gather(Lowering *l, const Node *node) {
  const Value *table = operand(node, 0);
  int axis = taken_axis(node);
  const Value *indices = clamp_indices(&l->prelude, l->on_host[operand(node, 1)->id], shape_of(table).at[axis] - 1);
  View taken = take(l, view_of(l, table), axis, indices);
  Dims shape = dims_from(shape_of(table));
  shape.at[axis] = elements_of(indices);
  Ints window_axes = node_ints(node, ATTR_WINDOW_AXES);
  Dims index_axes = dims_other_axes(rank_of(result(node, 0)), window_axes);
  Dims order = {0};
  FOR_EACH (stored, taken.order) {
    dims_append(&order, stored == axis ? VIEW(index_axes) : INTS(window_axes.at[stored - (stored > axis)]));
  }
  define_result(l, node, arrange_view(l, taken, VIEW(shape), taken.order, NO_INTS), VIEW(order));
}

void lower_reverse(Lowering *l, const Node *node) {
  Builder *b = &l->prelude;
  View view = view_of(l, operand(node, 0));
  FOR_EACH (axis, node_ints(node, ATTR_AXES)) {
    const Value *forward = counting(b, view.extent.at[axis]);
    view = take(l, view, (int)axis,
                build_op(b, OP_REVERSE, VALUES(forward), ATTRS(INTS_ATTR(AXES, INTS(0))), forward->type));
  }
  l->views[result(node, 0)->id] = view;
}

void lower_dynamic_slice(Lowering *l, const Node *node) {
  Ints shape = shape_of(operand(node, 0));
  View view = view_of(l, operand(node, 0));
  for (int axis = 0; axis < shape.count; axis++) {
    int64_t size = shape_of(result(node, 0)).at[axis];
    if (size == shape.at[axis]) continue;
    const Value *start = window_start(l, operand(node, 1 + axis), size, shape.at[axis], size);
    view = take(l, view, axis, build_binary(&l->prelude, OP_ADD, start, counting(&l->prelude, size)));
  }
  l->views[result(node, 0)->id] = view;
}

/* Spreads the update over each axis that it does not fill, and selects it inside its window. */
void lower_dynamic_update_slice(Lowering *l, const Node *node) {
  Builder *b = &l->prelude;
  Ints shape = shape_of(operand(node, 0));
  Ints sizes = shape_of(operand(node, 1));
  View update = view_of(l, operand(node, 1));
  Dims window_shape = dims_from(shape);
  uint64_t window_key = hash_ints(hash_ints(node->op, shape), sizes);
  for (int axis = 0; axis < shape.count; axis++) {
    if (sizes.at[axis] == shape.at[axis]) window_shape.at[axis] = 1;
    if (sizes.at[axis] != shape.at[axis]) window_key = hash_mix(window_key, (uint64_t)operand(node, 2 + axis)->id);
  }
  const Value *inside = build_splat(b, (Type){DT_BOOL, VIEW(window_shape)}, true);
  for (int axis = 0; axis < shape.count; axis++) {
    if (sizes.at[axis] == shape.at[axis]) continue;
    const Value *start = window_start(l, operand(node, 2 + axis), sizes.at[axis], shape.at[axis], shape.at[axis]);
    const Value *offsets = build_binary(b, OP_SUBTRACT, counting(b, shape.at[axis]), start);
    const Value *nearest = clamp_indices(b, offsets, sizes.at[axis] - 1);
    const Value *is_within = build_compare(b, COMPARE_EQ, offsets, nearest);
    inside = build_binary(b, OP_AND, inside, build_broadcast(b, is_within, INTS(axis), VIEW(window_shape)));
    update = take(l, update, axis, nearest);
  }
  inside = shared_in_prelude(l, window_key, inside);
  View operands[] = {view_of_stored(l, inside), update, view_of(l, operand(node, 0))};
  l->views[result(node, 0)->id] = combine(l, "ElementWiseSelect", operands, COUNT_OF(operands), QNN_FLOAT16);
}
