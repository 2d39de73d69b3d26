/* Makes static tensors in fixed point of the weights of products. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "lower/fixed/conversion.h"
#include "passes/encoding.h"
#include "qnn/levels.h"

static int64_t block_count(const WeightLevels *weights) {
  return weights->channels * (weights->depth / weights->block);
}

static int largest_level(const WeightLevels *weights, int64_t block) {
  const int8_t *levels = weights->levels + block * weights->block;
  int largest = 0;
  for (int64_t i = 0; i < weights->block; i++) largest = MAX(largest, abs(levels[i]));
  return largest;
}

/* QNN takes no scale of 0. */
static void replace_zero_scales(float *scales, int64_t count) {
  float smallest = INFINITY;
  for (int64_t i = 0; i < count; i++) smallest = scales[i] > 0 ? MIN(smallest, scales[i]) : smallest;
  for (int64_t i = 0; i < count; i++) {
    if (scales[i] == 0) scales[i] = isfinite(smallest) ? smallest : 0x1p-12F;
  }
}

/* The finest scale that still holds each block exactly with levels up to `top`, since the bias is rounded to a multiple
 * of it. One that is too fine for the bias to fit gives way, and then the weights are small beside the bias. */
static float *finest_scales(Arena *arena, const WeightLevels *weights, int top, const float *least_scales) {
  int64_t count = block_count(weights);
  float *scales = NEW_ARRAY(arena, float, count);
  for (int64_t i = 0; i < count; i++) {
    int largest = largest_level(weights, i);
    if (!largest) continue;
    int parts = MAX(top / largest, 1);
    while (parts > 1 && least_scales && weights->scales[i] / (float)parts < least_scales[i]) parts--;
    scales[i] = weights->scales[i] / (float)parts;
  }
  replace_zero_scales(scales, count);
  for (int64_t i = 0; least_scales && i < count; i++) scales[i] = MAX(scales[i], least_scales[i]);
  return scales;
}

static void change_scales(WeightLevels *weights, const float *scales) {
  for (int64_t block = 0; block < block_count(weights); block++) {
    float factor = weights->scales[block] / scales[block];
    int8_t *levels = weights->levels + block * weights->block;
    for (int64_t i = 0; factor != 1 && i < weights->block; i++)
      levels[i] = (int8_t)nearest_level((float)levels[i] * factor);
  }
}

/* `tensor` is [outer, channels, inner], and gets the levels as its data. */
static QnnTensorId add_weights(Conversion *c, const WeightLevels *weights, int64_t outer, QnnTensor tensor) {
  Blob *data = blob_in_arena(c->l->weights, qnn_tensor_bytes(&tensor));
  Arena *scratch = arena_child(c->l->weights);
  int64_t count = weights->channels * weights->depth;
  bool packs = tensor.type == QNN_SFIXED4;
  int8_t *ordered = packs ? blob_in_arena(scratch, (size_t)count)->data : data->data;
  int64_t inner = weights->depth / outer;
  const int8_t *next = weights->levels;
  for (int64_t channel = 0; channel < weights->channels; channel++) {
    for (int64_t i = 0; i < outer; i++) {
      int8_t *row = ordered + (i * weights->channels + channel) * inner;
      for (int64_t j = 0; j < inner; j++) row[j] = *next++;
    }
  }
  if (packs) qnn_pack_int4(data->data, ordered, count);
  arena_clear(scratch);
  tensor.data = data;
  return emit_tensor(c->e, tensor);
}

/* Adds zeros to each channel, up to a whole number of 32-bit words. There is one scale for a channel. */
static void pad_to_words(Arena *arena, WeightLevels *weights, int bits) {
  int64_t per_word = 32 / bits;
  int64_t depth = (weights->depth + per_word - 1) / per_word * per_word;
  if (depth == weights->depth) return;
  int8_t *levels = NEW_ARRAY(arena, int8_t, weights->channels * depth);
  for (int64_t channel = 0; channel < weights->channels; channel++)
    memcpy(levels + channel * depth, weights->levels + channel * weights->depth, (size_t)weights->depth);
  weights->levels = levels;
  weights->depth = weights->block = depth;
}

