/* Softmax and the norms. QNN takes each over the last axis only. */
#include <math.h>
#include <string.h>

#include "lower/lowering.h"
#include "passes/raised.h"

/* A hidden logit becomes about -HUGE_LOGIT. That leaves room to subtract the row's maximum. */
static const double HUGE_LOGIT = 30000;
/* Past this, a float32 bias rounds the logits away, which the NPU could not imitate. */
static const double LARGEST_ROW_BIAS = 1e5;

static Dims order_ending_in(const Lowering *l, const Value *value, Ints axes) {
  Dims order = stored_order_without(l, value, axes);
  dims_append(&order, axes);
  return order;
}

/* `layout` as rows of `width`, in the shape that its tensor has if that will do. */
static QnnTensorId as_rows(Lowering *l, Layout layout, Ints shape, Ints order, int64_t width) {
  QnnTensorId x = arrange_layout(l, layout, shape, order, NO_INTS);
  Ints found = tensor_shape(&l->emitter, x);
  if (found.count > 1 && found.at[found.count - 1] == width) return x;
  return emit_reshape(&l->emitter, x, INTS(ints_product(shape) / width, width));
}

static const Value *along_rows(Builder *b, const Value *per_row, const Value *like, int axis) {
  Dims kept = dims_other_axes(rank_of(like), INTS(axis));
  return build_broadcast(b, per_row, VIEW(kept), shape_of(like));
}

/* The bias less its row's maximum, which a softmax ignores, and clamped, which only hides what was hidden. */
static const Value *finite_bias(Builder *b, const Value *bias, const Value *peaks, int axis, double scale) {
  const Value *shifted = build_binary(b, OP_SUBTRACT, bias, along_rows(b, peaks, bias, axis));
  return build_with_number(b, OP_MAX, build_with_number(b, OP_MULTIPLY, shifted, 1 / scale), -HUGE_LOGIT);
}

static const Value *rows_are_visible(Builder *b, const Value *mask, int axis) {
  return build_reduce(b, OP_OR, mask, INTS(axis), false);
}

/* `visible` where the mask is set, and -HUGE_LOGIT elsewhere. */
static const Value *mask_as_floats(Builder *b, const Value *mask, double visible) {
  Type type = {DT_F32, shape_of(mask)};
  return build_select(b, mask, build_splat(b, type, visible), build_splat(b, type, -HUGE_LOGIT));
}

static bool is_all_true(Lowering *l, const Value *constant) {
  const Blob *flags = evaluate_in(l, l->weights, constant);
  return !flags || !memchr(flags->data, false, flags->size);
}

/* A constant that fails would fail on every call, so the op goes to the host. */
static void require_visible_rows(Lowering *l, const Node *softmax, const Value *are_visible) {
  if (!are_visible->is_constant) {
    check_before_launch(l, softmax, are_visible);
  } else if (!is_all_true(l, are_visible)) {
    l->lowered->op_out_of_range = softmax->location.origin;
  }
}

static Layout apply(Lowering *l, QnnOp op, Layout x, Layout y) {
  return combine(l, op, (Layout[]){x, y}, 2, QNN_FLOAT16);
}

static Layout splat_layout(Lowering *l, double number, int rank) {
  Dims ones = dims_filled(rank, 1);
  return layout_of_stored(l, build_splat(&l->prelude, (Type){DT_F32, VIEW(ones)}, number));
}

static Layout add_bias(Lowering *l, const Node *softmax, Layout x, const Value *bias, int axis, double scale) {
  const Value *in_prelude = l->in_prelude[bias->id];
  if (!in_prelude) {
    return apply(l, QOP_ADD, x, apply(l, QOP_MULTIPLY, layout_of(l, bias), splat_layout(l, 1 / scale, rank_of(bias))));
  }
  Builder *b = &l->prelude;
  in_prelude = build_convert(b, in_prelude, DT_F32);
  const Value *peaks = build_reduce(b, OP_MAX, in_prelude, INTS(axis), -INFINITY);
  const Value *offered = finite_bias(b, in_prelude, peaks, axis, scale);
  const Value *finite = shared_in_prelude(l, INTS(OP_SOFTMAX, bias->id, axis, llround(scale * 1e9)), offered);
  const Value *limit = build_splat(b, peaks->type, LARGEST_ROW_BIAS);
  if (finite == offered)
    require_visible_rows(l, softmax, build_compare(b, COMPARE_LT, build_unary(b, OP_ABS, peaks), limit));
  return apply(l, QOP_ADD, x, layout_of_stored(l, finite));
}

