/* Sums, means, maxima and minima along axes. */
#include <math.h>

#include "ir/reasons.h"
#include "lower/channel_groups.h"
#include "lower/tiling.h"
#include "passes/match.h"

static const QnnOp QNN_REDUCTIONS[OP_COUNT] = {
    [OP_ADD] = QOP_REDUCE_SUM, [OP_MAX] = QOP_REDUCE_MAX, [OP_MIN] = QOP_REDUCE_MIN, [OP_MEAN] = QOP_REDUCE_MEAN};

Op combiner_of(const Node *node) {
  Op op = node->op;
  return op == OP_MEAN || region_is_binary_op(node->regions.at[0], &op) ? op : node->op;
}

const char *reduction_refusal(const Node *node) {
  Op op = combiner_of(node);
  if (node->operands.count != 2 || !QNN_REDUCTIONS[op]) return WHY_REDUCER;
  double initial = NAN;
  double extreme = op == OP_MAX ? -INFINITY : INFINITY;
  double identity = op == OP_ADD ? 0 : extreme;
  bool is_plain = match_splat(operand(node, 1), &initial) && initial == identity;
  return is_plain ? NULL : WHY_INITIAL_VALUE;
}

/* Where the reduced axis is short, and only a part of one of the tensor's or its batch, this takes its entries in turn.
 * Otherwise NO_TENSOR. */
static QnnTensorId reduce_groups(Lowering *l, Op op, QnnTensorId x, int64_t outer, int64_t size) {
  Emitter *e = &l->emitter;
  if (outer * size == ints_product(tensor_shape(e, x)))
    return op == OP_ADD && channel_groups(l, x, size) ? sum_runs_of_channels(l, x, size) : NO_TENSOR;
  AxisSpan span = find_span(l, x, outer, size, false);
  bool is_over_batch = span.axis == 0 && tensor_shape(e, span.tensor).count == NPU_RANK;
  /* In fixed point, each step would round to a range that was never calibrated. */
  if (!is_for_htp(l->target) || l->numbers != IN_FLOATS || size > MOST_GROUPS || (span.step == 1 && !is_over_batch))
    return NO_TENSOR;
  if (span.axis == tensor_shape(e, x).count - 1) {
    Dims image = shape_for_rows(l, tensor_shape(e, x), size * span.step);
    span = (AxisSpan){emit_reshape(e, x, VIEW(image)), image.count - 1, span.step};
  }
  double share = op == OP_MEAN ? 1 / (double)size : 1;
  QnnOp joiner = op == OP_MAX ? QOP_MAXIMUM : QOP_MINIMUM;
  QnnTensorId y = times(l, slice_span(e, span, 0, 1, 1), share);
  for (int64_t i = 1; i < size; i++) {
    y = emit_like(e, op == OP_ADD || op == OP_MEAN ? QOP_ADD : joiner,
                  IDS(y, times(l, slice_span(e, span, i, 1, 1), share)), NO_PARAMS);
  }
  return y;
}

/* The last two take the mean of each row first, and then that of the rows by the same op or by a product. */
typedef enum { MEAN_AS_ONE_OP, MEAN_BY_ROWS, MEAN_BY_ROWS_AND_PRODUCT } MeanForm;

/* Each form of an image's mean costs several times another's at some sizes. The one op is quick only on whole blocks of
 * channels with a width of 7 or 14, and on a very wide image. On few rows, a product is the better second step. */
static MeanForm choose_mean_form(Lowering *l, Ints image) {
  enum { WIDEST_BY_ROWS = 64, MANY_ROWS = 20 };
  if (!is_for_htp(l->target) || l->numbers != IN_FLOATS) return MEAN_AS_ONE_OP;
  bool has_quick_kernel = ints_contain(INTS(7, 14), image.at[2]) && image.at[3] % BLOCK_DEPTH == 0;
  bool is_one_op_likely_better = image.at[0] > 1 || has_quick_kernel || image.at[2] > WIDEST_BY_ROWS;
  if (!choose_whether(&l->scheduler, "mean by rows", image, !is_one_op_likely_better)) return MEAN_AS_ONE_OP;
  return image.at[0] == 1 && image.at[1] < MANY_ROWS ? MEAN_BY_ROWS_AND_PRODUCT : MEAN_BY_ROWS;
}

static QnnTensorId mean_as_product(Lowering *l, QnnTensorId column) {
  Emitter *e = &l->emitter;
  int64_t pixels = rows_of(e, column);
  int64_t channels = width_of(e, column);
  Ids inputs =
      IDS(float_constant(l, 1 / (double)pixels, INTS(1, pixels)), emit_reshape(e, column, INTS(pixels, channels)));
  Params params =
      PARAMS(scalar_param("transpose_in0", QNN_BOOL, false), scalar_param("transpose_in1", QNN_BOOL, false));
  return emit_reshape(e, emit(e, QOP_MATMUL, inputs, params, QNN_FLOAT16, INTS(1, channels)), INTS(1, 1, 1, channels));
}

