/* Convolutions and matrix products. */
#include <math.h>

#include "lower/fixed/conversion.h"
#include "passes/encoding.h"

WeightRules weight_rules(const Conversion *c, const QnnNode *node) {
  int rank = tensor_at(c, node->inputs.at[1]).shape.count;
  bool is_transposed = node_is(node, QOP_FULLY_CONNECTED) || node_param(node, "transpose_in1") != 0;
  return (WeightRules){.channel_axis = is_transposed ? rank - 2 : rank - 1};
}

static const float *least_weight_scales(Conversion *c, QnnTensorId bias, QuantParams input) {
  int64_t channels = ints_product(tensor_at(c, bias).shape);
  const float *values = constant_floats(c, c->l->weights, bias);
  float *scales = NEW_ARRAY(c->arena, float, channels);
  for (int64_t i = 0; values && i < channels; i++) scales[i] = fabsf(values[i]) / input.scale / LARGEST_BIAS_LEVEL;
  return scales;
}

QnnTensorId bias_as_fixed(Conversion *c, QnnTensorId bias, QuantParams input, QnnEncoding weights) {
  float *scales = NEW_ARRAY(c->arena, float, weights.count);
  for (int i = 0; i < weights.count; i++) scales[i] = input.scale * weights.scales[i];
  return constant_as_int32(c, bias, scales, weights.count);
}

static bool has_blocks(Conversion *c, const Value *by_channel) {
  Encoding encoding;
  return find_encoding(&c->l->prelude, by_channel, &encoding) && shape_of(encoding.scales).at[1] > 1;
}

/* A dense layer with 4-bit weights in blocks. They are half as much to read as the 8-bit weights that they multiply out
 * to, but the NPU must do that multiplying, so they pay where there are few rows. */
static QnnTensorId with_stepped_blocks(Conversion *c, const QnnNode *node, QuantParams input, QuantParams output) {
  if (!is_dense(c, node) || input.bits != 16 || !c->l->target->has_16_bit_weights) return NO_TENSOR;
  if (!has_encoding(tensor_at(c, node->inputs.at[1]).source)) return NO_TENSOR;
  const Value *by_channel = constant_by_channel(c, node->inputs.at[1], weight_rules(c, node).channel_axis);
  Ints shape = tensor_at(c, node->outputs.at[0]).shape;
  int64_t rows = ints_product(shape) / shape.at[shape.count - 1];
  if (!has_blocks(c, by_channel) || !choose_whether(&c->l->scheduler, "blocks", INTS(rows), true)) return NO_TENSOR;
  Arena *scratch = arena_child(c->l->weights);
  QnnTensorId inputs[] = {as_fixed(c, node->inputs.at[0], input), NO_TENSOR, NO_TENSOR};
  WeightLevels weights;
  if (read_weight_levels(c, scratch, by_channel, SCALES_FOR_BLOCKS, &weights)) inputs[1] = stepped_blocks(c, &weights);
  arena_clear(scratch);
  if (inputs[1] == NO_TENSOR) return NO_TENSOR;
  if (node->inputs.count > 2) {
    inputs[2] = bias_as_fixed(c, node->inputs.at[2], input, tensor_at(c, inputs[1]).encoding);
    if (inputs[2] == NO_TENSOR) return NO_TENSOR;
  }
  Ids all = {node->inputs.count, inputs};
  if (node_is(node, QOP_CONV)) return add_quantized(c, node, all, output);
  return add_as_convolution(c, all, quantized_tensor(c, shape, output));
}

/* With no rounding after it, a product of 8-bit inputs gets 16 bits that cover every sum that it could make. Their
 * steps are still small beside what rounding the inputs has done. */
static QnnTensorId with_constant_weights(Conversion *c, const QnnNode *node, QuantParams wanted) {
  QnnTensorId x = node->inputs.at[0];
  QnnTensorId bias = node->inputs.count > 2 ? node->inputs.at[2] : NO_TENSOR;
  QuantParams input = params_of(c, c->forms[x].fixed);
  if ((!wanted.bits && input.bits > 8) || (bias != NO_TENSOR && !is_static(c, bias))) return NO_TENSOR;
  input = widened_params(input, wanted.bits ? wanted.bits : 16);
  QnnTensorId y = wanted.bits ? with_stepped_blocks(c, node, input, widened_params(wanted, input.bits)) : NO_TENSOR;
  if (y != NO_TENSOR) return y;
  WeightRules rules = weight_rules(c, node);
  if (bias != NO_TENSOR) rules.least_scales = least_weight_scales(c, bias, input);
  QnnTensorId inputs[] = {as_fixed(c, x, input), weights_as_fixed(c, node->inputs.at[1], rules), NO_TENSOR};
  if (inputs[1] == NO_TENSOR) return NO_TENSOR;
  if (bias != NO_TENSOR) inputs[2] = bias_as_fixed(c, bias, input, tensor_at(c, inputs[1]).encoding);
  if (bias != NO_TENSOR && inputs[2] == NO_TENSOR) return NO_TENSOR;
  if (!wanted.bits) {
    Interval sums = product_interval(c, inputs[1], params_interval(input));
    Interval shifts = bias == NO_TENSOR ? (Interval){0} : constant_interval(c, bias);
    wanted = params_covering((Interval){sums.low + shifts.low, sums.high + shifts.high}, 16);
    c->forms[node->outputs.at[0]].guesses = MOST_GUESSES;
  }
  return add_quantized(c, node, (Ids){node->inputs.count, inputs}, widened_params(wanted, input.bits));
}

/* A second operand of 16 bits must be symmetric, and needs v73. */
static QnnTensorId of_two_activations(Conversion *c, const QnnNode *node, QuantParams wanted) {
  QnnTensorId x = node->inputs.at[0];
  QnnTensorId y = node->inputs.at[1];
  if (!wanted.bits || !is_fixed(c, y) || node->inputs.count > 2) return NO_TENSOR;
  QuantParams first = params_of(c, c->forms[x].fixed);
  QuantParams second = params_of(c, c->forms[y].fixed);
  int bits = MAX(wanted.bits, MAX(first.bits, second.bits));
  if (second.bits == 16)
    second = c->l->target->has_16_bit_weights ? symmetric_params(second) : params_covering(params_interval(second), 8);
  return add_quantized(c, node, IDS(as_fixed(c, x, widened_params(first, bits)), as_fixed(c, y, second)),
                       widened_params(wanted, bits));
}

QnnTensorId convert_product(Conversion *c, const QnnNode *node) {
  if (!is_fixed(c, node->inputs.at[0])) return convert_logits(c, node);
  QuantParams wanted = c->forms[node->outputs.at[0]].wanted;
  return is_static(c, node->inputs.at[1]) ? with_constant_weights(c, node, wanted)
                                          : of_two_activations(c, node, wanted);
}
