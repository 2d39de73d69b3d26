/* Resizes as QNN's op or as products, and the other linear maps along one axis as products. */
#include "lower/legalize/legalize.h"
#include "passes/match.h"

enum { LARGEST_WIDENED_MATRIX = 1 << 22 };

/* [from, to]  ->  [from * channels, to * channels], which maps each channel by itself */
static const Value *widened(Builder *b, const Value *matrix, int64_t channels) {
  Type type = {DT_I32, INTS(shape_of(matrix).at[0], channels, shape_of(matrix).at[1], channels)};
  const Value *is_same = build_compare(b, COMPARE_EQ, build_iota(b, type, 1), build_iota(b, type, 3));
  const Value *spread = build_broadcast(b, matrix, INTS(0, 2), type.shape);
  return build_reshape(b, build_select(b, is_same, spread, build_splat(b, spread->type, 0)),
                       INTS(type.shape.at[0] * channels, type.shape.at[2] * channels));
}

/* With a few channels last, as in a camera's frame, the NPU would pad each pixel to 32. So they stay merged with the
 * axis before them. */
static const Value *multiply_along(Builder *b, const Value *x, int axis, const Value *matrix) {
  Dims shape = dims_from(shape_of(x));
  int64_t channels = last_size(x);
  int last = shape.count - 1;
  x = build_convert(b, x, DT_F32);
  bool merges = axis < last && channels > 1 && channels <= FEW_CHANNELS &&
                (axis < last - 1 || elements_of(matrix) * channels * channels <= LARGEST_WIDENED_MATRIX);
  if (merges) {
    Dims merged = dims_from(ints_range(VIEW(shape), 0, last));
    merged.at[last - 1] *= channels;
    x = build_reshape(b, x, VIEW(merged));
  }
  shape.at[axis] = last_size(matrix);
  if (merges && axis == last - 1) matrix = widened(b, matrix, channels);
  Dims order = dims_other_axes(rank_of(x), INTS(axis));
  dims_push(&order, axis);
  Dims back = dims_inverse(VIEW(order));
  const Value *y = build_dot(b, (DotOperand){x, NO_INTS, INTS(axis)}, (DotOperand){matrix, NO_INTS, INTS(0)},
                             PRECISION_DEFAULT, DT_F32);
  return build_reshape(b, build_transpose(b, y, VIEW(back)), VIEW(shape));
}

const Value *legalize_linear_map(Legalizer *z, const Node *node, Values operands) {
  return multiply_along(z->builder, operands.at[0], (int)node_int(node, ATTR_AXIS), operands.at[1]);
}

static bool is_an_input_resized(const Value *x) {
  while (x->node && (op_is_view(x->node->op) || x->node->op == OP_RESAMPLE)) x = operand(x->node, 0);
  return !x->node;
}

/* Whether the resized image is a result with its channels first, as a segmentation's from torch. */
static bool leaves_in_planes(const Region *region, const Node *resample) {
  FOR_EACH (y, region->results) {
    const Node *last = made_by(strip_reshapes(y), OP_RESAMPLE);
    if (!last || node_int(last, ATTR_AXIS) != rank_of(result(last, 0)) - 1) continue;
    if (last == resample || operand(last, 0) == result(resample, 0)) return true;
  }
  return false;
}

/* QNN's op costs a fraction of a product between convolutions, and a multiple on an image of few channels. */
const Value *legalize_resample(Legalizer *z, const Node *node, Values operands) {
  bool is_input = is_an_input_resized(operands.at[0]);
  bool is_in_planes = leaves_in_planes(z->region, node);
  if (is_for_htp(z->target) && node_int(node, ATTR_IS_LINEAR) &&
      choose_whether(z->scheduler, "resize", INTS(is_input, is_in_planes), /*guess=*/!is_input && !is_in_planes))
    return NULL;
  const Value *matrix = result(build_clone(z->builder, resample_matrix(node), NO_VALUES), 0);
  return multiply_along(z->builder, operands.at[0], (int)node_int(node, ATTR_AXIS), matrix);
}
