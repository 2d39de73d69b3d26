/* complex64 and complex128. Functions are computed in double precision. */
#include <complex.h>
#include <math.h>

#include "host/elementwise/lanes.h"

typedef double _Complex Complex;

static Complex make(double real, double imaginary) {
  return __builtin_complex(real, imaginary);
}

/* Smith's division, which avoids overflow. What it leaves as NaN is settled by C's rules for zeros and infinities. */
static Complex quotient(Complex x, Complex y) {
  bool is_flat = fabs(creal(y)) >= fabs(cimag(y));
  double ratio = is_flat ? cimag(y) / creal(y) : creal(y) / cimag(y);
  double scale = is_flat ? creal(y) + cimag(y) * ratio : cimag(y) + creal(y) * ratio;
  Complex q = is_flat ? make((creal(x) + cimag(x) * ratio) / scale, (cimag(x) - creal(x) * ratio) / scale)
                      : make((creal(x) * ratio + cimag(x)) / scale, (cimag(x) * ratio - creal(x)) / scale);
  return isnan(creal(q)) && isnan(cimag(q)) ? x / y : q;
}

static Complex direction(Complex z) {
  double length = cabs(z);
  return length == 0 ? 0 : make(creal(z) / length, cimag(z) / length);
}

static Complex reciprocal_root(Complex z) {
  if (z == 0) return make(INFINITY, NAN);
  return quotient(1, csqrt(z));
}

static Complex exp_minus_one(Complex z) {
  double half_sine = sin(cimag(z) / 2);
  double real = expm1(creal(z)) * cos(cimag(z)) - 2 * half_sine * half_sine;
  return make(real, cimag(z) == 0 ? cimag(z) : exp(creal(z)) * sin(cimag(z)));
}

static Complex log_one_plus(Complex z) {
  double x = creal(z);
  double y = cimag(z);
  if (!(fabs(x) < 0.5 && fabs(y) < 1)) return clog(make(1 + x, y));
  return make(log1p(fma(x, x, fma(y, y, 2 * x))) / 2, atan2(y, 1 + x));
}

static Complex power(Complex x, Complex y) {
  if (y == 0 || x == 1) return 1;
  if (x == 0 && cimag(y) == 0 && creal(y) > 0) return 0;
  if (x == (double)INFINITY && cimag(y) == 0 && !isnan(creal(y))) return creal(y) > 0 ? x : 0;
  double length = cabs(x);
  double angle = carg(x);
  double scale = pow(length, creal(y)) * exp(-cimag(y) * angle);
  double turn = creal(y) * angle + cimag(y) * log(length);
  return make(scale * cos(turn), scale * sin(turn));
}

/* -i log((x + iy) / sqrt(x^2 + y^2)) */
static Complex angle_of(Complex y, Complex x) {
  Complex logarithm = clog(quotient(x + make(-cimag(y), creal(y)), csqrt(x * x + y * y)));
  return make(cimag(logarithm), -creal(logarithm));
}

/* By the real parts, then by the imaginary ones. */
static bool is_below(Complex x, Complex y) {
  return creal(x) < creal(y) || (creal(x) == creal(y) && cimag(x) < cimag(y));
}

