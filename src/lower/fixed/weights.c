/* Reads the integers and scales back out of float weights. By now the weights may have been transposed, sliced, padded,
 * and had a batch norm folded in, but each channel, or each block of one, still holds small multiples of one number. */
#include <math.h>

#include "base/half.h"
#include "lower/fixed/conversion.h"

enum { HIGHEST_OF_4_BITS = 7, BLOCK_STEP = 16, LARGEST_BLOCK = 512 };

/* How far from an integer float32 arithmetic may have left a weight's level. */
static const float LEVEL_SLACK = 2e-4F;

/* Runs of `length` weights, each with a scale of its own. */
typedef struct {
  const float *values;
  int highest; /* of the levels; the lowest is one further from zero */
  int64_t count, length;
  float *scales; /* the largest that will do; 0 for a run of zeros */
  int *peaks;    /* the largest magnitude among a run's levels */
  bool needs_eight_bits;
} Runs;

/* Rounds half away from zero, in a way that vectorizes. */
static int nearest(float x) {
  return (int)(x + copysignf(0.5F, x));
}

static bool are_multiples(const float *values, int64_t length, float inverse_scale) {
  for (int64_t i = 0; i < length; i++) {
    float level = values[i] * inverse_scale;
    if (fabsf(level - (float)nearest(level)) > LEVEL_SLACK) return false;
  }
  return true;
}

static bool reaches(const float *values, int64_t length, float peak) {
  bool found = false;
  for (int64_t i = 0; i < length; i++) found |= values[i] == peak;
  return found;
}

static bool fit_run(Runs *runs, int64_t index) {
  const float *values = runs->values + index * runs->length;
  float peak = floats_peak(values, (size_t)runs->length);
  runs->scales[index] = 0;
  runs->peaks[index] = 1;
  if (peak < 0x1p-100F) return true;
  if (!isfinite(peak)) return false;
  int reaches_up = reaches(values, runs->length, peak); /* two's complement has one level fewer above zero */
  for (int top = 1; top <= runs->highest + !reaches_up; top++) {
    if (!are_multiples(values, runs->length, (float)top / peak)) continue;
    runs->scales[index] = peak / (float)top;
    runs->peaks[index] = top;
    runs->needs_eight_bits |= top > HIGHEST_OF_4_BITS + !reaches_up;
    return true;
  }
  return false;
}

static bool fit_runs(Arena *arena, Runs *runs, int64_t total, int64_t length) {
  *runs = (Runs){runs->values, runs->highest, total / length, length};
  Runs first = *runs;
  first.scales = &(float){0};
  first.peaks = &(int){0};
  if (!fit_run(&first, 0)) return false; /* most wrong guesses end here, before anything is allocated */
  runs->scales = NEW_ARRAY(arena, float, runs->count);
  runs->peaks = NEW_ARRAY(arena, int, runs->count);
  for (int64_t i = 0; i < runs->count; i++) {
    if (!fit_run(runs, i)) return false;
  }
  return true;
}

/* Whole channels if they will do, and otherwise the largest blocks. */
static bool find_runs(Arena *arena, Runs *runs, int64_t channels, int64_t depth, bool takes_blocks) {
  if (fit_runs(arena, runs, channels * depth, depth)) return true;
  for (int64_t block = LARGEST_BLOCK; takes_blocks && block > 0; block -= BLOCK_STEP) {
    if (block < depth && depth % block == 0 && fit_runs(arena, runs, channels * depth, block)) return true;
  }
  return false;
}

/* The finest scale that still holds each run exactly, since the bias is rounded to a multiple of it. One that is too
 * fine for the bias to fit gives way, and then the weights are small beside the bias. */
static float *final_scales(Arena *arena, const Runs *runs, int top, const float *least_scales) {
  float *scales = NEW_ARRAY(arena, float, runs->count);
  float smallest = INFINITY;
  for (int64_t i = 0; i < runs->count; i++) {
    float least = least_scales ? least_scales[i] : 0;
    int parts = MAX(top / runs->peaks[i], 1);
    while (parts > 1 && runs->scales[i] / (float)parts < least) parts--;
    scales[i] = runs->scales[i] / (float)parts;
    if (scales[i] > 0) smallest = MIN(smallest, scales[i]);
  }
  for (int64_t i = 0; i < runs->count; i++) {
    if (scales[i] == 0) scales[i] = isfinite(smallest) ? smallest : 0x1p-12F;
    if (least_scales) scales[i] = MAX(scales[i], least_scales[i]);
  }
  return scales;
}

