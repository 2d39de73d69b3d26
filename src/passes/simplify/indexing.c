/* Rules for indexing whose indices turn out to be constant, or to pick only one window. */
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/simplify/rules.h"
#include "passes/take.h"

/* A start index is clamped, so that the whole window lies inside the array. */
static int64_t clamp_start(double start, int64_t room) {
  if (start <= 0) return 0;
  return start >= (double)room ? room : (int64_t)start;
}

bool match_window_start(const Node *node, int first_index, int axis, int64_t size, int64_t *start) {
  int64_t room = shape_of(operand(node, 0)).at[axis] - size;
  double number = 0;
  if (room && !match_splat(operand(node, first_index + axis), &number)) return false;
  *start = clamp_start(number, room);
  return true;
}

/* The least box that holds the window of `sizes` in operand 0. Returns whether that is the window itself. */
static bool match_window(const Node *node, int first_index, Ints sizes, Box *box) {
  *box = box_of_whole(shape_of(operand(node, 0)));
  for (int axis = 0; axis < sizes.count; axis++) {
    if (match_window_start(node, first_index, axis, sizes.at[axis], &box->starts.at[axis]))
      box->sizes.at[axis] = sizes.at[axis];
  }
  return ints_equal(VIEW(box->sizes), sizes);
}

const Value *simplify_dynamic_slice(Builder *b, const Node *node) {
  Box box;
  if (match_window(node, FIRST_SLICE_START, shape_of(result(node, 0)), &box))
    return build_box(b, operand(node, 0), &box);
  const Value *x = before_updates_outside(operand(node, 0), &box);
  if (x == operand(node, 0)) return NULL;
  Values operands = {0};
  FOR_EACH (value, node->operands) PUSH(b->arena, operands, operands.count ? value : x);
  return result(build_clone(b, node, operands), 0);
}

/* Surrounds `update` with the rest of `x`, one axis after another. */
const Value *simplify_dynamic_update(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  const Value *update = operand(node, 1);
  if (elements_of(update) == 0) return x;
  Box box;
  if (!match_window(node, FIRST_UPDATE_START, shape_of(update), &box)) return NULL;
  for (int axis = rank_of(x) - 1; axis >= 0; axis--) {
    int64_t head = box.starts.at[axis];
    int64_t tail = head + box.sizes.at[axis];
    box.starts.at[axis] = 0;
    box.sizes.at[axis] = shape_of(x).at[axis];
    if (tail - head == box.sizes.at[axis]) continue;
    const Value *band = build_box(b, x, &box);
    const Value *before = build_slice(b, band, axis, 0, head);
    const Value *after = build_slice(b, band, axis, tail, box.sizes.at[axis]);
    update = build_concatenate(b, VALUES(before, update, after), axis);
  }
  return update;
}

/* The clamped start that element `position` of a gather's indices gives for `axis`. */
static bool match_start(const Node *gather, int64_t position, int64_t axis, int64_t *start) {
  const Value *indices = operand(gather, 1);
  double number = 0;
  bool is_known = made_by(indices, OP_CONSTANT) ? constant_element(indices->node, position, &number)
                                                : match_splat(indices, &number);
  *start = clamp_start(number, shape_of(operand(gather, 0)).at[axis] - node_ints(gather, ATTR_SLICE_SIZES).at[axis]);
  return is_known;
}

/* A gather of one window  ->  a slice */
static const Value *gather_one(Builder *b, const Node *node, Box *box) {
  Ints index_map = node_ints(node, ATTR_INDEX_MAP);
  for (int i = 0; i < index_map.count; i++) {
    if (!match_start(node, i, index_map.at[i], &box->starts.at[index_map.at[i]])) return NULL;
  }
  return build_reshape(b, build_box(b, operand(node, 0), box), shape_of(result(node, 0)));
}

/* A gather of each row along `axis` so many times over, as a nearest-neighbour resize makes  ->  a broadcast */
static const Value *repeat_rows(Builder *b, const Node *node, int64_t axis) {
  const Value *x = operand(node, 0);
  int64_t count = elements_of(operand(node, 1));
  int64_t times = count / shape_of(x).at[axis];
  Dims shape = dims_from(shape_of(x));
  shape.at[axis] = count;
  if (times < 2 || count % shape_of(x).at[axis] || ints_product(VIEW(shape)) != elements_of(result(node, 0)))
    return NULL;
  for (int64_t i = 0, start = 0; i < count; i++) {
    if (!match_start(node, i, axis, &start) || start != i / times) return NULL;
  }
  if (rank_of(x) == MAX_RANK) return NULL;
  Dims repeated = dims_from(ints_range(shape_of(x), 0, (int)axis + 1));
  dims_push(&repeated, times);
  dims_append(&repeated, ints_range(shape_of(x), (int)axis + 1, rank_of(x)));
  Dims kept = dims_other_axes(repeated.count, INTS(axis + 1));
  return build_reshape(b, build_broadcast(b, x, VIEW(kept), VIEW(repeated)), VIEW(shape));
}

