/* Ops that move data by index. Indices are computed and clamped in the prelude: the NPU's integers are not exact, and
 * one index out of range fails the whole launch. */
#include "ir/reasons.h"
#include "lower/lowering.h"
#include "passes/match.h"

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

/* For any other gather, and for a scatter, the prelude runs the op on row numbers, and the NPU then moves whole rows.
 * A row spans the trailing axes that each window takes in full. */
typedef struct {
  int rank;     /* of a row */
  int64_t size; /* its elements */
  Dims axes;    /* where they are in `windows`, the gather's result or the scatter's updates */
} Rows;

static Rows find_rows(const Node *node, const Value *windows) {
  Ints shape = shape_of(operand(node, 0));
  Ints window_axes = node_ints(node, ATTR_WINDOW_AXES);
  Rows rows = {.size = 1};
  for (int axis = shape.count - 1; rows.rank < window_axes.count; axis--, rows.rank++) {
    bool is_indexed = ints_contain(node_ints(node, ATTR_COLLAPSED_AXES), axis) ||
                      ints_contain(node_ints(node, ATTR_OPERAND_BATCH), axis);
    if (is_indexed || shape_of(windows).at[window_axes.at[window_axes.count - 1 - rows.rank]] != shape.at[axis]) break;
    rows.size *= shape.at[axis];
  }
  rows.axes = dims_from(ints_range(window_axes, window_axes.count - rows.rank, window_axes.count));
  return rows;
}

static const char *rows_refusal(const Node *node, const Value *windows) {
  enum { SHORTEST_ROW = 8, FEW_ELEMENTS = 4096 };
  bool is_small = MAX(elements_of(operand(node, 0)), elements_of(windows)) <= FEW_ELEMENTS;
  return is_small || find_rows(node, windows).size >= SHORTEST_ROW ? NULL : WHY_SHORT_ROWS;
}

static bool ascends(Ints axes) {
  for (int i = 1; i < axes.count; i++) {
    if (axes.at[i] < axes.at[i - 1]) return false;
  }
  return true;
}

/* Whether each row has indices of its own into the last axis, as for take_along_axis(x, indices, -1). A few picks, such
 * as a loss makes of its labels, are left to the host. So are long rows, on which the HTP is wrong from about 65,536.
 */
static bool takes_along_rows(const Node *node) {
  enum { FEWEST_PICKS = 8, LONGEST_ROW = 8192 };
  const Value *x = operand(node, 0);
  Ints batch = node_ints(node, ATTR_OPERAND_BATCH);
  Ints index_batch = node_ints(node, ATTR_INDEX_BATCH);
  if (!batch.count || last_size(x) == 1 || last_size(x) > LONGEST_ROW ||
      !ints_equal(node_ints(node, ATTR_INDEX_MAP), INTS(rank_of(x) - 1)) ||
      !ints_all_are(node_ints(node, ATTR_SLICE_SIZES), 1) || !ascends(batch) || !ascends(index_batch))
    return false;
  int64_t rows = elements_of(x) / last_size(x);
  Ints leading = ints_range(shape_of(operand(node, 1)), 0, (int)index_batch.at[index_batch.count - 1] + 1);
  return size_of_axes(x, batch) == rows && ints_product(leading) == rows &&
         elements_of(result(node, 0)) >= rows * FEWEST_PICKS;
}

const char *gather_refusal(const Node *node) {
  return taken_axis(node) < 0 && !takes_along_rows(node) ? rows_refusal(node, result(node, 0)) : NULL;
}

const char *scatter_refusal(const Node *node) {
  const Region *region = node->regions.at[0];
  if (node->results.count != 1 || region->results.at[0] != region->params.at[1]) return WHY_SCATTER_COMBINES;
  return rows_refusal(node, operand(node, 2));
}