/* The runs lie channel by channel, and the tensor is [outer, channels, inner]. */
static void store_levels(const Runs *runs, const float *scales, int64_t outer, int64_t channels, int8_t *levels) {
  int64_t inner = runs->count * runs->length / outer / channels;
  const float *value = runs->values;
  int64_t left = runs->length;
  float inverse = 1 / *scales;
  for (int64_t channel = 0; channel < channels; channel++) {
    for (int64_t i = 0; i < outer; i++) {
      int8_t *row = levels + (i * channels + channel) * inner;
      for (int64_t j = 0; j < inner; j++, left--) {
        if (!left) {
          left = runs->length;
          inverse = 1 / *++scales;
        }
        row[j] = (int8_t)nearest(*value++ * inverse);
      }
    }
  }
}

QnnTensorId weights_as_fixed(Conversion *c, QnnTensorId id, WeightRules rules) {
  Ints shape = tensor_at(c, id).shape;
  int64_t outer = ints_product(ints_range(shape, 0, rules.channel_axis));
  int64_t channels = shape.at[rules.channel_axis];
  int64_t depth = ints_product(shape) / channels;
  Arena *scratch = arena_child(c->l->weights);
  Runs runs = {constant_rows(c, scratch, id, outer, channels), HIGHEST_OF_4_BITS};
  /* Blocks of 4 bits come first, since stepped ones would also pass for whole channels of 8. */
  bool is_found = runs.values && rules.takes_blocks && find_runs(scratch, &runs, channels, depth, true);
  runs.highest = INT8_MAX;
  QnnTensorId made = NO_TENSOR;
  if (is_found || (runs.values && find_runs(scratch, &runs, channels, depth, rules.takes_blocks))) {
    bool has_one_scale = runs.count == 1; /* QAIRT 2.51 loses the bias if that is given as the scale of a channel */
    bool is_narrow = rules.takes_four_bits && !runs.needs_eight_bits && !has_one_scale;
    const float *scales = final_scales(c->arena, &runs, is_narrow ? HIGHEST_OF_4_BITS : INT8_MAX, rules.least_scales);
    Blob *data = blob_in_arena(c->l->weights, (size_t)(channels * depth));
    store_levels(&runs, scales, outer, channels, data->data);
    QnnEncoding encoding = {(int)runs.count, scales, 0, has_one_scale ? -1 : rules.channel_axis,
                            runs.length < depth ? (int)runs.length : 0};
    made = add_tensor(c, (QnnTensor){QNN_STATIC, is_narrow ? QNN_SFIXED4 : QNN_SFIXED8, shape, data, encoding});
  }
  arena_clear(scratch);
  return made;
}

QnnTensorId stepped_blocks(Conversion *c, const float *weights, int64_t channels, int64_t depth) {
  Arena *scratch = arena_child(c->l->weights);
  Runs blocks = {weights, HIGHEST_OF_4_BITS};
  bool is_found = find_runs(scratch, &blocks, channels, depth, true) && blocks.length < depth;
  Runs units = {blocks.scales, QNN_LARGEST_STEP};
  QnnTensorId made = NO_TENSOR;
  if (is_found && fit_runs(scratch, &units, blocks.count, depth / blocks.length)) {
    const float *scales = final_scales(c->arena, &units, 1, NULL);
    uint8_t *steps = NEW_ARRAY(c->arena, uint8_t, blocks.count);
    for (int64_t i = 0; i < blocks.count; i++) {
      steps[i] = (uint8_t)MAX(nearest(blocks.scales[i] / scales[i / units.length]), 1);
      blocks.scales[i] = (float)steps[i] * scales[i / units.length];
    }
    Blob *data = blob_in_arena(c->l->weights, (size_t)(channels * depth));
    store_levels(&blocks, blocks.scales, depth, channels, data->data);
    QnnEncoding encoding = {(int)channels, scales, 0, 3, (int)blocks.length, (int)blocks.count, steps};
    made = add_tensor(
        c, (QnnTensor){QNN_STATIC, QNN_SFIXED4, ints_copy(c->arena, INTS(1, 1, depth, channels)), data, encoding});
  }
  arena_clear(scratch);
  return made;
}

Interval product_interval(const Conversion *c, QnnTensorId weights, Interval input) {
  QnnTensor tensor = tensor_at(c, weights);
  int64_t channels = tensor.encoding.count;
  int64_t inner = ints_product(ints_range(tensor.shape, tensor.encoding.axis + 1, tensor.shape.count));
  Interval *sums = NEW_ARRAY(c->arena, Interval, channels);
  const int8_t *levels = tensor.data->data;
  for (int64_t i = 0, count = ints_product(tensor.shape); i < count; i++) {
    Interval *sum = &sums[i / inner % channels];
    sum->low += levels[i] * (levels[i] > 0 ? input.low : input.high);
    sum->high += levels[i] * (levels[i] > 0 ? input.high : input.low);
  }
  Interval all = {0};
  for (int64_t i = 0; i < channels; i++) {
    all.low = fmin(all.low, sums[i].low * tensor.encoding.scales[i]);
    all.high = fmax(all.high, sums[i].high * tensor.encoding.scales[i]);
  }
  return all;
}