/* A gather of evenly spaced rows along `axis`  ->  a strided slice */
static const Value *stride_rows(Builder *b, const Node *node, int64_t axis, Box *box) {
  int64_t count = elements_of(operand(node, 1));
  int64_t first = 0;
  int64_t start = 0;
  if (!match_start(node, 0, axis, &first) || !match_start(node, 1, axis, &start) || start <= first) return NULL;
  int64_t step = start - first;
  for (int64_t i = 2; i < count; i++) {
    if (!match_start(node, i, axis, &start) || start != first + i * step) return NULL;
  }
  box->starts.at[axis] = first;
  box->sizes.at[axis] = count;
  box->strides.at[axis] = step;
  return build_box(b, operand(node, 0), box);
}

/* repeat_rows() or stride_rows(), with `axis` then moved to where the gather's result has the axes of its indices */
static const Value *gather_rows(Builder *b, const Node *node, int64_t axis, Box *box) {
  const Value *rows = repeat_rows(b, node, axis);
  if (!rows) rows = stride_rows(b, node, axis, box);
  return rows ? build_gathered(b, node, rows, INTS(axis)) : NULL;
}

/* A gather of single elements that takes them all, in order, as mask[batch[:, None], position] does  ->  a reshape */
static const Value *gather_all(Builder *b, const Node *node) {
  enum { MOST_ELEMENTS = 1 << 16 };
  const Value *x = operand(node, 0);
  const Value *indices = operand(node, 1);
  Ints index_map = node_ints(node, ATTR_INDEX_MAP);
  if (elements_of(x) != elements_of(result(node, 0)) || elements_of(x) > MOST_ELEMENTS ||
      node_int(node, ATTR_INDEX_VECTOR_AXIS) != rank_of(indices) - 1 || !is_number_type(dtype_of(indices)))
    return NULL;
  const Blob *numbers = constant_bytes(b->arena, indices);
  Dims places = dims_strides(shape_of(x));
  for (int64_t i = 0; numbers && i < elements_of(x); i++) {
    int64_t position = 0;
    FOR_EACH (axis, index_map) {
      double start = number_at(dtype_of(indices), numbers->data, (i * index_map.count) + axis_index);
      position += clamp_start(start, shape_of(x).at[axis] - 1) * places.at[axis];
    }
    if (position != i) return NULL;
  }
  return numbers ? build_reshape(b, x, shape_of(result(node, 0))) : NULL;
}

/* Whether `part`, one part of each index, is the position along `axis` of the indices themselves. */
static bool counts_along(const Value *part, int axis) {
  if (shape_of(part).at[axis] == 1) return is_splat_of(part, 0);
  const Node *broadcast = made_by(part, OP_BROADCAST);
  if (!broadcast || !ints_equal(node_ints(broadcast, ATTR_AXES), INTS(axis))) return false;
  const Value *vector = operand(broadcast, 0);
  for (int64_t i = 0; made_by(vector, OP_CONSTANT) && i < elements_of(vector); i++) {
    double number = 0;
    if (!constant_element(vector->node, i, &number) || number != (double)i) return false;
  }
  return made_by(vector, OP_CONSTANT) || made_by(vector, OP_IOTA);
}

/* x[arange(n)[:, None], indices], as torch.gather is written  ->  a gather with batch axes, as take_along_axis makes */
static const Value *with_batch_axes(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  const Node *join = made_by(operand(node, 1), OP_CONCATENATE);
  int last = rank_of(x) - 1;
  if (!join || last < 1 || join->operands.count != rank_of(x) || rank_of(y) != rank_of(x) ||
      node_int(join, ATTR_AXIS) != rank_of(x) || node_int(node, ATTR_INDEX_VECTOR_AXIS) != rank_of(x) ||
      node_ints(node, ATTR_WINDOW_AXES).count || !ints_are_iota(node_ints(node, ATTR_INDEX_MAP)) ||
      node_ints(node, ATTR_INDEX_MAP).count != rank_of(x))
    return NULL;
  Dims batch = dims_iota(last);
  FOR_EACH (axis, batch) {
    if (shape_of(y).at[axis] != shape_of(x).at[axis] || !counts_along(operand(join, (int)axis), (int)axis)) return NULL;
  }
  Attrs attrs = ATTRS(INTS_ATTR(WINDOW_AXES, NO_INTS), INTS_ATTR(COLLAPSED_AXES, INTS(last)),
                      INTS_ATTR(OPERAND_BATCH, VIEW(batch)), INTS_ATTR(INDEX_BATCH, VIEW(batch)),
                      INTS_ATTR(INDEX_MAP, INTS(last)), INT_ATTR(INDEX_VECTOR_AXIS, rank_of(x)),
                      INTS_ATTR(SLICE_SIZES, node_ints(node, ATTR_SLICE_SIZES)));
  return build_op(b, OP_GATHER, VALUES(x, operand(join, last)), attrs, y->type);
}

