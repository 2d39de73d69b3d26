/* Softmax and the norms. QNN takes each over the last axis only. */
#include <math.h>
#include <string.h>

#include "lower/lowering.h"
#include "passes/raised.h"

/* A hidden logit becomes about -HUGE_LOGIT. That leaves room to subtract the row's maximum. */
static const double HUGE_LOGIT = 30000;
/* Past this, a float32 bias swallows the digits of the logits, which the NPU could not imitate. */
static const double LARGEST_ROW_BIAS = 1e5;

static Dims order_ending_in(const Lowering *l, const Value *value, Ints axes) {
  Dims order = stored_order_without(l, value, axes);
  dims_append(&order, axes);
  return order;
}

/* `view` as rows of `width`, in the shape that its tensor has if that will do. */
static QnnTensorId as_rows(Lowering *l, View view, Ints shape, Ints order, int64_t width) {
  QnnTensorId x = arrange_view(l, view, shape, order, NO_INTS);
  Ints found = tensor_shape(&l->emitter, x);
  if (found.count > 1 && found.at[found.count - 1] == width) return x;
  return emit_reshape(&l->emitter, x, INTS(ints_product(shape) / width, width));
}

static const Value *along_rows(Builder *b, const Value *per_row, const Value *like, int axis) {
  Dims kept = dims_other_axes(rank_of(like), INTS(axis));
  return build_broadcast(b, per_row, VIEW(kept), shape_of(like));
}

/* NaN wherever `is_sound` is false. The check on the graph's inputs then sends that call to the host. */
static const Value *poisoned_unless(Builder *b, const Value *is_sound, const Value *x) {
  return build_select(b, is_sound, x, build_splat(b, x->type, NAN));
}

/* The bias less its row's maximum, which a softmax ignores, and clamped, which only hides what was hidden. */
static const Value *finite_bias(Builder *b, const Value *bias, int axis, double scale) {
  bias = build_convert(b, bias, DT_F32);
  const Value *peak = along_rows(b, build_reduce(b, OP_MAX, bias, INTS(axis), -INFINITY), bias, axis);
  const Value *shifted = build_binary(b, OP_SUBTRACT, bias, peak);
  shifted = build_binary(b, OP_MULTIPLY, shifted, build_splat(b, bias->type, 1 / scale));
  const Value *limit = build_splat(b, bias->type, LARGEST_ROW_BIAS);
  return poisoned_unless(b, build_compare(b, COMPARE_LT, build_unary(b, OP_ABS, peak), limit),
                         build_binary(b, OP_MAX, shifted, build_splat(b, bias->type, -HUGE_LOGIT)));
}

static const Value *rows_are_visible(Builder *b, const Value *mask, int axis) {
  return build_reduce(b, OP_OR, mask, INTS(axis), false);
}

/* `visible` where the mask is set, and -HUGE_LOGIT elsewhere. */
static const Value *mask_as_floats(Builder *b, const Value *mask, double visible) {
  Type type = {DT_F32, shape_of(mask)};
  return build_select(b, mask, build_splat(b, type, visible), build_splat(b, type, -HUGE_LOGIT));
}

static bool hides_a_whole_row(Lowering *l, const Value *constant_mask, int axis) {
  const Value *visible = rows_are_visible(&l->prelude, constant_mask, axis);
  const Blob *rows = evaluate_in(l, l->weights, visible);
  return rows && memchr(rows->data, false, rows->size);
}

Decision exact_masks(void) {
  return (Decision){hash_string(0, "exact masks"), true};
}

static View apply(Lowering *l, const char *op, View x, View y) {
  return combine(l, op, (View[]){x, y}, 2, QNN_FLOAT16);
}

static View splat_view(Lowering *l, double number, int rank) {
  Dims ones = dims_filled(rank, 1);
  return view_of_stored(l, build_splat(&l->prelude, (Type){DT_F32, VIEW(ones)}, number));
}

static uint64_t key_of(const Value *value, int axis, double number) {
  return hash_mix(hash_mix(hash_mix(OP_SOFTMAX, (uint64_t)value->id), (uint64_t)axis), (uint64_t)llround(number * 1e9));
}

static View add_bias(Lowering *l, View x, const Value *bias, int axis, double scale) {
  const Value *on_host = l->on_host[bias->id];
  if (!on_host) {
    return apply(l, "ElementWiseAdd", x,
                 apply(l, "ElementWiseMultiply", view_of(l, bias), splat_view(l, 1 / scale, rank_of(bias))));
  }
  const Value *finite = shared_in_prelude(l, key_of(bias, axis, scale), finite_bias(&l->prelude, on_host, axis, scale));
  return apply(l, "ElementWiseAdd", x, view_of_stored(l, finite));
}

/* Adding a mask is nearly free, but wrong for a row that is all hidden: under -inf that must be NaN, and under a finite
 * fill uniform. Capping the logits costs more, and makes it uniform. */
static View apply_mask(Lowering *l, View x, const Value *mask, int axis, double fill) {
  const Value *on_host = l->on_host[mask->id];
  if (!on_host) {
    return combine(l, "ElementWiseSelect", (View[]){view_of(l, mask), x, splat_view(l, -HUGE_LOGIT, rank_of(mask))}, 3,
                   QNN_FLOAT16);
  }
  Builder *b = &l->prelude;
  bool is_exact =
      mask->is_constant ? hides_a_whole_row(l, on_host, axis) : spelling_has(l->chooser.spelling, exact_masks());
  is_exact &= !isinf(fill);
  const Value *floats = mask_as_floats(b, on_host, is_exact ? HUGE_LOGIT : 0);
  if (!is_exact) floats = poisoned_unless(b, along_rows(b, rows_are_visible(b, on_host, axis), on_host, axis), floats);
  l->lowered->assumes_visible_rows |= !is_exact && !isinf(fill) && !mask->is_constant;
  floats = shared_in_prelude(l, key_of(mask, axis, is_exact), floats);
  return apply(l, is_exact ? "ElementWiseMinimum" : "ElementWiseAdd", x, view_of_stored(l, floats));
}

