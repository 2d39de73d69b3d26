#include "npu/misses.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "ir/numbers.h"
#include "npu/check.h"

enum {
  OCTAVES = 256,        /* of float32 */
  WIDE_GAP = 3,         /* empty octaves */
  SMALLEST_CLUSTER = 4, /* fewer elements below a gap are those that happen to lie near 0 */
  SMALLEST_SLICE = 16,
  MANY_IN_A_SLICE = 4, /* one element in so many */
};

/* As shares of the largest magnitude: the most that a tail error may be, and the error in a slice that is all 0. */
static const double LARGEST_TAIL_ERROR = 0.005, ERROR_OF_ZEROS = 0.001;

typedef struct {
  const float *got, *want;
  int64_t count;
  double peak;       /* of the finite elements of `want` */
  double negligible; /* an error up to this is none */
} Pair;

static int64_t float_count(Type type) {
  return type_elements(type) * (dtype_kind(type.dtype) == KIND_COMPLEX ? 2 : 1);
}

const float *elements_as_floats(Arena *arena, Type type, const Blob *blob) {
  DType dtype = dtype_real_part(type.dtype);
  if (dtype == DT_F32) return blob->data;
  int64_t count = float_count(type);
  float *floats = blob_in_arena(arena, (size_t)count * sizeof(float))->data;
  if (dtype == DT_F16) {
    floats_from_halves(floats, blob->data, (size_t)count);
  } else {
    for (int64_t i = 0; i < count; i++) floats[i] = (float)number_at(dtype, blob->data, i);
  }
  return floats;
}

/* 0 for a zero or a subnormal, and the last for what is not finite. */
static int octave_of(float x) {
  uint32_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return (int)(bits >> 23U & 0xFFU);
}

/* 0 where either side is not finite. */
static double error_at(const Pair *pair, int64_t i) {
  double error = fabs((double)pair->got[i] - pair->want[i]);
  return isfinite(error) ? error : 0;
}

static int64_t count_misplaced(const Pair *pair) {
  int64_t count = 0;
  for (int64_t i = 0; i < pair->count; i++) {
    float got = pair->got[i];
    float want = pair->want[i];
    bool agrees = isnan(want) ? isnan(got) : got == want || (isfinite(got) && isfinite(want));
    if (!agrees) count++;
  }
  return count;
}

/* For each octave, the largest magnitude of its cluster. */
static void find_clusters(const Pair *pair, double peaks[OCTAVES]) {
  int64_t counts[OCTAVES] = {0};
  for (int64_t i = 0; i < pair->count; i++) counts[octave_of(pair->want[i])]++;
  double peak = pair->peak;
  int gap = 0;
  peaks[0] = peaks[OCTAVES - 1] = peak;
  for (int octave = OCTAVES - 2; octave > 0; octave--) {
    int64_t members = 0;
    for (int below = octave; below > MAX(octave - WIDE_GAP, 0); below--) members += counts[below];
    if (counts[octave] && gap >= WIDE_GAP && members >= SMALLEST_CLUSTER) peak = MIN(peak, ldexp(1, octave - 126));
    gap = counts[octave] ? 0 : gap + 1;
    peaks[octave] = peak;
  }
}

static int64_t count_far(const Pair *pair) {
  double peaks[OCTAVES];
  find_clusters(pair, peaks);
  int64_t count = 0;
  for (int64_t i = 0; i < pair->count; i++) {
    if (error_at(pair, i) > MAX(WRONG_ERROR * peaks[octave_of(pair->want[i])], pair->negligible)) count++;
  }
  return count;
}

/* Reads the array as [outer, size, inner], and takes a slice for each index along the middle. */
static int64_t count_in_slices(Arena *arena, const Pair *pair, int64_t size, int64_t inner) {
  int64_t members = pair->count / size;
  if (members < SMALLEST_SLICE) return 0;
  double *limits = NEW_ARRAY(arena, double, size);
  int64_t *misses = NEW_ARRAY(arena, int64_t, size);
  for (int64_t i = 0; i < pair->count;) {
    for (int64_t slice = 0; slice < size; slice++) {
      for (int64_t end = i + inner; i < end; i++)
        limits[slice] += isfinite(pair->want[i]) ? (double)pair->want[i] * pair->want[i] : 0;
    }
  }
  for (int64_t slice = 0; slice < size; slice++) {
    double limit =
        limits[slice] > 0 ? WRONG_ERROR * sqrt(limits[slice] / (double)members) : ERROR_OF_ZEROS * pair->peak;
    limits[slice] = MAX(limit, pair->negligible);
  }
  for (int64_t i = 0; i < pair->count;) {
    for (int64_t slice = 0; slice < size; slice++) {
      for (int64_t end = i + inner; i < end; i++) misses[slice] += error_at(pair, i) > limits[slice] ? 1 : 0;
    }
  }
  int64_t count = 0;
  for (int64_t slice = 0; slice < size; slice++) {
    if (misses[slice] * MANY_IN_A_SLICE > members) count += misses[slice];
  }
  return count;
}