/* vmap(lambda i: table[i]) also gives a start, which must be 0, for each axis that it takes whole  ->  a plain take */
static const Value *without_idle_starts(Builder *b, const Node *node) {
  Dims axes;
  if (node_ints(node, ATTR_INDEX_MAP).count < 2 || !match_taken_axes(node, &axes) || axes.count > 1) return NULL;
  const Value *starts = build_starts(b, node, operand(node, 1), axes.at[0]);
  const Value *rows =
      build_take(b, operand(node, 0), (int)axes.at[0], build_reshape(b, starts, INTS(elements_of(starts))));
  return build_gathered(b, node, rows, VIEW(axes));
}

const Value *simplify_gather(Builder *b, const Node *node) {
  const Value *indices = operand(node, 1);
  const Value *batched = with_batch_axes(b, node);
  if (batched || node_ints(node, ATTR_OPERAND_BATCH).count) return batched;
  if (!indices->is_constant) return without_idle_starts(b, node);
  bool takes_elements = node_ints(node, ATTR_INDEX_MAP).count > 1 && ints_all_are(node_ints(node, ATTR_SLICE_SIZES), 1);
  const Value *all = takes_elements && !operand(node, 0)->is_constant ? gather_all(b, node) : NULL;
  if (all || elements_of(indices) > LARGEST_FOLDED) return all;
  Box box = box_of_whole(node_ints(node, ATTR_SLICE_SIZES));
  int64_t window = ints_product(VIEW(box.sizes));
  if (window == 0) return NULL;
  if (window == elements_of(result(node, 0))) return gather_one(b, node, &box);
  Ints index_map = node_ints(node, ATTR_INDEX_MAP);
  return index_map.count == 1 && box.sizes.at[index_map.at[0]] == 1 ? gather_rows(b, node, index_map.at[0], &box)
                                                                    : NULL;
}

/* What the scatter's region makes of `old` and `update`, if it only picks the update or applies one op. */
static const Value *combine(Builder *b, const Region *region, const Value *old, const Value *update) {
  Op op = OP_COUNT;
  if (region->results.at[0] == region->params.at[1]) return update;
  return region_is_binary_op(region, &op) && op != OP_COMPARE ? build_binary(b, op, old, update) : NULL;
}

/* A scatter of one window, as x.at[i].set(y) makes  ->  a dynamic update. Where that would clamp its start, a scatter
 * does nothing, so the old window is written back. */
const Value *simplify_scatter(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  const Value *indices = operand(node, 1);
  const Value *update = operand(node, 2);
  Ints index_map = node_ints(node, ATTR_INDEX_MAP);
  Dims window = dims_pick(shape_of(update), node_ints(node, ATTR_WINDOW_AXES));
  if (ints_product(VIEW(window)) != elements_of(update) || node_ints(node, ATTR_OPERAND_BATCH).count ||
      (dtype_of(indices) != DT_I32 && dtype_of(indices) != DT_I64) || elements_of(x) > INT32_MAX ||
      dtype_of(x) != dtype_of(result(node, 0))) {
    return NULL;
  }
  Dims sizes = dims_filled(rank_of(x), 1);
  Dims spread = dims_other_axes(rank_of(x), node_ints(node, ATTR_COLLAPSED_AXES));
  for (int i = 0; i < spread.count; i++) sizes.at[spread.at[i]] = window.at[i];
  Type index = {dtype_of(indices)};
  const Value *operands[2 + MAX_RANK] = {x, x};
  const Value **starts = operands + 2;
  const Value *fits = build_splat(b, (Type){DT_BOOL}, true);
  indices = build_reshape(b, indices, INTS(index_map.count));
  for (int axis = 0; axis < rank_of(x); axis++) {
    int i = ints_find(index_map, axis);
    starts[axis] = i < 0 ? build_splat(b, index, 0) : build_reshape(b, build_slice(b, indices, 0, i, i + 1), NO_INTS);
    const Value *room = build_splat(b, index, (double)(shape_of(x).at[axis] - sizes.at[axis]));
    fits = build_binary(b, OP_AND, fits, build_compare(b, COMPARE_GE, starts[axis], build_splat(b, index, 0)));
    fits = build_binary(b, OP_AND, fits, build_compare(b, COMPARE_LE, starts[axis], room));
  }
  const Value *old =
      build_op(b, OP_DYNAMIC_SLICE, (Values){1 + rank_of(x), operands + 1}, NO_ATTRS, (Type){dtype_of(x), VIEW(sizes)});
  update = combine(b, node->regions.at[0], old, build_reshape(b, update, VIEW(sizes)));
  if (!update) return NULL;
  operands[1] = build_select(b, build_broadcast(b, fits, NO_INTS, VIEW(sizes)), update, old);
  return build_op(b, OP_DYNAMIC_UPDATE_SLICE, (Values){2 + rank_of(x), operands}, NO_ATTRS, x->type);
}