/* Reads `x` as [outer, size, inner], and reduces the middle. The tensor keeps its axes if some of them span it. */
static QnnTensorId reduce_middle(Lowering *l, Op op, QnnTensorId x, int64_t outer, int64_t size) {
  Emitter *e = &l->emitter;
  QnnTensorId by_groups = reduce_groups(l, op, x, outer, size);
  if (by_groups != NO_TENSOR) return by_groups;
  Dims shape = dims_from(tensor_shape(e, x));
  if (outer * size == ints_product(VIEW(shape))) {
    shape = shape_for_rows(l, VIEW(shape), size);
    x = emit_reshape(e, x, VIEW(shape));
  }
  Dims axes = {0};
  int64_t before = 1;
  for (int axis = 0; axis < shape.count; before *= shape.at[axis++]) {
    if (before >= outer && before < outer * size && shape.at[axis] > 1) dims_push(&axes, axis);
  }
  Dims spanned = dims_pick(VIEW(shape), VIEW(axes));
  if (ints_product(VIEW(spanned)) != size || ints_product(ints_range(VIEW(shape), 0, (int)axes.at[0])) != outer) {
    AxisSpan span = find_span(l, x, outer, size, true);
    x = span.tensor;
    shape = dims_from(tensor_shape(e, x));
    axes = dims_from(INTS(span.axis));
  }
  bool is_of_image = op == OP_MEAN && shape.count == NPU_RANK && ints_equal(VIEW(axes), INTS(1, 2));
  MeanForm form = is_of_image ? choose_mean_form(l, VIEW(shape)) : MEAN_AS_ONE_OP;
  if (form != MEAN_AS_ONE_OP) {
    x = reduce_middle(l, op, x, outer * shape.at[1], shape.at[2]);
    return form == MEAN_BY_ROWS ? reduce_middle(l, op, x, outer, shape.at[1]) : mean_as_product(l, x);
  }
  FOR_EACH (axis, axes) shape.at[axis] = 1;
  /* The cost model gives QOP_REDUCE_MIN half a million cycles, unless it is along one row, or an image's channels. */
  bool is_quick = axes.at[0] == shape.count - 1 && (shape.count == NPU_RANK || outer == 1);
  bool negates = op == OP_MIN && is_for_htp(l->target) && !is_quick;
  Params params = PARAMS(list_param(e, "axes", VIEW(axes)), scalar_param("keep_dims", QNN_BOOL, true));
  x = emit(e, QNN_REDUCTIONS[negates ? OP_MAX : op], IDS(times(l, x, negates ? -1 : 1)), params, QNN_FLOAT16,
           VIEW(shape));
  return times(l, x, negates ? -1 : 1);
}

/* Reduces `layout`, which has the shape of the node's first operand. */
static void reduce_layout(Lowering *l, const Node *node, Op op, Layout layout) {
  const Value *input = operand(node, 0);
  Ints axes = node_ints(node, ATTR_AXES);
  Ints stored = layout.order;
  Dims kept = dims_other_axes(rank_of(input), axes);
  QnnTensorId x = arrange_layout(l, layout, shape_of(input), stored, NO_INTS);
  Dims order = {0};
  int64_t outer = 1;
  int64_t pending = 1; /* the size of a run of reduced axes */
  for (int i = 0; i <= stored.count; i++) {
    int64_t size = i < stored.count ? shape_of(input).at[stored.at[i]] : 0;
    if (size && ints_contain(axes, stored.at[i])) {
      pending *= size;
      continue;
    }
    if (size) dims_push(&order, ints_find(VIEW(kept), stored.at[i]));
    if (size == 1) continue;
    if (pending > 1) x = reduce_middle(l, op, x, outer, pending);
    outer *= size;
    pending = 1;
  }
  define_result(l, node, x, VIEW(order));
}

void lower_reduce(Lowering *l, const Node *node) {
  reduce_layout(l, node, combiner_of(node), layout_of(l, operand(node, 0)));
}

/* The NPU cannot hold the fill. It takes a smaller one, and each run checks that this was nowhere the maximum. */
void lower_masked_max(Lowering *l, const Node *node) {
  const double fill = -NPU_LARGEST / 2;
  Dims ones = dims_filled(rank_of(operand(node, 0)), 1);
  Layout operands[] = {layout_of(l, operand(node, 1)), layout_of(l, operand(node, 0)),
                       layout_of_stored(l, build_splat(&l->prelude, (Type){DT_F32, VIEW(ones)}, fill))};
  reduce_layout(l, node, OP_MAX, combine(l, QOP_SELECT, operands, COUNT_OF(operands), QNN_FLOAT16));
  check_at_least(l, node, layout_of(l, result(node, 0)).tensor, fill / 2);
}