static void check_rows_are_visible(Lowering *l, const Node *node, QnnTensorId rows) {
  Emitter *e = &l->emitter;
  Dims shape = dims_from(tensor_shape(e, rows));
  shape.at[shape.count - 1] = 1;
  Params params = PARAMS(list_param(e, "axes", INTS(shape.count - 1)), scalar_param("keep_dims", QNN_BOOL, true));
  check_at_least(l, node, emit(e, "ReduceMax", IDS(rows), params, QNN_FLOAT16, VIEW(shape)), -HUGE_LOGIT / 2);
}

void lower_softmax(Lowering *l, const Node *node) {
  const Value *input = operand(node, 0);
  int axis = (int)node_int(node, ATTR_AXIS);
  Logits logits = node->op == OP_SOFTMAX ? node_logits(node) : (Logits){.scale = 1};
  View x = view_of(l, input);
  double beta = logits.scale;
  if (beta < 1.0 / 64 || beta > 1) { /* the hidden logits must stay far below the others */
    x = apply(l, "ElementWiseMultiply", x, splat_view(l, beta, rank_of(input)));
    beta = 1;
  }
  if (logits.bias) x = add_bias(l, x, logits.bias, axis, beta);
  if (logits.mask) x = apply_mask(l, x, logits.mask, axis, logits.fill);
  Dims order = order_ending_in(l, input, INTS(axis));
  QnnTensorId rows = as_rows(l, x, shape_of(input), VIEW(order), shape_of(input).at[axis]);
  if (logits.mask && !l->on_host[logits.mask->id] && isinf(logits.fill)) check_rows_are_visible(l, node, rows);
  Params params = PARAMS(scalar_param("axis", QNN_UINT32, tensor_shape(&l->emitter, rows).count - 1),
                         scalar_param("beta", QNN_FLOAT32, beta));
  define_result(l, node, emit_like(&l->emitter, node->op == OP_SOFTMAX ? "Softmax" : "LogSoftmax", IDS(rows), params),
                VIEW(order));
}

/* A norm's scale or bias, in the order in which the normalised axes are stored. */
static QnnTensorId coefficients(Lowering *l, const Value *value, Ints order, int64_t width, double otherwise) {
  return value ? arrange(l, value, order, INTS(width)) : float_constant(l, otherwise, INTS(width));
}

/* A norm over the pixels of an image and some neighbouring channels, which as a LayerNorm would need two transposes. */
static bool lower_as_group_norm(Lowering *l, const Node *node) {
  enum { BATCH, PIXELS, GROUPS, CHANNELS_OF_A_GROUP, PARTS };
  Emitter *e = &l->emitter;
  const Value *input = operand(node, 0);
  Norm norm = node_norm(node);
  View view = view_of(l, input);
  if (!e->is_for_npu_floats || node->op != OP_LAYER_NORM || norm.scale || norm.bias) return false;
  int64_t sizes[PARTS] = {1, 1, 1, 1};
  int part = BATCH;
  FOR_EACH (axis, view.order) {
    if (shape_of(input).at[axis] == 1) continue;
    part += ints_contain(norm.axes, axis) != (part == PIXELS || part == CHANNELS_OF_A_GROUP);
    if (part == PARTS) return false;
    sizes[part] *= shape_of(input).at[axis];
  }
  QnnTensorId x = arrange(l, input, view.order, NO_INTS);
  Ints found = tensor_shape(e, e->sources.at[x]);
  bool has_images = found.count == NPU_RANK && found.at[0] == sizes[BATCH];
  bool is_one_group = part == PIXELS && has_images && found.at[1] * found.at[2] > 1;
  if (part < GROUPS && !is_one_group) return false;
  int64_t channels = is_one_group ? found.at[3] : sizes[GROUPS] * sizes[CHANNELS_OF_A_GROUP];
  x = emit_reshape(e, x,
                   has_images && found.at[3] == channels ? found : INTS(sizes[BATCH], 1, sizes[PIXELS], channels));
  define_result(
      l, node,
      emit_like(e, "GroupNorm", IDS(x, float_constant(l, 1, INTS(channels)), float_constant(l, 0, INTS(channels))),
                PARAMS(scalar_param("epsilon", QNN_FLOAT32, norm.epsilon),
                       scalar_param("group", QNN_UINT32, (double)sizes[GROUPS]))),
      view.order);
  return true;
}

/* Respelling has left only constant scales and biases. */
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
  QnnTensorId rows = as_rows(l, view_of(l, input), shape_of(input), VIEW(order), width);
  /* QAIRT 2.51's RmsNorm is wrong, with no error, for narrow rows at rank 3 and more. */
  if (node->op == OP_RMS_NORM) rows = emit_reshape(e, rows, INTS(elements_of(input) / width, width));
  QnnTensorId scale = coefficients(l, norm.scale, VIEW(inner_order), width, 1);
  QnnTensorId bias = coefficients(l, norm.bias, VIEW(inner_order), width, 0);
  Params params = PARAMS(scalar_param("epsilon", QNN_FLOAT32, norm.epsilon),
                         list_param(e, "axes", INTS(tensor_shape(e, rows).count - 1)));
  define_result(l, node,
                emit_like(e, node->op == OP_LAYER_NORM ? "LayerNorm" : "RmsNorm", IDS(rows, scale, bias), params),
                VIEW(order));
}