/* For each channel, the unit of which the scales of its blocks are small multiples; NULL if there is none, or if the
 * levels have more than 4 bits. */
static float *units_of_steps(Arena *arena, const WeightLevels *weights) {
  int64_t blocks = weights->depth / weights->block; /* in a channel */
  if (!levels_fit_4_bits(weights)) return NULL;
  float *units = NEW_ARRAY(arena, float, weights->channels);
  for (int64_t channel = 0; channel < weights->channels; channel++) {
    units[channel] = common_unit(weights->scales + channel * blocks, blocks, QNN_LARGEST_STEP);
    if (units[channel] < 0) return NULL;
  }
  replace_zero_scales(units, weights->channels);
  return units;
}

/* A level of 4 bits times a step of up to 16 is a level of 8 bits, so stepped blocks can do with a scale a channel. */
static bool multiply_out_steps(Arena *arena, WeightLevels *weights) {
  float *units = units_of_steps(arena, weights);
  if (!units) return false;
  int64_t blocks = weights->depth / weights->block;
  for (int64_t block = 0; block < block_count(weights); block++) {
    int step = nearest_level(weights->scales[block] / units[block / blocks]);
    int8_t *levels = weights->levels + block * weights->block;
    for (int64_t i = 0; i < weights->block; i++) levels[i] = (int8_t)(levels[i] * step);
  }
  weights->block = weights->depth;
  weights->scales = units;
  return true;
}

static bool find_levels(Conversion *c, Arena *arena, QnnTensorId id, WeightRules rules, WeightLevels *weights) {
  bool is_encoded = has_encoding(tensor_at(c, id).source);
  if (!is_encoded && rules.has_float_activations) return false;
  const Value *by_channel = constant_by_channel(c, id, rules.channel_axis);
  if (!is_encoded) return search_weight_levels(c, arena, by_channel, weights);
  if (!read_weight_levels(c, arena, by_channel, rules.shifts ? SHIFTS_FOR_BLOCKS : SCALES_FOR_BLOCKS, weights))
    return false;
  return rules.has_float_activations || weights->block == weights->depth || multiply_out_steps(arena, weights);
}

static QnnTensorId add_shifts(Conversion *c, const WeightLevels *weights) {
  QnnTensor tensor = {QNN_STATIC, QNN_FLOAT16, INTS(weights->channels, weights->depth / weights->block)};
  Blob *data = blob_in_arena(c->l->weights, qnn_tensor_bytes(&tensor));
  for (int64_t i = 0; i < block_count(weights); i++) weights->shifts[i] *= (float)weights->block;
  halves_from_floats(data->data, weights->shifts, (size_t)block_count(weights));
  tensor.data = data;
  return emit_tensor(c->e, tensor);
}

QnnTensorId weights_as_fixed(Conversion *c, QnnTensorId id, WeightRules rules) {
  Arena *scratch = arena_child(c->l->weights);
  WeightLevels weights;
  QnnTensorId made = NO_TENSOR;
  if (find_levels(c, scratch, id, rules, &weights)) {
    if (rules.shifts) *rules.shifts = weights.shifts ? add_shifts(c, &weights) : NO_TENSOR;
    int64_t count = block_count(&weights);
    bool is_per_tensor = count == 1 && must_avoid(c->l->target, FAULT_SINGLE_CHANNEL_BIAS, IN_ANY);
    bool is_narrow = !is_per_tensor && levels_fit_4_bits(&weights);
    const float *scales =
        finest_scales(c->arena, &weights, is_narrow ? HIGHEST_OF_4_BITS : INT8_MAX, rules.least_scales);
    change_scales(&weights, scales);
    QnnEncoding encoding = {.count = (int)count,
                            .scales = scales,
                            .axis = is_per_tensor ? -1 : rules.channel_axis,
                            .block = weights.block < weights.depth ? (int)weights.block : 0};
    Dims shape = dims_from(tensor_at(c, id).shape);
    if (rules.needs_whole_words) {
      pad_to_words(scratch, &weights, is_narrow ? 4 : 8);
      shape.at[1] = weights.depth;
    }
    made =
        add_weights(c, &weights, ints_product(ints_range(VIEW(shape), 0, rules.channel_axis)),
                    (QnnTensor){QNN_STATIC, is_narrow ? QNN_SFIXED4 : QNN_SFIXED8, VIEW(shape), .encoding = encoding});
  }
  arena_clear(scratch);
  return made;
}

