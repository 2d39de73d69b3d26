/* The last layer of a language model: a norm, then a wide dense layer whose result leaves the graph. The NPU multiplies
 * by integer weights faster than it expands them to floats, and that needs ranges for the input and the result. Here
 * the norm proves both, so nothing is calibrated and nothing can clip. */
#include <math.h>

#include "lower/fixed/conversion.h"
#include "passes/encoding.h"

/* For the rounding inside the norm. */
static const double HEADROOM = 1.02;

/* Its result is scale * u + shift, where the length of u is at most the root of its size. */
typedef struct {
  int64_t size;
  const float *scale, *shift;
} NormBounds;

static bool match_norm(Conversion *c, QnnTensorId x, int64_t size, NormBounds *found) {
  const QnnNode *maker = maker_of(c, x);
  if (node_is(maker, QOP_RESHAPE)) return match_norm(c, maker->inputs.at[0], size, found);
  if (!node_is(maker, QOP_LAYER_NORM) && !node_is(maker, QOP_RMS_NORM)) return false;
  if (ints_product(tensor_at(c, maker->inputs.at[1]).shape) != size) return false;
  *found = (NormBounds){size, constant_floats(c, c->l->weights, maker->inputs.at[1]),
                        constant_floats(c, c->l->weights, maker->inputs.at[2])};
  return found->scale && found->shift;
}

static Interval widened_to(Interval interval, double middle, double length, NormBounds norm) {
  double reach = HEADROOM * length * sqrt((double)norm.size);
  return (Interval){fmin(interval.low, middle - reach), fmax(interval.high, middle + reach)};
}

static Interval input_interval(NormBounds norm) {
  Interval all = {0};
  for (int64_t i = 0; i < norm.size; i++) all = widened_to(all, norm.shift[i], fabsf(norm.scale[i]), norm);
  return all;
}

/* By the inequality of Cauchy and Schwarz. `bias` may be NULL. */
static Interval result_interval(NormBounds norm, const WeightLevels *weights, const float *bias) {
  Interval all = {0};
  for (int64_t channel = 0; channel < weights->channels; channel++) {
    const int8_t *levels = weights->levels + channel * norm.size;
    const float *scales = weights->scales + channel * (norm.size / weights->block);
    double middle = bias ? bias[channel] : 0;
    double squares = 0;
    for (int64_t start = 0; start < norm.size; start += weights->block, scales++) {
      for (int64_t i = start; i < start + weights->block; i++) {
        double weight = (double)levels[i] * *scales;
        middle += weight * norm.shift[i];
        squares += weight * norm.scale[i] * weight * norm.scale[i];
      }
    }
    all = widened_to(all, middle, sqrt(squares), norm);
  }
  return all;
}

QnnTensorId convert_logits(Conversion *c, const QnnNode *node) {
  NormBounds norm;
  if (!is_for_htp(c->l->target) || c->l->widens_weights || !is_wide_with_few_rows(c, node) ||
      !has_encoding(tensor_at(c, node->inputs.at[1]).source) || c->forms[node->outputs.at[0]].is_computed_with ||
      !c->l->target->has_16_bit_weights ||
      !match_norm(c, node->inputs.at[0], tensor_at(c, node->inputs.at[1]).shape.at[1], &norm)) {
    return NO_TENSOR;
  }
  Ints shape = tensor_at(c, node->outputs.at[0]).shape;
  QnnTensorId bias = node->inputs.count > 2 ? node->inputs.at[2] : NO_TENSOR;
  Arena *scratch = arena_child(c->l->weights);
  QnnTensorId inputs[] = {NO_TENSOR, NO_TENSOR, NO_TENSOR};
  WeightLevels weights;
  if (read_weight_levels(c, scratch, constant_by_channel(c, node->inputs.at[1], 0), SCALES_FOR_BLOCKS, &weights))
    inputs[1] = stepped_blocks(c, &weights);
  Interval sums = {0};
  if (inputs[1] != NO_TENSOR)
    sums = result_interval(norm, &weights, bias == NO_TENSOR ? NULL : constant_floats(c, scratch, bias));
  arena_clear(scratch);
  if (inputs[1] == NO_TENSOR || !(sums.high - sums.low < NPU_LARGEST)) return NO_TENSOR;
  QuantParams input = params_covering(input_interval(norm), 16);
  if (bias != NO_TENSOR) inputs[2] = bias_as_fixed(c, bias, input, tensor_at(c, inputs[1]).encoding);
  if (bias != NO_TENSOR && inputs[2] == NO_TENSOR) return NO_TENSOR;
  inputs[0] = as_fixed(c, node->inputs.at[0], input);
  return add_as_convolution(c, (Ids){node->inputs.count, inputs},
                            quantized_tensor(c, shape, params_covering(sums, 16)));
}
