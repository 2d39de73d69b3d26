/* Brings any pooling to forms that the HTP gets right; see target/faults.def. */
#include "lower/legalize/legalize.h"
#include "passes/match.h"

typedef struct {
  const Node *node;
  const Value *x, *initial;
  Dims window, strides, low, high; /* what is still to do */
} Pooling;

/* Pools along `axes` alone. */
static void pool_along(Builder *b, Pooling *p, Ints axes) {
  Dims ones = dims_filled(rank_of(p->x), 1);
  Dims window = ones;
  Dims strides = ones;
  Dims low = dims_filled(ones.count, 0);
  Dims high = low;
  Dims shape = dims_from(shape_of(p->x));
  FOR_EACH (axis, axes) {
    window.at[axis] = p->window.at[axis];
    strides.at[axis] = p->strides.at[axis];
    low.at[axis] = p->low.at[axis];
    high.at[axis] = p->high.at[axis];
    shape.at[axis] = ((shape.at[axis] + low.at[axis] + high.at[axis] - window.at[axis]) / strides.at[axis]) + 1;
  }
  Attrs attrs =
      ATTRS(INTS_ATTR(WINDOW, VIEW(window)), INTS_ATTR(STRIDES, VIEW(strides)), INTS_ATTR(LOW, VIEW(low)),
            INTS_ATTR(HIGH, VIEW(high)), INTS_ATTR(BASE_DILATION, VIEW(ones)), INTS_ATTR(WINDOW_DILATION, VIEW(ones)));
  Type type = {dtype_of(p->x), VIEW(shape)};
  p->x = result(build_node(b, p->node->op, VALUES(p->x, p->initial), attrs, p->node->regions, TYPES(type)), 0);
}

/* Whether to use QNN's average pool. It is known to be right for one unpadded window, for 3 x 3 windows with a stride
 * of 2, and for small square windows that tile the image. */
static bool can_average(const Legalizer *z, const Pooling *p, Ints axes) {
  Dims counts = dims_pick(shape_of(result(p->node, 0)), axes);
  /* Along a sequence, the op costs from three to ten thousand times what a convolution does. */
  if (axes.count == 1 && counts.at[0] > 1 && is_for_htp(z->target) && z->numbers == IN_FLOATS) return false;
  if (!must_avoid(z->target, FAULT_AVERAGE_POOL_WINDOW, z->numbers)) return true;
  bool is_padded = !ints_all_are(VIEW(p->low), 0) || !ints_all_are(VIEW(p->high), 0);
  if (ints_all_are(VIEW(counts), 1)) return !is_padded;
  Dims sizes = dims_pick(VIEW(p->window), axes);
  Dims strides = dims_pick(VIEW(p->strides), axes);
  int64_t size = sizes.at[0];
  if (is_padded || !ints_all_are(VIEW(sizes), size)) return false;
  if (size == 3 && ints_all_are(VIEW(strides), 2)) return true;
  if (size > 2 && size % 2 == 0 && must_avoid(z->target, FAULT_EVEN_AVERAGE_POOL, z->numbers)) return false;
  return ints_all_are(VIEW(strides), size) && size <= LONGEST_STRIDED_WINDOW;
}