static int64_t count_unequal(Type type, const char *got, const char *want) {
  size_t size = dtype_size(type.dtype);
  int64_t count = 0;
  for (size_t offset = 0, end = type_bytes(type); offset < end; offset += size) {
    if (memcmp(got + offset, want + offset, size) != 0) count++;
  }
  return count;
}

static bool holds_floats(Type type) {
  DType real = dtype_real_part(type.dtype);
  return dtype_is_float(real) && is_number_type(real);
}

static Pair pair_of(Arena *arena, Type type, const Blob *got, const Blob *want) {
  Pair pair = {elements_as_floats(arena, type, got), elements_as_floats(arena, type, want), float_count(type)};
  for (int64_t i = 0; i < pair.count; i++) {
    if (isfinite(pair.want[i])) pair.peak = MAX(pair.peak, fabsf(pair.want[i]));
  }
  return pair;
}

Misses count_misses(Arena *arena, Type type, const Blob *got, const Blob *want, double tail_error) {
  if (memcmp(got->data, want->data, type_bytes(type)) == 0) return (Misses){0};
  if (!holds_floats(type)) return (Misses){.far = count_unequal(type, got->data, want->data)};
  Arena *scratch = arena_child(arena);
  Pair pair = pair_of(scratch, type, got, want);
  pair.negligible = MIN(tail_error, LARGEST_TAIL_ERROR * pair.peak);
  Misses misses = {count_misplaced(&pair), count_far(&pair)};
  int64_t inner = pair.count;
  FOR_EACH (size, type.shape) {
    inner /= size;
    if (size > 1) misses.in_slices += count_in_slices(scratch, &pair, size, inner);
  }
  arena_clear(scratch);
  return misses;
}

int64_t count_relative_misses(Arena *arena, Type type, const Blob *got, const Blob *want, double floor) {
  if (!holds_floats(type)) return 0;
  Arena *scratch = arena_child(arena);
  Pair pair = pair_of(scratch, type, got, want);
  double negligible = MAX(floor * pair.peak, FLT_MIN);
  int64_t count = 0;
  for (int64_t i = 0; i < pair.count; i++) {
    if (error_at(&pair, i) > MAX(WRONG_ERROR * fabsf(pair.want[i]), negligible)) count++;
  }
  arena_clear(scratch);
  return count;
}

int64_t count_tiny_misses(Arena *arena, Type type, const Blob *got, const Blob *want) {
  if (!holds_floats(type)) return 0;
  Pair pair = pair_of(arena, type, got, want);
  int64_t count = 0;
  for (int64_t i = 0; i < pair.count; i++) {
    float size = fabsf(pair.want[i]);
    if (size > 0 && size < NPU_SMALLEST_NORMAL && error_at(&pair, i) > WRONG_ERROR * size) count++;
  }
  return count;
}

int64_t count_lost_channels(Arena *arena, Type type, const Blob *got, const Blob *want) {
  if (!holds_floats(type) || type.shape.count < 2 || !type_elements(type)) return 0;
  Pair pair = pair_of(arena, type, got, want);
  int64_t channels = type.shape.at[type.shape.count - 1];
  int64_t members = pair.count / channels;
  int64_t count = 0;
  for (int64_t channel = 0; members >= SMALLEST_SLICE && channel < channels; channel++) {
    int64_t misses = 0;
    int64_t i = channel;
    for (; i < pair.count && fabsf(pair.want[i]) < NPU_SMALLEST_NORMAL; i += channels)
      misses += error_at(&pair, i) > WRONG_ERROR * fabsf(pair.want[i]) ? 1 : 0;
    if (i >= pair.count && misses * MANY_IN_A_SLICE > members) count++;
  }
  return count;
}

static double error_of_result(Arena *arena, Type type, const Blob *got, const Blob *want) {
  if (memcmp(got->data, want->data, type_bytes(type)) == 0) return 0;
  if (!holds_floats(type)) return (double)count_unequal(type, got->data, want->data) / (double)type_elements(type);
  Pair pair = pair_of(arena, type, got, want);
  if (count_misplaced(&pair)) return INFINITY;
  double largest = 0;
  for (int64_t i = 0; i < pair.count; i++) largest = MAX(largest, error_at(&pair, i));
  return largest > 0 ? largest / pair.peak : 0;
}

double error_of_results(Arena *arena, Values results, Blob *const *got, Blob *const *want) {
  double worst = 0;
  FOR_EACH (value, results)
    worst = fmax(worst, error_of_result(arena, value->type, got[value_index], want[value_index]));
  return worst;
}