/* Adding a mask is nearly free, but wrong for a row that is all hidden: under -inf that must be NaN, and under a finite
 * fill uniform. Capping the logits costs more, and makes it uniform. */
static Layout apply_mask(Lowering *l, const Node *softmax, Layout x, const Value *mask, int axis, double fill) {
  const Value *in_prelude = l->in_prelude[mask->id];
  if (!in_prelude) {
    return combine(l, QOP_SELECT, (Layout[]){layout_of(l, mask), x, splat_layout(l, -HUGE_LOGIT, rank_of(mask))}, 3,
                   QNN_FLOAT16);
  }
  Builder *b = &l->prelude;
  const Value *are_visible = rows_are_visible(b, in_prelude, axis);
  bool may_hide_a_row = mask->is_constant ? !is_all_true(l, are_visible) : l->scheduler.schedule.has_exact_masks;
  bool is_exact = may_hide_a_row && !isinf(fill);
  l->lowered->assumes_visible_rows |= !is_exact && !isinf(fill) && !mask->is_constant;
  const Value *offered = mask_as_floats(b, in_prelude, is_exact ? HUGE_LOGIT : 0);
  const Value *floats = shared_in_prelude(l, INTS(OP_SOFTMAX, mask->id, axis, is_exact), offered);
  if (floats == offered && !is_exact) require_visible_rows(l, softmax, are_visible);
  return apply(l, is_exact ? QOP_MINIMUM : QOP_ADD, x, layout_of_stored(l, floats));
}

static void check_rows_are_visible(Lowering *l, const Node *node, QnnTensorId rows) {
  Emitter *e = &l->emitter;
  Dims shape = dims_from(tensor_shape(e, rows));
  shape.at[shape.count - 1] = 1;
  Params params = PARAMS(list_param(e, "axes", INTS(shape.count - 1)), scalar_param("keep_dims", QNN_BOOL, true));
  check_at_least(l, node, emit(e, QOP_REDUCE_MAX, IDS(rows), params, QNN_FLOAT16, VIEW(shape)), -HUGE_LOGIT / 2);
}

void lower_softmax(Lowering *l, const Node *node) {
  const Value *input = operand(node, 0);
  int axis = (int)node_int(node, ATTR_AXIS);
  Logits logits = node->op == OP_SOFTMAX ? node_logits(node) : (Logits){.scale = 1};
  Layout x = layout_of(l, input);
  double beta = logits.scale;
  if (beta < 1.0 / 64 || beta > 1) { /* the hidden logits must stay far below the others */
    x = apply(l, QOP_MULTIPLY, x, splat_layout(l, beta, rank_of(input)));
    beta = 1;
  }
  if (logits.bias) x = add_bias(l, node, x, logits.bias, axis, beta);
  if (logits.mask) x = apply_mask(l, node, x, logits.mask, axis, logits.fill);
  Dims order = order_ending_in(l, input, INTS(axis));
  QnnTensorId rows = as_rows(l, x, shape_of(input), VIEW(order), shape_of(input).at[axis]);
  if (logits.mask && !l->in_prelude[logits.mask->id] && isinf(logits.fill)) check_rows_are_visible(l, node, rows);
  Params params = PARAMS(scalar_param("axis", QNN_UINT32, tensor_shape(&l->emitter, rows).count - 1),
                         scalar_param("beta", QNN_FLOAT32, beta));
  define_result(l, node,
                emit_like(&l->emitter, node->op == OP_SOFTMAX ? QOP_SOFTMAX : QOP_LOG_SOFTMAX, IDS(rows), params),
                VIEW(order));
}