/* The sum as a depthwise convolution that averages, times the window's size. */
static const Value *convolve(Legalizer *z, const Pooling *p, Ints axes) {
  Builder *b = z->builder;
  Ints shape = shape_of(p->x);
  Dims image = dims_from(axes);
  for (int axis = shape.count - 1; axis >= 0 && image.count == axes.count; axis--) {
    if (!ints_contain(axes, axis) && shape.at[axis] > 1) dims_push(&image, axis);
  }
  int64_t channels = image.count > axes.count ? shape.at[image.at[axes.count]] : 1;
  Dims order = dims_other_axes(shape.count, VIEW(image));
  Dims batch = dims_pick(shape, VIEW(order));
  dims_append(&order, VIEW(image));
  Dims input = dims_from(INTS(ints_product(VIEW(batch))));
  Dims output = input;
  Dims kernel = dims_from(INTS(channels));
  Dims layout = dims_from(INTS(0, axes.count + 1));
  FOR_EACH (axis, axes) {
    dims_push(&input, shape.at[axis]);
    dims_push(&output, shape_of(result(p->node, 0)).at[axis]);
    dims_push(&kernel, p->window.at[axis]);
    dims_push(&layout, 1 + axis_index);
  }
  dims_push(&input, channels);
  dims_push(&output, channels);
  dims_push(&kernel, 1);
  double count = (double)ints_product(VIEW(kernel)) / (double)channels;
  Dims ones = dims_filled(axes.count, 1);
  Dims zeros = dims_filled(axes.count, 0);
  Dims strides = dims_pick(VIEW(p->strides), axes);
  Dims low = dims_pick(VIEW(p->low), axes);
  Dims high = dims_pick(VIEW(p->high), axes);
  Attrs attrs =
      ATTRS(INTS_ATTR(INPUT_LAYOUT, VIEW(layout)), INTS_ATTR(KERNEL_LAYOUT, VIEW(layout)),
            INTS_ATTR(OUTPUT_LAYOUT, VIEW(layout)), INTS_ATTR(STRIDES, VIEW(strides)), INTS_ATTR(LOW, VIEW(low)),
            INTS_ATTR(HIGH, VIEW(high)), INTS_ATTR(BASE_DILATION, VIEW(ones)), INTS_ATTR(WINDOW_DILATION, VIEW(ones)),
            INTS_ATTR(REVERSAL, VIEW(zeros)), INT_ATTR(FEATURE_GROUPS, channels), INT_ATTR(BATCH_GROUPS, 1));
  const Value *x = build_reshape(b, build_transpose(b, build_convert(b, p->x, DT_F32), VIEW(order)), VIEW(input));
  Values operands = VALUES(x, build_splat(b, (Type){DT_F32, VIEW(kernel)}, 1 / count));
  const Value *y = build_op(b, OP_CONVOLUTION, operands, attrs, (Type){DT_F32, VIEW(output)});
  Dims sizes = dims_pick(shape_of(result(p->node, 0)), VIEW(order));
  Dims back = dims_inverse(VIEW(order));
  y = build_reshape(b, legalize_convolution(z, y->node, operands), VIEW(sizes));
  return build_with_number(b, OP_MULTIPLY, build_transpose(b, y, VIEW(back)), count);
}

/* Large square windows that tile the image, as in a pyramid of pools, are first averaged in smaller ones. A convolution
 * with so long a stride costs several layers. */
static const Value *sum_in_steps(Legalizer *z, Pooling *p, Ints axes) {
  Builder *b = z->builder;
  Dims sizes = dims_pick(VIEW(p->window), axes);
  Dims strides = dims_pick(VIEW(p->strides), axes);
  Dims image = dims_pick(shape_of(p->x), axes);
  int64_t size = sizes.at[0];
  bool tiles = axes.count == 2 && ints_all_are(VIEW(sizes), size) && ints_all_are(VIEW(strides), size) &&
               ints_all_are(VIEW(p->low), 0) && image.at[0] % size == 0 && image.at[1] % size == 0;
  int64_t side = size % 4 ? 2 : 4;
  if (!tiles || z->numbers != IN_FLOATS || size <= LONGEST_STRIDED_WINDOW || size % side) return convolve(z, p, axes);
  FOR_EACH (axis, axes) p->window.at[axis] = p->strides.at[axis] = side;
  pool_along(b, p, axes);
  p->x = build_with_number(b, OP_MULTIPLY, p->x, 1 / (double)(side * side));
  FOR_EACH (axis, axes) p->window.at[axis] = p->strides.at[axis] = size / side;
  if (can_average(z, p, axes)) {
    pool_along(b, p, axes);
  } else {
    p->x = sum_in_steps(z, p, axes);
  }
  return build_with_number(b, OP_MULTIPLY, p->x, (double)(side * side));
}

/* Padding is less than a window, so a maximum may as well see its first and last entries again. */
static void repeat_the_ends(Builder *b, Pooling *p, int axis) {
  int64_t size = shape_of(p->x).at[axis];
  Values parts = {0};
  for (int64_t i = 0; i < p->low.at[axis]; i++) PUSH(b->arena, parts, build_slice(b, p->x, axis, 0, 1));
  PUSH(b->arena, parts, p->x);
  for (int64_t i = 0; i < p->high.at[axis]; i++) PUSH(b->arena, parts, build_slice(b, p->x, axis, size - 1, size));
  p->x = build_concatenate(b, parts, axis);
  p->low.at[axis] = p->high.at[axis] = 0;
}

/* QNN pools over two axes. A third, such as a video's time, takes a slice for each entry of its window. */
static void pool_by_slices(Builder *b, Pooling *p, int axis, Op op) {
  if (op == OP_MAX) repeat_the_ends(b, p, axis);
  const Value *x = pad_axis(b, p->x, p->initial, axis, p->low.at[axis], p->high.at[axis], 0);
  int64_t count = shape_of(result(p->node, 0)).at[axis];
  p->x = build_strided_slice(b, x, axis, 0, count, p->strides.at[axis]);
  for (int64_t tap = 1; tap < p->window.at[axis]; tap++)
    p->x = build_binary(b, op, p->x, build_strided_slice(b, x, axis, tap, count, p->strides.at[axis]));
  p->low.at[axis] = p->high.at[axis] = 0;
}

