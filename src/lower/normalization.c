/* Layer, group and RMS norms. */
#include "lower/rows.h"
#include "lower/tiling.h"
#include "passes/raised.h"

/* A norm's scale or bias, in the order in which the normalised axes are stored. */
static QnnTensorId coefficients(Lowering *l, const Value *value, Ints order, int64_t width, double otherwise) {
  return value ? arrange(l, value, order, INTS(width)) : float_constant(l, otherwise, INTS(width));
}

/* `shape` as `count` images of `size` elements, if it is a few images for each of those, as after patches are dealt. */
static Dims as_images(Ints shape, int64_t count, int64_t size) {
  if (shape.count != NPU_RANK || shape.at[0] % count || size / shape.at[3] < FEWEST_ROWS) return dims_from(shape);
  return dims_from(INTS(count, shape.at[0] / count * shape.at[1], shape.at[2], shape.at[3]));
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
  Dims found = dims_from(tensor_shape(e, e->sources.at[x]));
  if (part == PIXELS && found.at[0] != sizes[BATCH]) found = as_images(VIEW(found), sizes[BATCH], sizes[PIXELS]);
  bool has_images = found.count == NPU_RANK && found.at[0] == sizes[BATCH];
  bool is_one_group = part == PIXELS && has_images && found.at[1] * found.at[2] > 1;
  if (part < GROUPS && !is_one_group) return false;
  int64_t channels = is_one_group ? found.at[3] : sizes[GROUPS] * sizes[CHANNELS_OF_A_GROUP];
  x = emit_reshape(
      e, x, has_images && found.at[3] == channels ? VIEW(found) : INTS(sizes[BATCH], 1, sizes[PIXELS], channels));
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
  Emitter *e = &l->emitter;
  const Value *input = operand(node, 0);
  Norm norm = node_norm(node);
  if (node->op == OP_LAYER_NORM) subtract_offset_first(l, node, norm.axes);
  if (lower_as_group_norm(l, node)) return;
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