/* A norm's scale or bias, in the order in which the normalised axes are stored. */
static QnnTensorId coefficients(Lowering *l, const Value *value, Ints order, int64_t width, double otherwise) {
  return value ? arrange(l, value, order, INTS(width)) : float_constant(l, otherwise, INTS(width));
}

/* A norm over the pixels of an image and some neighbouring channels, which as a layer norm would need two transposes.
 */
static bool lower_as_group_norm(Lowering *l, const Node *node) {
  enum { BATCH, PIXELS, GROUPS, CHANNELS_OF_A_GROUP, PARTS };
  Emitter *e = &l->emitter;
  const Value *input = operand(node, 0);
  Norm norm = node_norm(node);
  Layout layout = layout_of(l, input);
  if (!is_for_htp(l->target) || node->op != OP_LAYER_NORM || norm.scale || norm.bias) return false;
  int64_t sizes[PARTS] = {1, 1, 1, 1};
  int part = BATCH; /* in storage, the parts come in this order, and every second one is normalised */
  FOR_EACH (axis, layout.order) {
    if (shape_of(input).at[axis] == 1) continue;
    bool part_is_normalised = part == PIXELS || part == CHANNELS_OF_A_GROUP;
    if (ints_contain(norm.axes, axis) != part_is_normalised) part++;
    if (part == PARTS) return false;
    sizes[part] *= shape_of(input).at[axis];
  }
  QnnTensorId x = arrange(l, input, layout.order, NO_INTS);
  Ints found = tensor_shape(e, e->sources.at[x]);
  bool has_images = found.count == NPU_RANK && found.at[0] == sizes[BATCH];
  bool is_one_group = part == PIXELS && has_images && found.at[1] * found.at[2] > 1;
  if (part < GROUPS && !is_one_group) return false;
  int64_t channels = is_one_group ? found.at[3] : sizes[GROUPS] * sizes[CHANNELS_OF_A_GROUP];
  x = emit_reshape(e, x,
                   has_images && found.at[3] == channels ? found : INTS(sizes[BATCH], 1, sizes[PIXELS], channels));
  define_result(
      l, node,
      emit_like(e, QOP_GROUP_NORM, IDS(x, float_constant(l, 1, INTS(channels)), float_constant(l, 0, INTS(channels))),
                PARAMS(scalar_param("epsilon", QNN_FLOAT32, norm.epsilon),
                       scalar_param("group", QNN_UINT32, (double)sizes[GROUPS]))),
      layout.order);
  return true;
}

/* Legalization has left only constant scales and biases. */
void lower_norm(Lowering *l, const Node *node) {
  if (lower_as_group_norm(l, node)) return;
  Emitter *e = &l->emitter;
  const Value *input = operand(node, 0);
  Norm norm = node_norm(node);
  Dims axes = stored_order_of(l, input, norm.axes);
  Dims order = order_ending_in(l, input, VIEW(axes));
  Dims inner_order = {0};
  FOR_EACH (axis, axes) dims_push(&inner_order, ints_find(norm.axes, axis));
  int64_t width = size_of_axes(input, norm.axes);
  QnnTensorId rows = as_rows(l, layout_of(l, input), shape_of(input), VIEW(order), width);
  if (node->op == OP_RMS_NORM && must_avoid(l->target, FAULT_NARROW_RMS_NORM, l->numbers))
    rows = emit_reshape(e, rows, INTS(elements_of(input) / width, width));
  QnnTensorId scale = coefficients(l, norm.scale, VIEW(inner_order), width, 1);
  QnnTensorId bias = coefficients(l, norm.bias, VIEW(inner_order), width, 0);
  Params params = PARAMS(scalar_param("epsilon", QNN_FLOAT32, norm.epsilon),
                         list_param(e, "axes", INTS(tensor_shape(e, rows).count - 1)));
  define_result(l, node,
                emit_like(e, node->op == OP_LAYER_NORM ? QOP_LAYER_NORM : QOP_RMS_NORM, IDS(rows, scale, bias), params),
                VIEW(order));
}
