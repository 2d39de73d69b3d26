/* Scales and shifts of an image's channels that no product can take, such as a batch norm after a concatenation. As
 * integer arithmetic each step needs 16 bits, and costs more than a convolution. All of them together are one depthwise
 * convolution, which rounds only once. */
#include <string.h>

#include "lower/fixed/conversion.h"
#include "lower/legalize/legalize.h"

typedef struct {
  int64_t channels;
  double *scales, *shifts;
} ChannelAffine;

/* Whether `node` adds, subtracts or multiplies `x` by one constant, or by one for each channel. */
static bool is_step(const Conversion *c, const QnnNode *node, QnnTensorId x) {
  if (!node_is(node, QOP_ADD) && !node_is(node, QOP_SUBTRACT) && !node_is(node, QOP_MULTIPLY)) return false;
  Ints image = tensor_at(c, x).shape;
  Ints constant = tensor_at(c, node->inputs.at[1]).shape;
  return node->inputs.at[0] == x && is_static(c, node->inputs.at[1]) &&
         ints_product(constant) == constant.at[constant.count - 1] &&
         ints_equal(tensor_at(c, node->outputs.at[0]).shape, image);
}

static const QnnNode *next_step(const Conversion *c, const QnnNode *step) {
  QnnTensorId made = step->outputs.at[0];
  QnnNodes users = c->rewriter->links.users[made];
  return users.count == 1 && tensor_at(c, made).role != QNN_OUTPUT && is_step(c, users.at[0], made) ? users.at[0]
                                                                                                    : NULL;
}

static bool compose(Conversion *c, ChannelAffine *affine, const QnnNode *step) {
  const float *numbers = constant_floats(c, c->l->weights, step->inputs.at[1]);
  bool is_one_number = ints_product(tensor_at(c, step->inputs.at[1]).shape) == 1;
  for (int64_t i = 0; numbers && i < affine->channels; i++) {
    double number = numbers[is_one_number ? 0 : i];
    if (!isfinite(number)) return false;
    if (step->op == QOP_MULTIPLY) {
      affine->scales[i] *= number;
      affine->shifts[i] *= number;
    } else {
      affine->shifts[i] += step->op == QOP_ADD ? number : -number;
    }
  }
  return numbers != NULL;
}

static QnnTensorId add_depthwise(Conversion *c, QnnTensorId x, const ChannelAffine *affine, QuantParams output) {
  static const double LEAST_SCALE = 1e-12;
  int channels = (int)affine->channels;
  int64_t taps = output.bits == 16 && must_avoid(c->l->target, FAULT_SINGLE_TAP, IN_FIXED_POINT) ? 2 : 1;
  double input_scale = params_of(c, x).scale;
  float *weight_scales = NEW_ARRAY(c->arena, float, channels);
  float *bias_scales = NEW_ARRAY(c->arena, float, channels);
  Blob *levels = blob_in_arena(c->l->weights, (size_t)(taps * channels));
  Blob *bias = blob_in_arena(c->l->weights, (size_t)channels * sizeof(int32_t));
  memset(levels->data, 0, levels->size);
  for (int i = 0; i < channels; i++) {
    double least = fmax(fabs(affine->shifts[i]) / input_scale / LARGEST_BIAS_LEVEL, LEAST_SCALE);
    weight_scales[i] = (float)fmax(fabs(affine->scales[i]) / INT8_MAX, least);
    bias_scales[i] = (float)(input_scale * weight_scales[i]);
    ((int8_t *)levels->data)[i] = (int8_t)lrint(affine->scales[i] / weight_scales[i]);
    ((int32_t *)bias->data)[i] = (int32_t)lrint(affine->shifts[i] / bias_scales[i]);
  }
  QnnTensor kernel = {
      QNN_STATIC, QNN_SFIXED8, INTS(1, taps, 1, channels), levels, {channels, weight_scales, .axis = 3}};
  QnnTensor shifts = {QNN_STATIC, QNN_SFIXED32, INTS(channels), bias, {channels, bias_scales, .axis = 0}};
  Params params = PARAMS(list_param(c->e, "stride", INTS(1, 1)),
                         table_param(c->e, "pad_amount", QNN_UINT32, INTS(0, 0, 0, taps - 1), 2));
  return emit_making(c->e, QOP_DEPTHWISE_CONV, IDS(x, emit_tensor(c->e, kernel), emit_tensor(c->e, shifts)), params,
                     quantized_tensor(c, tensor_at(c, x).shape, output));
}

bool convert_channel_affine(Conversion *c, const QnnNode *first) {
  QnnTensorId x = first->inputs.at[0];
  Ints shape = tensor_at(c, x).shape;
  if (!is_step(c, first, x) || !is_fixed(c, x) || shape.count != NPU_RANK || !next_step(c, first)) return false;
  int64_t channels = shape.at[NPU_RANK - 1]; /* depthwise convolutions of few channels or pixels have faults too */
  if (channels <= FEW_CHANNELS || MIN(shape.at[1], shape.at[2]) <= 2 || is_crop(c->e, c->forms[x].fixed)) return false;
  ChannelAffine affine = {channels, NEW_ARRAY(c->arena, double, channels), NEW_ARRAY(c->arena, double, channels)};
  for (int64_t i = 0; i < channels; i++) affine.scales[i] = 1;
  const QnnNode *last = first;
  for (const QnnNode *step = first; step; step = next_step(c, step)) {
    if (!compose(c, &affine, step)) return false;
    last = step;
  }
  Form *made = &c->forms[last->outputs.at[0]];
  if (!made->wanted.bits) return false;
  QuantParams input = widened_params(params_of(c, c->forms[x].fixed), made->wanted.bits);
  made->fixed = add_depthwise(c, as_fixed(c, x, input), &affine, widened_params(made->wanted, input.bits));
  for (const QnnNode *step = first; step; step = next_step(c, step)) c->forms[step->outputs.at[0]].is_converted = true;
  return true;
}