/* Clamps integers of any type to [0, last], as int32. */
static const Value *clamp_indices(Builder *b, const Value *indices, int64_t last) {
  Bounds most = bounds_of_type(dtype_of(indices));
  if (most.low < 0) indices = build_with_number(b, OP_MAX, indices, 0);
  if (most.high > (double)last) indices = build_with_number(b, OP_MIN, indices, (double)last);
  return build_convert(b, indices, DT_I32);
}

static const Value *counting(Builder *b, int64_t count) {
  return build_iota(b, (Type){DT_I32, INTS(count)}, 0);
}

/* `count` times the start of a window of `size` within `axis_size`. */
static const Value *window_start(Lowering *l, const Value *start, int64_t size, int64_t axis_size, int64_t count) {
  const Value *clamped = clamp_indices(&l->prelude, l->in_prelude[start->id], axis_size - size);
  return build_broadcast(&l->prelude, clamped, NO_INTS, INTS(count));
}

/* Picks the entries of `layout` along `axis` at `indices`, a value of the prelude. The array is read as
 * [outer, size, inner]. To avoid FAULT_GATHER_AXIS, its outer axis joins the rows, and the indices repeat for each. */
static Layout take(Lowering *l, Layout layout, int axis, const Value *indices) {
  if (layout.extent.at[axis] == 1) return layout;
  Builder *b = &l->prelude;
  Dims before = dims_pick(layout.extent, ints_range(layout.order, 0, ints_find(layout.order, axis)));
  int64_t outer = ints_product(VIEW(before));
  int64_t size = layout.extent.at[axis];
  int64_t inner = ints_product(layout.extent) / outer / size;
  int64_t count = elements_of(indices);
  indices = build_reshape(b, indices, INTS(count));
  Dims shape = dims_from(inner == 1 ? INTS(outer, size) : INTS(outer, size, inner));
  int along = 1;
  if (outer == 1 || (inner > 1 && must_avoid(l->target, FAULT_GATHER_AXIS, l->numbers))) {
    shape = dims_from(INTS(outer * size, inner));
    along = 0;
  }
  if (along == 0 && outer > 1) {
    const Value *firsts = build_with_number(b, OP_MULTIPLY, counting(b, outer), (double)size);
    indices = build_binary(b, OP_ADD, build_broadcast(b, firsts, INTS(0), INTS(outer, count)),
                           build_broadcast(b, indices, INTS(1), INTS(outer, count)));
  }
  QnnTensorId table = arrange_layout(l, layout, layout.extent, layout.order, VIEW(shape));
  shape.at[along] = elements_of(indices);
  QnnTensorId taken = emit(&l->emitter, QOP_GATHER, IDS(table, bring_in(l, indices, INTS(elements_of(indices)))),
                           PARAMS(scalar_param("axis", QNN_INT32, along)), QNN_FLOAT16, VIEW(shape));
  Dims extent = dims_from(layout.extent);
  extent.at[axis] = count;
  return layout_of_tensor(l, taken, VIEW(extent), layout.order);
}

/* `shape`, with 1 on `axes`. */
static Dims without_rows(Ints shape, Ints axes) {
  Dims reduced = dims_from(shape);
  FOR_EACH (axis, axes) reduced.at[axis] = 1;
  return reduced;
}

static Dims trailing_axes(int rank, int count) {
  Dims all = dims_iota(rank);
  return dims_from(ints_range(VIEW(all), rank - count, rank));
}

/* The axes of `x`, with those of a row last. */
static Dims rows_last(const Value *x, Ints row_axes) {
  Dims order = dims_other_axes(rank_of(x), row_axes);
  dims_append(&order, row_axes);
  return order;
}

static const Value *number_rows(Builder *b, const Value *x, Ints row_axes) {
  Dims shape = without_rows(shape_of(x), row_axes);
  return build_reshape(b, counting(b, ints_product(VIEW(shape))), VIEW(shape));
}

