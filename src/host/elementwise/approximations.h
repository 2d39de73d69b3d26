/* Transcendental functions with no branches or calls, so that loops over them vectorize. They are the approximations
 * that XLA:CPU uses, most of them from Cephes and Eigen, so that its last bits are ours. Denormals count as zero. */
#pragma once

#include <float.h>
#include <math.h>

#include "base/cpu.h"
#include "base/macros.h"

/* The highest power's coefficient comes first. */
ALWAYS_INLINE float horner(float x, const float *coefficients, int count) {
  float sum = coefficients[0];
  UNROLLED for (int i = 1; i < count; i++) sum = fmaf(sum, x, coefficients[i]);
  return sum;
}
#define POLYNOMIAL(x, coefficients) horner(x, coefficients, COUNT_OF(coefficients))

/* NaN passes through. */
ALWAYS_INLINE float clamped(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

/* ln 2, split so that the first part times an exponent is exact. */
static const float LN2_HIGH = 0.693359375F;
static const float LN2_LOW = -2.12194440e-4F;

/* e^x = 2^n e^r, where |r| <= ln(2) / 2. */
ALWAYS_INLINE float exp_f32(float x) {
  static const float P[] = {1.9875691500e-4F, 1.3981999507e-3F, 8.3334519073e-3F,
                            4.1665795894e-2F, 1.6666665459e-1F, 5.0000001201e-1F};
  x = clamped(x, -87.8F, 88.8F);
  float n = floorf(fmaf(x, 1.44269504088896341F, 0.5F));
  n = n < 127 ? n : 127;
  float r = fmaf(n, -LN2_LOW, fmaf(n, -LN2_HIGH, x));
  return (1 + fmaf(POLYNOMIAL(r, P), r * r, r)) * float_from_bits((uint32_t)((int32_t)n + 127) << 23U);
}

/* x = 2^exponent (1 + excess), where 1 + excess is within a factor of sqrt 2 of 1. */
typedef struct {
  float exponent, excess;
} Split;

ALWAYS_INLINE Split split(float x, float top) {
  float fraction = float_from_bits((float_bits(x) & 0x7FFFFFU) | float_bits(1));
  float exponent = (float)((int32_t)(float_bits(x) >> 23U) - 127);
  return (Split){fraction > top ? exponent + 1 : exponent, (fraction > top ? fraction * 0.5F : fraction) - 1};
}

/* `y` is the logarithm of `x`, provided that `x` is positive and finite. */
ALWAYS_INLINE float with_log_edges(float x, float y) {
  y = x == INFINITY ? x : y;
  y = x == 0 ? -INFINITY : y;
  return x >= 0 ? y : NAN;
}

ALWAYS_INLINE float log_of_split(Split x) {
  float m = x.excess;
  float square = m * m;
  float odd = fmaf(square, 0x1.1fba6ep-10F, -0x1.235b04p-2F);
  float numerator = fmaf(m, odd, fmaf(square, -0x1.1c7faap-7F, -0x1.800002p-2F));
  float denominator = fmaf(m, 0x1.11ad7cp+0F, fmaf(square, 0x1.6b97b6p-2F, 0.75F));
  return fmaf(x.exponent, (float)M_LN2, fmaf(square, numerator / denominator, m));
}

ALWAYS_INLINE float log_f32(float x) {
  return with_log_edges(x, log_of_split(split(x, (float)M_SQRT2)));
}

/* Near zero, the excess comes from `x` itself, since 1 + x has lost its low bits. */
ALWAYS_INLINE float log1p_f32(float x) {
  Split sum = split(1 + x, (float)M_SQRT2);
  sum.excess = sum.exponent == -1 ? fmaf(x, 2, 1) : sum.excess;
  sum.excess = sum.exponent == 1 ? fmaf(x, 0.5F, -0.5F) : sum.excess;
  sum.excess = sum.exponent == 0 ? x : sum.excess;
  return copysignf(with_log_edges(1 + x, log_of_split(sum)), x);
}

/* The next two are those of JAX before 0.12. */
ALWAYS_INLINE float older_log(float x) {
  static const float HIGH[] = {7.0376836292e-2F, -1.1514610310e-1F, 1.1676998740e-1F};
  static const float MIDDLE[] = {-1.2420140846e-1F, 1.4249322787e-1F, -1.6668057665e-1F};
  static const float LOW[] = {2.0000714765e-1F, -2.4999993993e-1F, 3.3333331174e-1F};
  Split parts = split(x, (float)M_SQRT2 - FLT_EPSILON);
  float e = parts.exponent;
  float m = parts.excess;
  float square = m * m;
  float cube = square * m;
  float series = fmaf(fmaf(POLYNOMIAL(m, HIGH), cube, POLYNOMIAL(m, MIDDLE)), cube, POLYNOMIAL(m, LOW));
  return with_log_edges(x, fmaf(LN2_HIGH, e, fmaf(-0.5F, square, m) + fmaf(series, cube, LN2_LOW * e)));
}

ALWAYS_INLINE float older_log1p(float x) {
  static const float P[] = {4.5270000862445199635215e-5F, 4.9854102823193375972212e-1F, 6.5787325942061044846969F,
                            2.9911919328553073277375e1F,  6.0949667980987787057556e1F,  5.7112963590585538103336e1F,
                            2.0039553499201281259648e1F};
  static const float Q[] = {1.0F,
                            1.5062909083469192043167e1F,
                            8.3047565967967209469434e1F,
                            2.2176239823732856465394e2F,
                            3.0909872225312059774938e2F,
                            2.1642788614495947685003e2F,
                            6.0118660497603843919306e1F};
  float square = x * x;
  float near_zero = x + fmaf(-0.5F, square, (x * square) * (POLYNOMIAL(x, P) / POLYNOMIAL(x, Q)));
  float elsewhere = older_log(x + 1);
  return fabsf(x) < 0.41421356237309504880F ? near_zero : elsewhere;
}

ALWAYS_INLINE float tanh_f32(float x) {
  static const float P[] = {-2.76076847742355e-16F, 2.00018790482477e-13F, -8.60467152213735e-11F,
                            5.12229709037114e-08F,  1.48572235717979e-05F, 6.37261928875436e-04F,
                            4.89352455891786e-03F};
  static const float Q[] = {1.19825839466702e-06F, 1.18534705686654e-04F, 2.26843463243900e-03F, 4.89352518554385e-03F};
  static const float SATURATED = 7.99881172180175781F;
  float t = clamped(x, -SATURATED, SATURATED);
  float y = t * POLYNOMIAL(t * t, P) / POLYNOMIAL(t * t, Q);
  return fabsf(x) < 0.0004F ? x : y;
}

ALWAYS_INLINE float expm1_f32(float x) {
  float power = exp_f32(x);
  /* e^x - 1 = tanh(x / 2) (e^x + 1), except for the smallest x, whose half would be denormal and count as zero. */
  float near_zero = fabsf(x) < 0x1p-100F ? x : tanh_f32(x * 0.5F) * (power + 1);
  return fabsf(x) > 0.5F ? power - 1 : near_zero;
}

ALWAYS_INLINE float erf_f32(float x) {
  static const float P[] = {0.00022905065861350646F, 0.0034082910107109506F, 0.050955695062380861F,
                            0.18520832239976145F, 1.128379143519084F};
  static const float Q[] = {-1.1791602954361697e-7F,
                            0.000023547966471313185F,
                            0.0010179625278914885F,
                            0.014070470171167667F,
                            0.11098505178285362F,
                            0.49746925110067538F,
                            1.0F};
  float y = x * POLYNOMIAL(x * x, P) / POLYNOMIAL(x * x, Q);
  return fabsf(x) >= 3.832506856900711F ? copysignf(1, x) : y;
}

/* Up to here, reducing an angle in double precision loses nothing that a float keeps. */
static const float LARGEST_ANGLE = 1e8F;

/* sin(x + pi * phase), where phase is 0 or 1/2: the Taylor series of what is left after taking whole half turns. */
ALWAYS_INLINE float sine(float x, double phase) {
  static const double PI_LOW = 1.2246467991473532e-16; /* pi - M_PI */
  static const double INVERSE_FACTORIALS[] = {-1 / 1307674368000.0, 1 / 6227020800.0, -1 / 39916800.0, 1 / 362880.0,
                                              -1 / 5040.0,          1 / 120.0,        -1 / 6.0,        1};
  double half_turns = nearbyint(fma(x, M_1_PI, phase));
  double r = fma(phase - half_turns, PI_LOW, fma(phase - half_turns, M_PI, x));
  double sum = INVERSE_FACTORIALS[0];
  UNROLLED for (int i = 1; i < COUNT_OF(INVERSE_FACTORIALS); i++) sum = fma(sum, r * r, INVERSE_FACTORIALS[i]);
  return float_from_bits(float_bits((float)(sum * r)) ^ (uint32_t)(int32_t)half_turns << 31U);
}

ALWAYS_INLINE float sin_f32(float x) {
  float y = sine(x, 0);
  return x == 0 ? x : y;
}

ALWAYS_INLINE float cos_f32(float x) {
  return sine(x, 0.5);
}

/* IEEE 754-2019's maximum and minimum: NaN wins, and -0 is below +0. */
#define DEFINE_EXTREMES(t, T, to_bits, from_bits)                           \
  ALWAYS_INLINE T maximum_##t(T x, T y) {                                   \
    T larger = from_bits(to_bits(x > y ? x : y) & to_bits(y > x ? y : x));  \
    return isunordered(x, y) ? x + y : larger;                              \
  }                                                                         \
  ALWAYS_INLINE T minimum_##t(T x, T y) {                                   \
    T smaller = from_bits(to_bits(x < y ? x : y) | to_bits(y < x ? y : x)); \
    return isunordered(x, y) ? x + y : smaller;                             \
  }
DEFINE_EXTREMES(f32, float, float_bits, float_from_bits)
DEFINE_EXTREMES(f64, double, double_bits, double_from_bits)
