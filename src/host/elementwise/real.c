/* float32 and float64. */
#include <float.h>

#include "host/elementwise/approximations.h"
#include "host/elementwise/lanes.h"
#include "host/host.h"

/* Rounds the bits of a float with `mantissa` and `exponent` bits to the fewer that `detail` asks for. */
static uint64_t reduce_precision(uint64_t bits, int exponent, int mantissa, int64_t detail) {
  int kept_exponent = (int)(detail / 256);
  int dropped = mantissa - (int)(detail % 256);
  uint64_t sign = bits & (UINT64_C(1) << (exponent + mantissa));
  uint64_t magnitude = bits ^ sign;
  uint64_t infinity = ((UINT64_C(1) << exponent) - 1) << mantissa;
  if (magnitude > infinity) return dropped < mantissa ? bits : sign | infinity;
  if (dropped > 0) {
    magnitude += (UINT64_C(1) << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1U);
    magnitude = magnitude >> dropped << dropped;
  }
  if (kept_exponent < exponent) {
    int64_t power = (int64_t)(magnitude >> mantissa) - ((INT64_C(1) << (exponent - 1)) - 1);
    int64_t highest = (INT64_C(1) << MAX(kept_exponent - 1, 0)) - 1;
    if (power > highest) magnitude = infinity;
    if (power <= -highest) magnitude = 0;
  }
  return sign | magnitude;
}

