/* Legalization has left only the pools that QNN gets right. */
#include <math.h>

#include "ir/reasons.h"
#include "lower/lowering.h"
#include "passes/match.h"

static Dims pooled_axes(const Node *node) {
  Dims axes = {0};
  for (int axis = 0; axis < rank_of(operand(node, 0)); axis++) {
    if (node_ints(node, ATTR_WINDOW).at[axis] != 1 || node_ints(node, ATTR_STRIDES).at[axis] != 1 ||
        node_ints(node, ATTR_LOW).at[axis] || node_ints(node, ATTR_HIGH).at[axis]) {
      dims_push(&axes, axis);
    }
  }
  return axes;
}

const char *pooling_refusal(const Node *node) {
  if (reduction_refusal(node)) return reduction_refusal(node);
  if (combiner_of(node) == OP_MIN) return WHY_POOL_REDUCER;
  if (!ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1) ||
      !ints_all_are(node_ints(node, ATTR_WINDOW_DILATION), 1)) {
    return WHY_POOL_DILATION;
  }
  Dims axes = pooled_axes(node);
  if (axes.count > 3) return WHY_POOL_AXES;
  FOR_EACH (axis, axes) {
    int64_t low = node_ints(node, ATTR_LOW).at[axis];
    int64_t high = node_ints(node, ATTR_HIGH).at[axis];
    if (MIN(low, high) < 0 || 2 * MAX(low, high) > node_ints(node, ATTR_WINDOW).at[axis]) {
      return WHY_RUNNING_TOTAL;
    }
  }
  return NULL;
}

/* A list of two, for height and width, of which the leading ones may be missing. */
static Dims for_image(Ints values, Ints axes, int64_t missing) {
  Dims pair = dims_filled(2 - axes.count, missing);
  FOR_EACH (axis, axes) dims_push(&pair, values.at[axis]);
  return pair;
}

/* Whether a window's sum is only multiplied by 1 / `count`, which the NPU's average has done already. */
static bool fuse_division(Lowering *l, const Node *node, double count) {
  const Value *sum = result(node, 0);
  const Node *user = l->only_user[sum->id];
  double factor = 0;
  if (!user || user->op != OP_MULTIPLY || !match_splat(other_operand(user, sum), &factor)) return false;
  if (fabs(factor * count - 1) > 1e-6) return false;
  l->fused[user->id] = sum;
  return true;
}

void lower_reduce_window(Lowering *l, const Node *node) {
  Emitter *e = &l->emitter;
  const Value *input = operand(node, 0);
  Dims pooled = pooled_axes(node);
  pooled = stored_order_of(l, input, VIEW(pooled));
  Dims others = stored_order_without(l, input, VIEW(pooled));
  Dims channel = {0};
  FOR_EACH (axis, others) channel = shape_of(input).at[axis] > 1 ? dims_from(INTS(axis)) : channel;
  Dims image = pooled;
  dims_append(&image, VIEW(channel));
  Dims order = stored_order_without(l, input, VIEW(image));
  int64_t images = size_of_axes(input, VIEW(order));
  dims_append(&order, VIEW(image));
  Dims from = for_image(shape_of(input), VIEW(pooled), 1);
  Dims to = for_image(shape_of(result(node, 0)), VIEW(pooled), 1);
  Dims window = for_image(node_ints(node, ATTR_WINDOW), VIEW(pooled), 1);
  Dims strides = for_image(node_ints(node, ATTR_STRIDES), VIEW(pooled), 1);
  Dims low = for_image(node_ints(node, ATTR_LOW), VIEW(pooled), 0);
  Dims high = for_image(node_ints(node, ATTR_HIGH), VIEW(pooled), 0);
  int64_t channels = size_of_axes(input, VIEW(channel));
  QnnTensorId x = arrange(l, input, VIEW(order), INTS(images, from.at[0], from.at[1], channels));
  bool is_sum = combiner_of(node) == OP_ADD;
  double count = (double)ints_product(VIEW(window));
  double excess = is_sum && !fuse_division(l, node, count) ? count : 1; /* of the result over the average */
  Ints shape = INTS(images, to.at[0], to.at[1], channels);
  Params params =
      PARAMS(list_param(e, "stride", VIEW(strides)),
             table_param(e, "pad_amount", QNN_UINT32, INTS(low.at[0], high.at[0], low.at[1], high.at[1]), 2),
             list_param(e, "filter_size", VIEW(window)), scalar_param("count_pad_for_edges", QNN_BOOL, true));
  if (!is_sum) params.count--;
  x = emit(e, is_sum ? QOP_AVERAGE_POOL : QOP_MAX_POOL, IDS(x), params, QNN_FLOAT16, shape);
  define_result(l, node, times(l, x, excess), VIEW(order));
}