#define DEFINE_COMPLEX(t, T, Part, f)                                                        \
  UNARY(SCALAR, abs_##t, Part, T, cabs(x))                                                   \
  UNARY(SCALAR, real_##t, Part, T, creal##f(x))                                              \
  UNARY(SCALAR, imag_##t, Part, T, cimag##f(x))                                              \
  UNARY(SCALAR, negate_##t, T, T, -x)                                                        \
  UNARY(SCALAR, sign_##t, T, T, direction(x))                                                \
  UNARY(SCALAR, sqrt_##t, T, T, csqrt(x))                                                    \
  UNARY(SCALAR, rsqrt_##t, T, T, reciprocal_root(x))                                         \
  UNARY(SCALAR, cbrt_##t, T, T, power(x, 1.0 / 3))                                           \
  UNARY(SCALAR, exp_##t, T, T, cexp(x))                                                      \
  UNARY(SCALAR, exp2_##t, T, T, cexp(M_LN2 *(Complex)x))                                     \
  UNARY(SCALAR, expm1_##t, T, T, exp_minus_one(x))                                           \
  UNARY(SCALAR, log_##t, T, T, clog(x))                                                      \
  UNARY(SCALAR, log2_##t, T, T, clog(x) / M_LN2)                                             \
  UNARY(SCALAR, log1p_##t, T, T, log_one_plus(x))                                            \
  UNARY(SCALAR, logistic_##t, T, T, quotient(1, 1 + cexp(-x)))                               \
  UNARY(SCALAR, sin_##t, T, T, csin(x))                                                      \
  UNARY(SCALAR, cos_##t, T, T, ccos(x))                                                      \
  UNARY(SCALAR, tan_##t, T, T, ctan(x))                                                      \
  UNARY(SCALAR, tanh_##t, T, T, ctanh(x))                                                    \
  BINARY(SCALAR, add_##t, T, T, x + y)                                                       \
  BINARY(SCALAR, subtract_##t, T, T, x - y)                                                  \
  BINARY(SCALAR, multiply_##t, T, T,                                                         \
         __builtin_complex(creal##f(x) * creal##f(y) - cimag##f(x) * cimag##f(y),            \
                           creal##f(x) * cimag##f(y) + cimag##f(x) * creal##f(y)))           \
  BINARY(SCALAR, divide_##t, T, T, quotient(x, y))                                           \
  BINARY(SCALAR, power_##t, T, T, power(x, y))                                               \
  BINARY(SCALAR, atan2_##t, T, T, angle_of(x, y))                                            \
  BINARY(SCALAR, max_##t, T, T, is_below(x, y) ? y : x)                                      \
  BINARY(SCALAR, min_##t, T, T, is_below(y, x) ? y : x)                                      \
  BINARY(SCALAR, equal_##t, uint8_t, T, x == y)                                              \
  BINARY(SCALAR, unequal_##t, uint8_t, T, x != y)                                            \
  BINARY(SCALAR, less_##t, uint8_t, T, is_below(x, y))                                       \
  BINARY(SCALAR, less_or_equal_##t, uint8_t, T, x == y || is_below(x, y))                    \
  static const LaneTable TABLE_##t = {                                                       \
      {[OP_ABS] = abs_##t,           [OP_REAL] = real_##t,     [OP_IMAG] = imag_##t,         \
       [OP_NEGATE] = negate_##t,     [OP_SIGN] = sign_##t,     [OP_SQRT] = sqrt_##t,         \
       [OP_RSQRT] = rsqrt_##t,       [OP_CBRT] = cbrt_##t,     [OP_EXP] = exp_##t,           \
       [OP_EXP2] = exp2_##t,         [OP_EXPM1] = expm1_##t,   [OP_LOG] = log_##t,           \
       [OP_LOG2] = log2_##t,         [OP_LOG1P] = log1p_##t,   [OP_LOGISTIC] = logistic_##t, \
       [OP_SIN] = sin_##t,           [OP_COS] = cos_##t,       [OP_TAN] = tan_##t,           \
       [OP_TANH] = tanh_##t,         [OP_ADD] = add_##t,       [OP_SUBTRACT] = subtract_##t, \
       [OP_MULTIPLY] = multiply_##t, [OP_DIVIDE] = divide_##t, [OP_POWER] = power_##t,       \
       [OP_ATAN2] = atan2_##t,       [OP_MAX] = max_##t,       [OP_MIN] = min_##t},          \
      equal_##t,                                                                             \
      unequal_##t,                                                                           \
      less_##t,                                                                              \
      less_or_equal_##t};

DEFINE_COMPLEX(c64, float _Complex, float, f)
DEFINE_COMPLEX(c128, double _Complex, double, )

const LaneTable *complex_lanes(DType dtype) {
  return dtype == DT_C64 ? &TABLE_c64 : &TABLE_c128;
}
