/* Brings quantized weights to the one form that QNN has: levels around zero, with a positive scale for each channel, or
 * for each block of one. */
#include <math.h>

#include "base/half.h"
#include "lower/fixed/conversion.h"
#include "passes/encoding.h"

/* The HTP takes blocks that are multiples of the first, up to the second. */
enum { BLOCK_STEP = 16, LARGEST_BLOCK = 512 };

/* ---- From an encoding */

/* A number for each run of `length` weights along the depth. All channels share them if `channel_stride` is 0. */
typedef struct {
  const float *numbers;
  int64_t channel_stride, length;
} Blocks;

static Blocks evaluate_blocks(Conversion *c, Arena *arena, const Value *blocks, const WeightLevels *weights) {
  Ints counts = shape_of(blocks);
  if (counts.at[0] > 1 && counts.at[0] < weights->channels) { /* groups of channels share them */
    Builder *b = &c->l->prelude;
    blocks = build_broadcast(b, blocks, INTS(0, 2), INTS(counts.at[0], weights->channels / counts.at[0], counts.at[1]));
  }
  const Blob *floats = evaluate_in(c->l, arena, blocks);
  return (Blocks){floats ? floats->data : NULL, counts.at[0] > 1 ? counts.at[1] : 0, weights->depth / counts.at[1]};
}

static float block_at(Blocks blocks, int64_t channel, int64_t position) {
  return blocks.numbers[channel * blocks.channel_stride + position / blocks.length];
}

/* The one magnitude that the scales of a run have, zeros aside; NaN if they have several. */
static float common_scale(Blocks scales, int64_t channel, int64_t start, int64_t length) {
  float common = 0;
  for (int64_t i = start / scales.length; i <= (start + length - 1) / scales.length; i++) {
    float scale = fabsf(scales.numbers[channel * scales.channel_stride + i]);
    if (!isfinite(scale) || (scale != 0 && common != 0 && scale != common)) return NAN;
    common = MAX(common, scale);
  }
  return common;
}

static bool take_scales(Arena *arena, Blocks scales, int64_t block, WeightLevels *weights) {
  for (int64_t start = 0; start < weights->depth; start += block) {
    if (isnan(common_scale(scales, 0, start, block)))
      return false; /* most wrong guesses end here, with nothing allocated */
  }
  weights->block = block;
  float *next = weights->scales = NEW_ARRAY(arena, float, weights->channels *(weights->depth / block));
  for (int64_t channel = 0; channel < weights->channels; channel++) {
    for (int64_t start = 0; start < weights->depth; start += block, next++) {
      *next = common_scale(scales, channel, start, block);
      if (isnan(*next)) return false;
    }
  }
  return true;
}

/* Pads and reshapes may have left a scale repeated, so this merges equal ones: into whole channels if that will do, and
 * otherwise into the largest blocks. */
static bool merge_scales(Arena *arena, Blocks scales, bool takes_blocks, WeightLevels *weights) {
  if (take_scales(arena, scales, weights->depth, weights)) return true;
  for (int64_t block = LARGEST_BLOCK; takes_blocks && block > 0; block -= BLOCK_STEP) {
    if (block < weights->depth && weights->depth % block == 0 && take_scales(arena, scales, block, weights))
      return true;
  }
  return false;
}

/* (levels - zero_point) * sign, if that fits int8. An int8 is read as its bits plus 128, by `flip`. */
static bool centre_levels(int8_t *centred, const uint8_t *levels, int64_t count, unsigned flip, int zero_point,
                          int sign) {
  int lowest = 0;
  int highest = 0;
  for (int64_t i = 0; i < count; i++) {
    int level = ((int)(levels[i] ^ flip) - zero_point) * sign;
    lowest = MIN(lowest, level);
    highest = MAX(highest, level);
    centred[i] = (int8_t)level;
  }
  return lowest >= INT8_MIN && highest <= INT8_MAX;
}