/* The rows of `x` that have these `numbers`, as a matrix. */
static QnnTensorId take_rows(Lowering *l, const Value *x, Ints row_axes, const Value *numbers) {
  int64_t size = size_of_axes(x, row_axes);
  Dims order = rows_last(x, row_axes);
  Ints shape = INTS(elements_of(x) / size, size);
  Layout matrix = layout_of_tensor(l, arrange(l, x, VIEW(order), shape), shape, INTS(0, 1));
  return arrange_layout(l, take(l, matrix, 0, numbers), INTS(elements_of(numbers), size), INTS(0, 1), NO_INTS);
}

static void gather_rows(Lowering *l, const Node *node) {
  const Value *table = operand(node, 0);
  Rows rows = find_rows(node, result(node, 0));
  Dims row_axes = trailing_axes(rank_of(table), rows.rank);
  Dims sizes = without_rows(node_ints(node, ATTR_SLICE_SIZES), VIEW(row_axes));
  Dims shape = without_rows(shape_of(result(node, 0)), VIEW(rows.axes));
  LIST(Attr) attrs = {0};
  FOR_EACH (attr, node->attrs)
    PUSH(l->emitter.arena, attrs, attr.key == ATTR_SLICE_SIZES ? INTS_ATTR(SLICE_SIZES, VIEW(sizes)) : attr);
  const Value *numbers =
      build_op(&l->prelude, OP_GATHER,
               VALUES(number_rows(&l->prelude, table, VIEW(row_axes)), l->in_prelude[operand(node, 1)->id]),
               (Attrs){attrs.count, attrs.at}, (Type){DT_I32, VIEW(shape)});
  Dims order = rows_last(result(node, 0), VIEW(rows.axes));
  define_result(l, node, take_rows(l, table, VIEW(row_axes), numbers), VIEW(order));
}

/* Each row of the result is selected from the operand, or from the update that lands there last. */
void lower_scatter(Lowering *l, const Node *node) {
  Builder *b = &l->prelude;
  const Value *x = operand(node, 0);
  const Value *updates = operand(node, 2);
  Rows rows = find_rows(node, updates);
  Dims row_axes = trailing_axes(rank_of(x), rows.rank);
  Dims shape = without_rows(shape_of(x), VIEW(row_axes));
  Type type = {DT_I32, VIEW(shape)};
  Builder overwrite = build_begin(b->arena, node->location);
  build_param(&overwrite, (Type){DT_I32});
  const Value *update = build_param(&overwrite, (Type){DT_I32});
  Values operands =
      VALUES(build_splat(b, type, -1), l->in_prelude[operand(node, 1)->id], number_rows(b, updates, VIEW(rows.axes)));
  const Value *sources = result(
      build_node(b, OP_SCATTER, operands, node->attrs, REGIONS(build_end(&overwrite, VALUES(update))), TYPES(type)), 0);
  const Value *is_hit = build_compare(b, COMPARE_GE, sources, build_splat(b, type, 0));
  QnnTensorId spread = take_rows(l, updates, VIEW(rows.axes), build_with_number(b, OP_MAX, sources, 0));
  Dims row_major = dims_iota(rank_of(x));
  Layout layouts[] = {layout_of_stored(l, is_hit), layout_of_tensor(l, spread, shape_of(x), VIEW(row_major)),
                      layout_of(l, x)};
  l->layouts[result(node, 0)->id] = combine(l, QOP_SELECT, layouts, COUNT_OF(layouts), QNN_FLOAT16);
}

/* On a matrix, since the HTP gets a large array of more axes wrong, such as [6, 128, 512]. */
static void gather_along_rows(Lowering *l, const Node *node) {
  Emitter *e = &l->emitter;
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  Dims order = dims_iota(rank_of(x));
  Dims shape = dims_from(INTS(elements_of(x) / last_size(x), last_size(x)));
  QnnTensorId rows = arrange(l, x, VIEW(order), VIEW(shape));
  shape.at[shape.count - 1] = elements_of(y) / rows_of(e, rows);
  const Value *indices = clamp_indices(&l->prelude, l->in_prelude[operand(node, 1)->id], last_size(x) - 1);
  QnnTensorId taken = emit(e, QOP_GATHER_ELEMENTS, IDS(rows, bring_in(l, indices, VIEW(shape))),
                           PARAMS(scalar_param("axis", QNN_UINT32, shape.count - 1)), QNN_FLOAT16, VIEW(shape));
  order = dims_iota(rank_of(y));
  define_result(l, node, taken, VIEW(order));
}