QnnTensorId stepped_blocks(Conversion *c, const WeightLevels *weights) {
  int64_t blocks = weights->depth / weights->block; /* in a channel */
  const float *units = blocks > 1 ? units_of_steps(c->arena, weights) : NULL;
  if (!units) return NO_TENSOR;
  int64_t count = block_count(weights);
  uint8_t *steps = NEW_ARRAY(c->arena, uint8_t, count);
  for (int64_t i = 0; i < count; i++) steps[i] = (uint8_t)MAX(nearest_level(weights->scales[i] / units[i / blocks]), 1);
  QnnEncoding encoding = {.count = (int)weights->channels,
                          .scales = units,
                          .axis = 3,
                          .block = (int)weights->block,
                          .step_count = (int)count,
                          .steps = steps};
  Ints shape = INTS(1, 1, weights->depth, weights->channels);
  return add_weights(c, weights, weights->depth, (QnnTensor){QNN_STATIC, QNN_SFIXED4, shape, .encoding = encoding});
}

QnnTensorId add_as_convolution(Conversion *c, Ids inputs, QnnTensor output) {
  Params window =
      PARAMS(list_param(c->e, "stride", INTS(1, 1)), table_param(c->e, "pad_amount", QNN_UINT32, INTS(0, 0, 0, 0), 2));
  Ints shape = output.shape;
  int64_t depth = tensor_at(c, inputs.at[1]).shape.at[2];
  QnnTensorId own[] = {emit_reshape(c->e, inputs.at[0], INTS(1, 1, shape.at[0], depth)), inputs.at[1],
                       inputs.count > 2 ? inputs.at[2] : NO_TENSOR};
  output.shape = INTS(1, 1, shape.at[0], shape.at[1]);
  return emit_reshape(c->e, emit_making(c->e, QOP_CONV, (Ids){inputs.count, own}, window, output), shape);
}

Interval product_interval(const Conversion *c, QnnTensorId weights, Interval input) {
  QnnTensor tensor = tensor_at(c, weights);
  int64_t channels = tensor.encoding.count;
  int64_t inner = ints_product(ints_range(tensor.shape, tensor.encoding.axis + 1, tensor.shape.count));
  Interval *sums = NEW_ARRAY(c->arena, Interval, channels);
  int64_t count = ints_product(tensor.shape);
  Arena *scratch = arena_child(c->l->weights);
  const int8_t *levels = tensor.data->data;
  if (tensor.type == QNN_SFIXED4) levels = qnn_unpack_int4(blob_in_arena(scratch, (size_t)count), levels);
  for (int64_t i = 0; i < count; i++) {
    Interval *sum = &sums[i / inner % channels];
    sum->low += levels[i] * (levels[i] > 0 ? input.low : input.high);
    sum->high += levels[i] * (levels[i] > 0 ? input.high : input.low);
  }
  arena_clear(scratch);
  Interval all = {0};
  for (int64_t i = 0; i < channels; i++) {
    all.low = fmin(all.low, sums[i].low * tensor.encoding.scales[i]);
    all.high = fmax(all.high, sums[i].high * tensor.encoding.scales[i]);
  }
  return all;
}