static bool take_levels(const uint8_t *levels, DType dtype, Blocks scales, Blocks zero_points, WeightLevels *weights) {
  unsigned flip = dtype == DT_I8 ? 0x80U : 0;
  for (int64_t channel = 0; channel < weights->channels; channel++) {
    for (int64_t start = 0, end = 0; start < weights->depth; start = end) {
      end = MIN((start / scales.length + 1) * scales.length, (start / zero_points.length + 1) * zero_points.length);
      float scale = block_at(scales, channel, start);
      float zero_point = block_at(zero_points, channel, start);
      if (scale == 0 && !isinf(zero_point)) zero_point = 0;
      if (!(fabsf(zero_point) <= UINT16_MAX) || zero_point != truncf(zero_point)) return false;
      int64_t first = channel * weights->depth + start;
      int sign = scale == 0 ? 0 : (int)copysignf(1, scale);
      if (!centre_levels(weights->levels + first, levels + first, end - start, flip, (int)zero_point + (int)flip, sign))
        return false;
    }
  }
  return true;
}

bool levels_fit_4_bits(const WeightLevels *weights) {
  bool fits = true;
  for (int64_t i = 0, count = weights->channels * weights->depth; i < count; i++)
    fits &= weights->levels[i] >= -HIGHEST_OF_4_BITS - 1 && weights->levels[i] <= HIGHEST_OF_4_BITS;
  return fits;
}

/* ---- With shifts. Less a zero point of 6, the levels 0 to 15 run from -6 to 9, which 4 bits cannot hold. They are
 * also the levels -8 to 7, plus a shift of 2. A negative scale, which mirrors the levels, needs a shift of 1. */

typedef struct {
  const uint8_t *levels;
  DType dtype;
  Blocks scales, zero_points;
} Stored;

/* One block's weights, in multiples of its scale's magnitude. */
static void read_block(const Stored *stored, const WeightLevels *weights, int64_t block, float *multiples) {
  int64_t channel = block * weights->block / weights->depth;
  int64_t first = block * weights->block % weights->depth;
  const uint8_t *levels = stored->levels + block * weights->block;
  int64_t run = ints_gcd(ints_gcd(stored->scales.length, stored->zero_points.length), weights->block);
  for (int64_t start = 0; start < weights->block; start += run) {
    float scale = block_at(stored->scales, channel, first + start);
    float zero_point = block_at(stored->zero_points, channel, first + start);
    bool is_zero = scale == 0 && !isinf(zero_point);
    for (int64_t i = start; i < start + run; i++) {
      float level = stored->dtype == DT_I8 ? (float)(int8_t)levels[i] : (float)levels[i];
      multiples[i] = is_zero ? 0 : (level - zero_point) * copysignf(1, scale);
    }
  }
}

/* The least shift that leaves whole levels from -`top` - 1 to `top`; NaN if there is none. */
static float shift_block(const float *multiples, int64_t count, int top, int8_t *levels) {
  static const float SLACK = 0.01F;
  float lowest = INFINITY;
  float highest = -INFINITY;
  for (int64_t i = 0; i < count; i++) {
    if (!(fabsf(multiples[i]) <= UINT16_MAX)) return NAN;
    lowest = MIN(lowest, multiples[i]);
    highest = MAX(highest, multiples[i]);
  }
  float fraction = lowest - rintf(lowest);
  float least = rintf(highest - fraction) - (float)top;
  float most = rintf(lowest) + (float)top + 1;
  if (least > most) return NAN;
  float shift = fraction + MIN(MAX(0, least), most);
  for (int64_t i = 0; i < count; i++) {
    levels[i] = (int8_t)nearest_level(multiples[i] - shift);
    if (fabsf(multiples[i] - shift - (float)levels[i]) > SLACK) return NAN;
  }
  return shift;
}