/* The only window stops early, at `end`. Without a slice, the stride is what rules out a second one. */
static void leave_out_the_rest(const Legalizer *z, Pooling *p, int axis, int64_t end) {
  if (p->window.at[axis] == 1 || must_avoid(z->target, FAULT_PARTIAL_WINDOW, z->numbers)) {
    p->x = build_slice(z->builder, p->x, axis, 0, end);
  } else {
    p->strides.at[axis] = node_ints(p->node, ATTR_STRIDES).at[axis];
  }
}

/* A window of 1 becomes a slice. */
const Value *legalize_pool(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  Pooling p = {node,
               operands.at[0],
               operands.at[1],
               dims_from(node_ints(node, ATTR_WINDOW)),
               dims_from(node_ints(node, ATTR_STRIDES)),
               dims_from(node_ints(node, ATTR_LOW)),
               dims_from(node_ints(node, ATTR_HIGH))};
  Op op = OP_ADD;
  bool is_max = region_is_binary_op(node->regions.at[0], &op) && op == OP_MAX;
  Ints window = node_ints(node, ATTR_WINDOW);
  Dims axes = {0};
  for (int axis = 0; axis < window.count; axis++) {
    int64_t count = shape_of(result(node, 0)).at[axis];
    int64_t stride = p.strides.at[axis] = count > 1 ? p.strides.at[axis] : 1;
    if (shape_of(p.x).at[axis] == 1 && count == 1) { /* the rest is padding */
      p.low.at[axis] = p.high.at[axis] = 0;
      continue;
    }
    int64_t end = (count - 1) * stride + window.at[axis] - p.low.at[axis];
    p.high.at[axis] = MAX(end - shape_of(p.x).at[axis], 0);
    if (count == 1 && end < shape_of(p.x).at[axis]) leave_out_the_rest(z, &p, axis, end);
    if (window.at[axis] > 1) dims_push(&axes, axis);
    if (window.at[axis] == 1 && stride > 1) p.x = build_strided_slice(b, p.x, axis, 0, count, stride);
    if (is_max && window.at[axis] <= stride && p.low.at[axis] &&
        must_avoid(z->target, FAULT_MAX_POOL_PADDING, z->numbers))
      repeat_the_ends(b, &p, axis);
  }
  while (axes.count > 2) {
    pool_by_slices(b, &p, (int)axes.at[0], op);
    axes = dims_from(ints_range(VIEW(axes), 1, axes.count));
  }
  if (!is_max && !can_average(z, &p, VIEW(axes))) return sum_in_steps(z, &p, VIEW(axes));
  bool is_square = axes.count == 2 && window.at[axes.at[0]] == window.at[axes.at[1]];
  bool is_long_strided_max =
      is_square && is_max && window.at[axes.at[0]] > 3 && !ints_all_are(node_ints(node, ATTR_STRIDES), 1);
  bool is_safe = is_square && !is_long_strided_max;
  if (is_safe || (axes.count == 2 && !must_avoid(z->target, FAULT_STRIDED_POOL_WINDOW, z->numbers))) {
    pool_along(b, &p, VIEW(axes));
  } else {
    FOR_EACH (axis, axes) pool_along(b, &p, INTS(axis));
  }
  return p.x;
}

static bool skip_rounding_of_sum(Rewriter *rewriter, const Node *node) {
  const Node *rounding =
      node->op == OP_DIVIDE || node->op == OP_MULTIPLY ? made_by(operand(node, 0), OP_QUANTIZE) : NULL;
  const Node *pool = rounding ? made_by(operand(rounding, 0), OP_REDUCE_WINDOW) : NULL;
  Op combiner = OP_COUNT;
  if (!pool || !region_is_binary_op(pool->regions.at[0], &combiner) || combiner != OP_ADD ||
      !match_splat(operand(node, 1), &(double){0}))
    return false;
  const Value *sum = rewritten(rewriter, result(pool, 0));
  return rewrite_replace(rewriter, result(node, 0),
                         build_binary(&rewriter->builder, node->op, sum, rewritten(rewriter, operand(node, 1))));
}

const Region *without_rounded_sums(Arena *arena, const Region *graph) {
  return rewrite_region(arena, graph, skip_rounding_of_sum, NULL);
}
