/* Converts arrays between float32 and float16, and finds their largest magnitudes. */
#include "base/half.h"

#include "base/cpu.h"
#include "base/macros.h"

#if CPU_MAY_HAVE_AVX2
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Elements are converted so many at a time, so that the search for their peak finds them in the first-level cache. */
enum { CHUNK = 2048 };

static Half half_from_float(float value) {
  uint32_t sign = (float_bits(value) >> 16U) & 0x8000U;
  uint32_t magnitude = float_bits(value) & 0x7FFFFFFFU;
  if (magnitude > 0x7F800000U) return (Half)(sign | 0x7E00U | ((magnitude >> 13U) & 0x3FFU));
  if (magnitude >= float_bits(65536.0F)) return (Half)(sign | 0x7C00U);
  if (magnitude < float_bits(0x1p-14F)) {
    /* The ulp of 0.5F is 2^-24, as is that of a denormal half, so adding 0.5F rounds to the nearest one. */
    return (Half)(sign | (float_bits(float_from_bits(magnitude) + 0.5F) - float_bits(0.5F)));
  }
  uint32_t rounded = magnitude + 0xFFFU + ((magnitude >> 13U) & 1U);
  return (Half)(sign | ((rounded >> 13U) - ((127U - 15U) << 10U)));
}

static float float_from_half(Half half) {
  uint32_t sign = (half & 0x8000U) << 16U;
  uint32_t magnitude = half & 0x7FFFU;
  if (magnitude < 0x400U) return float_from_bits(sign | float_bits((float)magnitude * 0x1p-24F));
  uint32_t rebias = magnitude >= 0x7C00U ? 255U - 31U : 127U - 15U;
  return float_from_bits(sign | ((magnitude << 13U) + (rebias << 23U)));
}

/* Each converts the leading whole vectors, and returns how many elements that was. */
#if CPU_MAY_HAVE_AVX2
TARGET_AVX2 static size_t narrow_f16c(Half *to, const float *from, size_t count) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128((__m128i *)(to + i), _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}

TARGET_AVX2 static size_t widen_f16c(float *to, const Half *from, size_t count) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8)
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i))));
  return i;
}
#endif

void halves_from_floats(Half *to, const float *from, size_t count) {
  size_t i = 0;
#if CPU_MAY_HAVE_AVX2
  if (cpu_has_avx2()) i = narrow_f16c(to, from, count);
#elif defined(__aarch64__)
  for (; i + 4 <= count; i += 4) vst1_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + i))));
#endif
  for (; i < count; i++) to[i] = half_from_float(from[i]);
}

void floats_from_halves(float *to, const Half *from, size_t count) {
  size_t i = 0;
#if CPU_MAY_HAVE_AVX2
  if (cpu_has_avx2()) i = widen_f16c(to, from, count);
#elif defined(__aarch64__)
  for (; i + 4 <= count; i += 4) vst1q_f32(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from + i))));
#endif
  for (; i < count; i++) to[i] = float_from_half(from[i]);
}

/* Without their signs, floats order as their bits do, with NaN on top. */
VECTORIZED(raise_float_peak, (int32_t * peak, const float *values, size_t count), (peak, values, count)) {
  int32_t most = *peak;
  for (size_t i = 0; i < count; i++) {
    int32_t magnitude = (int32_t)(float_bits(values[i]) & 0x7FFFFFFFU);
    most = MAX(most, magnitude);
  }
  *peak = most;
}

VECTORIZED(raise_half_peak, (int16_t * peak, const Half *values, size_t count), (peak, values, count)) {
  int16_t most = *peak;
  for (size_t i = 0; i < count; i++) {
    int16_t magnitude = (int16_t)(values[i] & 0x7FFFU);
    most = (int16_t)MAX(most, magnitude);
  }
  *peak = most;
}

VECTORIZED(trim_floats, (float *values, size_t count), (values, count)) {
  for (size_t i = 0; i < count; i++) values[i] = float_from_bits(float_bits(values[i]) & ~3U);
}

float floats_trim_peak(float *values, size_t count) {
  int32_t peak = 0;
  for (size_t i = 0; i < count; i += CHUNK) {
    trim_floats(values + i, MIN(count - i, CHUNK));
    raise_float_peak(&peak, values + i, MIN(count - i, CHUNK));
  }
  return float_from_bits((uint32_t)peak);
}

float floats_peak(const float *values, size_t count) {
  int32_t peak = 0;
  raise_float_peak(&peak, values, count);
  return float_from_bits((uint32_t)peak);
}

float halves_peak(const Half *values, size_t count) {
  int16_t peak = 0;
  raise_half_peak(&peak, values, count);
  return float_from_half((Half)peak);
}

float halves_from_floats_peak(Half *to, const float *from, size_t count) {
  int32_t peak = 0;
  for (size_t i = 0; i < count; i += CHUNK) {
    halves_from_floats(to + i, from + i, MIN(count - i, CHUNK));
    raise_float_peak(&peak, from + i, MIN(count - i, CHUNK));
  }
  return float_from_bits((uint32_t)peak);
}

float floats_from_halves_peak(float *to, const Half *from, size_t count) {
  int16_t peak = 0;
  for (size_t i = 0; i < count; i += CHUNK) {
    floats_from_halves(to + i, from + i, MIN(count - i, CHUNK));
    raise_half_peak(&peak, from + i, MIN(count - i, CHUNK));
  }
  return float_from_half((Half)peak);
}
