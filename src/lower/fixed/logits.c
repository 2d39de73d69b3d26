/* The last layer of a language model: a norm, then a wide dense layer whose result leaves the graph. The NPU multiplies
 * by integer weights faster than it expands them to floats, and that needs ranges for the input and the result. Here
 * the norm proves both, so nothing is calibrated and nothing can clip. */
#include <math.h>

#include "lower/fixed/conversion.h"

/* For the rounding inside the norm. */
static const double HEADROOM = 1.02;

/* Its result is scale * u + shift, where the length of u is at most the root of its size. */
typedef struct {
  int64_t size;
  const float *scale, *shift;
} NormBounds;

static bool match_norm(Conversion *c, QnnTensorId x, int64_t size, NormBounds *found) {
  const QnnNode *maker = c->forms[x].maker;
  if (op_is_named(maker, "Reshape")) return match_norm(c, maker->inputs.at[0], size, found);
  if (!op_is_named(maker, "LayerNorm") && !op_is_named(maker, "RmsNorm")) return false;
  if (ints_product(tensor_at(c, maker->inputs.at[1]).shape) != size) return false;
  *found = (NormBounds){size, constant_rows(c, c->l->weights, maker->inputs.at[1], 1, 1),
                        constant_rows(c, c->l->weights, maker->inputs.at[2], 1, 1)};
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
static Interval result_interval(NormBounds norm, const float *weights, const float *bias, int64_t channels) {
  Interval all = {0};
  for (int64_t channel = 0; channel < channels; channel++, weights += norm.size) {
    double middle = bias ? bias[channel] : 0;
    double squares = 0;
    for (int64_t i = 0; i < norm.size; i++) {
      double scaled = (double)weights[i] * norm.scale[i];
      middle += (double)weights[i] * norm.shift[i];
      squares += scaled * scaled;
    }
    all = widened_to(all, middle, sqrt(squares), norm);
  }
  return all;
}

static QnnTensorId add_reshape(Conversion *c, QnnTensorId x, Ints shape) {
  QnnTensor reshaped = coded_tensor(c, ints_copy(c->arena, shape), code_of(c, x));
  return add_like(c, &(QnnNode){"Reshape"}, IDS(x), add_tensor(c, reshaped));
}

static QnnTensorId add_parameter(Conversion *c, Ints shape, uint32_t number) {
  Blob *data = blob_in_arena(c->arena, (size_t)ints_product(shape) * sizeof number);
  for (int64_t i = 0; i < ints_product(shape); i++) ((uint32_t *)data->data)[i] = number;
  return add_tensor(c, (QnnTensor){QNN_STATIC, QNN_UINT32, ints_copy(c->arena, shape), data});
}

/* QAIRT 2.51 takes weights with stepped blocks only in a convolution. */
static QnnTensorId add_as_convolution(Conversion *c, Ids inputs, Ints shape, Code code) {
  QnnNode convolution = {"Conv2d"};
  PUSH(c->arena, convolution.params, (QnnParam){"stride", QNN_UINT32, 0, add_parameter(c, INTS(2), 1)});
  PUSH(c->arena, convolution.params, (QnnParam){"pad_amount", QNN_UINT32, 0, add_parameter(c, INTS(2, 2), 0)});
  QnnTensor image = coded_tensor(c, ints_copy(c->arena, INTS(1, 1, shape.at[0], shape.at[1])), code);
  return add_reshape(c, add_like(c, &convolution, inputs, add_tensor(c, image)), shape);
}

QnnTensorId convert_logits(Conversion *c, const QnnNode *node) {
  NormBounds norm;
  if (!is_wide_with_few_rows(c, node) || c->forms[node->outputs.at[0]].is_computed_with || !takes_16_bit_weights(c) ||
      !match_norm(c, node->inputs.at[0], tensor_at(c, node->inputs.at[1]).shape.at[1], &norm)) {
    return NO_TENSOR;
  }
  Ints shape = tensor_at(c, node->outputs.at[0]).shape;
  QnnTensorId bias = node->inputs.count > 2 ? node->inputs.at[2] : NO_TENSOR;
  Arena *scratch = arena_child(c->l->weights);
  const float *weights = constant_rows(c, scratch, node->inputs.at[1], 1, 1);
  QnnTensorId inputs[] = {NO_TENSOR, weights ? stepped_blocks(c, weights, shape.at[1], norm.size) : NO_TENSOR,
                          NO_TENSOR};
  Interval sums = {0};
  if (inputs[1] != NO_TENSOR)
    sums =
        result_interval(norm, weights, bias == NO_TENSOR ? NULL : constant_rows(c, scratch, bias, 1, 1), shape.at[1]);
  arena_clear(scratch);
  if (inputs[1] == NO_TENSOR || !(sums.high - sums.low < NPU_LARGEST)) return NO_TENSOR;
  Code input = code_covering(input_interval(norm), 16);
  if (bias != NO_TENSOR) inputs[2] = bias_as_fixed(c, bias, input, tensor_at(c, inputs[1]).encoding);
  if (bias != NO_TENSOR && inputs[2] == NO_TENSOR) return NO_TENSOR;
  inputs[0] = add_reshape(c, as_fixed(c, node->inputs.at[0], input), INTS(1, 1, shape.at[0], norm.size));
  return add_as_convolution(c, (Ids){node->inputs.count, inputs}, shape, code_covering(sums, 16));
}