void lower_gather(Lowering *l, const Node *node) {
  const Value *table = operand(node, 0);
  int axis = taken_axis(node);
  if (axis < 0 && rows_refusal(node, result(node, 0))) {
    gather_along_rows(l, node);
    return;
  }
  if (axis < 0) {
    gather_rows(l, node);
    return;
  }
  const Value *indices = clamp_indices(&l->prelude, l->in_prelude[operand(node, 1)->id], shape_of(table).at[axis] - 1);
  Layout taken = take(l, layout_of(l, table), axis, indices);
  Dims shape = dims_from(shape_of(table));
  shape.at[axis] = elements_of(indices);
  Ints window_axes = node_ints(node, ATTR_WINDOW_AXES);
  Dims index_axes = dims_other_axes(rank_of(result(node, 0)), window_axes);
  Dims order = {0};
  FOR_EACH (stored, taken.order) {
    int64_t among_window_axes = stored > axis ? stored - 1 : stored;
    dims_append(&order, stored == axis ? VIEW(index_axes) : INTS(window_axes.at[among_window_axes]));
  }
  define_result(l, node, arrange_layout(l, taken, VIEW(shape), taken.order, NO_INTS), VIEW(order));
}

void lower_reverse(Lowering *l, const Node *node) {
  Builder *b = &l->prelude;
  Layout layout = layout_of(l, operand(node, 0));
  FOR_EACH (axis, node_ints(node, ATTR_AXES)) {
    const Value *forward = counting(b, layout.extent.at[axis]);
    layout = take(l, layout, (int)axis,
                  build_op(b, OP_REVERSE, VALUES(forward), ATTRS(INTS_ATTR(AXES, INTS(0))), forward->type));
  }
  l->layouts[result(node, 0)->id] = layout;
}

void lower_dynamic_slice(Lowering *l, const Node *node) {
  Ints shape = shape_of(operand(node, 0));
  Layout layout = layout_of(l, operand(node, 0));
  for (int axis = 0; axis < shape.count; axis++) {
    int64_t size = shape_of(result(node, 0)).at[axis];
    if (size == shape.at[axis]) continue;
    const Value *start = window_start(l, operand(node, 1 + axis), size, shape.at[axis], size);
    layout = take(l, layout, axis, build_binary(&l->prelude, OP_ADD, start, counting(&l->prelude, size)));
  }
  l->layouts[result(node, 0)->id] = layout;
}

/* Spreads the update over each axis that it does not fill, and selects it inside its window. */
void lower_dynamic_update_slice(Lowering *l, const Node *node) {
  Builder *b = &l->prelude;
  Ints shape = shape_of(operand(node, 0));
  Ints sizes = shape_of(operand(node, 1));
  Layout update = layout_of(l, operand(node, 1));
  Dims window_shape = dims_from(shape);
  LIST(int64_t) key = {0};
  PUSH(b->arena, key, node->op);
  for (int axis = 0; axis < shape.count; axis++) {
    if (sizes.at[axis] == shape.at[axis]) window_shape.at[axis] = 1;
    int64_t start = sizes.at[axis] == shape.at[axis] ? -1 : operand(node, 2 + axis)->id;
    Ints words = INTS(shape.at[axis], sizes.at[axis], start);
    FOR_EACH (word, words) PUSH(b->arena, key, word);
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
  inside = shared_in_prelude(l, VIEW(key), inside);
  Layout operands[] = {layout_of_stored(l, inside), update, layout_of(l, operand(node, 0))};
  l->layouts[result(node, 0)->id] = combine(l, QOP_SELECT, operands, COUNT_OF(operands), QNN_FLOAT16);
}