/* Leaves `weights` alone where it fails. */
static bool take_shifted_levels(Arena *arena, const Stored *stored, int top, WeightLevels *weights) {
  int64_t count = weights->channels * (weights->depth / weights->block);
  float *multiples = NEW_ARRAY(arena, float, weights->block);
  float *shifts = NEW_ARRAY(arena, float, count);
  int8_t *levels = blob_in_arena(arena, (size_t)(count * weights->block))->data;
  for (int64_t block = 0; block < count; block++) {
    read_block(stored, weights, block, multiples);
    shifts[block] =
        weights->scales[block] * shift_block(multiples, weights->block, top, levels + block * weights->block);
    if (!(fabsf(shifts[block]) * (float)weights->block < NPU_LARGEST)) return false;
  }
  weights->levels = levels;
  weights->shifts = shifts;
  return true;
}

bool read_weight_levels(Conversion *c, Arena *arena, const Value *by_channel, LevelForm form, WeightLevels *weights) {
  bool takes_blocks = form >= SCALES_FOR_BLOCKS;
  Encoding encoding;
  if (!find_encoding(&c->l->prelude, by_channel, &encoding)) return false;
  *weights = (WeightLevels){shape_of(by_channel).at[0], shape_of(by_channel).at[1]};
  Blocks scales = evaluate_blocks(c, arena, encoding.scales, weights);
  Blocks zero_points = evaluate_blocks(c, arena, encoding.zero_points, weights);
  if (!scales.numbers || !zero_points.numbers || !merge_scales(arena, scales, takes_blocks, weights)) return false;
  const Blob *levels = evaluate_in(c->l, arena, encoding.levels);
  weights->levels = blob_in_arena(arena, (size_t)elements_of(by_channel))->data;
  if (!levels) return false;
  Stored stored = {levels->data, dtype_of(encoding.levels), scales, zero_points};
  bool is_taken = take_levels(stored.levels, stored.dtype, scales, zero_points, weights);
  if (form != SHIFTS_FOR_BLOCKS || (is_taken && levels_fit_4_bits(weights))) return is_taken;
  return take_shifted_levels(arena, &stored, HIGHEST_OF_4_BITS, weights) || is_taken ||
         take_shifted_levels(arena, &stored, INT8_MAX, weights);
}

/* ---- From floats */

/* How far from an integer float32 arithmetic may have left a level. */
static const float LEVEL_SLACK = 2e-4F;

static bool are_multiples(const float *values, int64_t count, float inverse_unit) {
  for (int64_t i = 0; i < count; i++) {
    float level = values[i] * inverse_unit;
    if (fabsf(level - (float)nearest_level(level)) > LEVEL_SLACK) return false;
  }
  return true;
}

static bool reaches(const float *values, int64_t count, float peak) {
  bool found = false;
  for (int64_t i = 0; i < count; i++) found |= values[i] == peak;
  return found;
}

float common_unit(const float *values, int64_t count, int highest) {
  float peak = floats_peak(values, (size_t)count);
  if (peak < 0x1p-100F) return 0;
  if (!reaches(values, count, peak))
    highest++; /* the peak is negative, and two's complement has one more level there */
  for (int top = 1; top <= highest && isfinite(peak); top++) {
    if (are_multiples(values, count, (float)top / peak)) return peak / (float)top;
  }
  return -1;
}

bool search_weight_levels(Conversion *c, Arena *arena, const Value *by_channel, WeightLevels *weights) {
  int64_t channels = shape_of(by_channel).at[0];
  int64_t depth = shape_of(by_channel).at[1];
  const float *values = floats_of(c, arena, by_channel);
  if (!values) return false;
  *weights =
      (WeightLevels){channels, depth, .block = depth, .levels = blob_in_arena(arena, (size_t)(channels * depth))->data,
                     .scales = NEW_ARRAY(arena, float, channels)};
  for (int64_t channel = 0; channel < channels; channel++) {
    float scale = weights->scales[channel] = common_unit(values + channel * depth, depth, INT8_MAX);
    if (scale < 0) return false;
    float inverse = scale > 0 ? 1 / scale : 0;
    for (int64_t i = channel * depth; i < (channel + 1) * depth; i++)
      weights->levels[i] = (int8_t)nearest_level(values[i] * inverse);
  }
  return true;
}