/* Only a row with a huge angle needs libm. */
#define DEFINE_PERIODIC(name)                                                                                 \
  UNARY(SCALAR, name##_lanes_f64, double, double, name(x))                                                    \
  LANE_VECTOR(name##_lanes_f32) {                                                                             \
    (void)b, (void)c, (void)detail;                                                                           \
    const float *x = a;                                                                                       \
    float *y = out;                                                                                           \
    int is_huge = 0;                                                                                          \
    for (int64_t i = 0; i < n; i++) is_huge |= !(fabsf(x[i]) <= LARGEST_ANGLE);                               \
    if (is_huge) {                                                                                            \
      for (int64_t i = 0; i < n; i++) y[i] = fabsf(x[i]) <= LARGEST_ANGLE ? name##_f32(x[i]) : name##f(x[i]); \
      return;                                                                                                 \
    }                                                                                                         \
    SIMD for (int64_t i = 0; i < n; i++) y[i] = name##_f32(x[i]);                                             \
  }
DEFINE_PERIODIC(sin)
DEFINE_PERIODIC(cos)

#define exp_f64 exp
#define expm1_f64 expm1
#define log_f64 log
#define log1p_f64 log1p
#define tanh_f64 tanh
#define erf_f64 erf

/* `f` is the suffix of the type's functions in libm, and `fast` says whether approximations.h has the type. */
#define DEFINE_REAL(t, T, f, fast, Bits, Key, EXPONENT, MANTISSA)                                  \
  UNARY(VECTOR, abs_##t, T, T, fabs##f(x))                                                         \
  UNARY(VECTOR, negate_##t, T, T, -x)                                                              \
  UNARY(VECTOR, sign_##t, T, T, isunordered(x, x) ? x : copysign##f(x == 0 ? (T)0 : (T)1, x))      \
  UNARY(VECTOR, ceil_##t, T, T, ceil##f(x))                                                        \
  UNARY(VECTOR, floor_##t, T, T, floor##f(x))                                                      \
  UNARY(VECTOR, round_even_##t, T, T, nearbyint##f(x))                                             \
  UNARY(VECTOR, round_away_##t, T, T, trunc##f(x + copysign##f(nextafter##f(0.5F, 0), x)))         \
  UNARY(VECTOR, is_finite_##t, uint8_t, T, fabs##f(x) < (T)INFINITY)                               \
  UNARY(VECTOR, sqrt_##t, T, T, sqrt##f(x))                                                        \
  UNARY(VECTOR, rsqrt_##t, T, T, 1 / sqrt##f(x))                                                   \
  UNARY(fast, exp_lanes_##t, T, T, exp_##t(x))                                                     \
  UNARY(fast, expm1_lanes_##t, T, T, expm1_##t(x))                                                 \
  UNARY(fast, log_lanes_##t, T, T, log_##t(x))                                                     \
  UNARY(fast, log1p_lanes_##t, T, T, log1p_##t(x))                                                 \
  UNARY(fast, tanh_lanes_##t, T, T, tanh_##t(x))                                                   \
  UNARY(fast, erf_lanes_##t, T, T, erf_##t(x))                                                     \
  UNARY(fast, logistic_##t, T, T, 1 / (1 + exp_##t(-x)))                                           \
  UNARY(SCALAR, exp2_##t, T, T, exp2##f(x))                                                        \
  UNARY(SCALAR, log2_##t, T, T, log2##f(x))                                                        \
  UNARY(SCALAR, cbrt_##t, T, T, cbrt##f(x))                                                        \
  UNARY(SCALAR, tan_##t, T, T, tan##f(x))                                                          \
  UNARY(SCALAR, real_##t, T, T, x)                                                                 \
  UNARY(SCALAR, imag_##t, T, T, (void)x, 0)                                                        \
  UNARY(SCALAR, reduce_precision_##t, Bits, Bits, reduce_precision(x, EXPONENT, MANTISSA, detail)) \
  UNARY(VECTOR, order_key_##t, Key, Key, x < 0 ? x ^ (Key)((Bits)-1 / 2) : x)                      \
  BINARY(VECTOR, add_##t, T, T, x + y)                                                             \
  BINARY(VECTOR, subtract_##t, T, T, x - y)                                                        \
  BINARY(VECTOR, multiply_##t, T, T, (x * y))                                                      \
  BINARY(VECTOR, divide_##t, T, T, x / y)                                                          \
  BINARY(VECTOR, max_##t, T, T, maximum_##t(x, y))                                                 \
  BINARY(VECTOR, min_##t, T, T, minimum_##t(x, y))                                                 \
  BINARY(SCALAR, atan2_##t, T, T, atan2##f(x, y))                                                  \
  BINARY(SCALAR, power_##t, T, T, pow##f(x, y))                                                    \
  BINARY(SCALAR, remainder_##t, T, T, fmod##f(x, y))                                               \
  BINARY(SCALAR, complex_##t, T _Complex, T, __builtin_complex(x, y))                              \
  BINARY(VECTOR, equal_##t, uint8_t, T, x == y)                                                    \
  BINARY(VECTOR, unequal_##t, uint8_t, T, x != y)                                                  \
  BINARY(VECTOR, less_##t, uint8_t, T, x < y)                                                      \
  BINARY(VECTOR, less_or_equal_##t, uint8_t, T, x <= y)                                            \
  TERNARY(VECTOR, fma_##t, T, T, fma##f(x, y, z))                                                  \
  TERNARY(VECTOR, product_minus_##t, T, T, fma##f(x, y, -z))                                       \
  TERNARY(VECTOR, minus_product_##t, T, T, fma##f(-x, y, z))                                       \
  static const LaneTable TABLE_##t = {{[OP_ABS] = abs_##t,                                         \
                                       [OP_NEGATE] = negate_##t,                                   \
                                       [OP_SIGN] = sign_##t,                                       \
                                       [OP_CEIL] = ceil_##t,                                       \
                                       [OP_FLOOR] = floor_##t,                                     \
                                       [OP_ROUND_EVEN] = round_even_##t,                           \
                                       [OP_ROUND_AWAY] = round_away_##t,                           \
                                       [OP_IS_FINITE] = is_finite_##t,                             \
                                       [OP_SQRT] = sqrt_##t,                                       \
                                       [OP_RSQRT] = rsqrt_##t,                                     \
                                       [OP_EXP] = exp_lanes_##t,                                   \
                                       [OP_EXPM1] = expm1_lanes_##t,                               \
                                       [OP_LOG] = log_lanes_##t,                                   \
                                       [OP_LOG1P] = log1p_lanes_##t,                               \
                                       [OP_TANH] = tanh_lanes_##t,                                 \
                                       [OP_ERF] = erf_lanes_##t,                                   \
                                       [OP_LOGISTIC] = logistic_##t,                               \
                                       [OP_EXP2] = exp2_##t,                                       \
                                       [OP_LOG2] = log2_##t,                                       \
                                       [OP_CBRT] = cbrt_##t,                                       \
                                       [OP_SIN] = sin_lanes_##t,                                   \
                                       [OP_COS] = cos_lanes_##t,                                   \
                                       [OP_TAN] = tan_##t,                                         \
                                       [OP_REAL] = real_##t,                                       \
                                       [OP_IMAG] = imag_##t,                                       \
                                       [OP_REDUCE_PRECISION] = reduce_precision_##t,               \
                                       [OP_ADD] = add_##t,                                         \
                                       [OP_SUBTRACT] = subtract_##t,                               \
                                       [OP_MULTIPLY] = multiply_##t,                               \
                                       [OP_DIVIDE] = divide_##t,                                   \
                                       [OP_MAX] = max_##t,                                         \
                                       [OP_MIN] = min_##t,                                         \
                                       [OP_ATAN2] = atan2_##t,                                     \
                                       [OP_POWER] = power_##t,                                     \
                                       [OP_REMAINDER] = remainder_##t,                             \
                                       [OP_COMPLEX] = complex_##t,                                 \
                                       [OP_FMA] = fma_##t},                                        \
                                      equal_##t,                                                   \
                                      unequal_##t,                                                 \
                                      less_##t,                                                    \
                                      less_or_equal_##t,                                           \
                                      order_key_##t,                                               \
                                      product_minus_##t,                                           \
                                      minus_product_##t};

DEFINE_REAL(f32, float, f, VECTOR, uint32_t, int32_t, 8, FLT_MANT_DIG - 1)
DEFINE_REAL(f64, double, , SCALAR, uint64_t, int64_t, 11, DBL_MANT_DIG - 1)

const LaneTable *real_lanes(DType dtype) {
  return dtype == DT_F32 ? &TABLE_f32 : &TABLE_f64;
}

UNARY(VECTOR, older_log_lanes, float, float, older_log(x))
UNARY(VECTOR, older_log1p_lanes, float, float, older_log1p(x))

static atomic_bool follows_older_jax;

void host_follow_jax_version(int major, int minor) {
  follows_older_jax = major == 0 && minor < 12;
}

LaneKernel superseded_lanes(Op op, DType dtype) {
  if (dtype != DT_F32 || !follows_older_jax) return NULL;
  if (op == OP_LOG) return older_log_lanes;
  return op == OP_LOG1P ? older_log1p_lanes : NULL;
}
