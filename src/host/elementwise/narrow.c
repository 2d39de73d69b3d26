/* The types that C lacks: floats of 16 bits or fewer, and integers narrower than a byte. */
#include <math.h>

#include "base/half.h"
#include "host/elementwise/lanes.h"

typedef enum {
  IEEE,          /* the top exponent holds infinity and NaN */
  FINITE,        /* no infinity; all ones is NaN */
  UNSIGNED_ZERO, /* no infinity; -0 is NaN */
  NUMBERS_ONLY,  /* neither; too large saturates */
} Specials;

typedef struct {
  int exponent_bits, mantissa_bits, bias;
  Specials specials;
} Format;

static const Format FORMATS[DTYPE_COUNT] = {
    [DT_F4E2M1FN] = {2, 1, 1, NUMBERS_ONLY},
    [DT_F6E2M3FN] = {2, 3, 1, NUMBERS_ONLY},
    [DT_F6E3M2FN] = {3, 2, 3, NUMBERS_ONLY},
    [DT_F8E3M4] = {3, 4, 3, IEEE},
    [DT_F8E4M3] = {4, 3, 7, IEEE},
    [DT_F8E4M3FN] = {4, 3, 7, FINITE},
    [DT_F8E4M3FNUZ] = {4, 3, 8, UNSIGNED_ZERO},
    [DT_F8E4M3B11FNUZ] = {4, 3, 11, UNSIGNED_ZERO},
    [DT_F8E5M2] = {5, 2, 15, IEEE},
    [DT_F8E5M2FNUZ] = {5, 2, 16, UNSIGNED_ZERO},
};

enum { FLOAT_MANTISSA = 23, FLOAT_BIAS = 127 };

static uint32_t sign_bit(Format format) {
  return 1U << (format.exponent_bits + format.mantissa_bits);
}

static uint32_t largest_code(Format format) {
  if (format.specials == IEEE) return sign_bit(format) - (1U << format.mantissa_bits) - 1;
  return sign_bit(format) - (format.specials == FINITE ? 2 : 1);
}

static float power_of_two(int exponent) {
  return float_from_bits((uint32_t)(exponent + FLOAT_BIAS) << FLOAT_MANTISSA);
}

static float decode(uint32_t code, Format format) {
  if (format.specials == UNSIGNED_ZERO && code == sign_bit(format)) return -NAN;
  uint32_t magnitude = code & (sign_bit(format) - 1);
  int exponent = (int)(magnitude >> format.mantissa_bits);
  uint32_t fraction = magnitude & ((1U << format.mantissa_bits) - 1);
  float value = (float)(exponent ? fraction | (1U << format.mantissa_bits) : fraction) *
                power_of_two(MAX(exponent, 1) - format.bias - format.mantissa_bits);
  if (magnitude > largest_code(format)) value = fraction ? NAN : INFINITY;
  return code & sign_bit(format) ? -value : value;
}

/* The code of a magnitude, as if the exponent had no top. */
static uint32_t round_magnitude(float magnitude, Format format) {
  if (magnitude < power_of_two(1 - format.bias)) {
    return (uint32_t)nearbyintf(magnitude * power_of_two(format.bias - 1 + format.mantissa_bits));
  }
  int dropped = FLOAT_MANTISSA - format.mantissa_bits;
  uint32_t bits = float_bits(magnitude) - ((uint32_t)(FLOAT_BIAS - format.bias) << FLOAT_MANTISSA);
  return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1U)) >> dropped;
}

static uint32_t encode(float value, Format format) {
  uint32_t sign = signbit(value) ? sign_bit(format) : 0;
  uint32_t code = round_magnitude(fabsf(value), format);
  uint32_t largest = largest_code(format);
  if (code <= largest) return code == 0 && format.specials == UNSIGNED_ZERO ? 0 : sign | code;
  switch (format.specials) {
    case IEEE: return sign | (largest + 1) | (isnan(value) ? 1U << (format.mantissa_bits - 1) : 0);
    case FINITE: return sign | (largest + 1);
    case UNSIGNED_ZERO: return sign_bit(format);
    default: return isnan(value) ? sign ^ sign_bit(format) : sign | largest;
  }
}

/* float8_e8m0fnu is a bare exponent. */
static float decode_exponent(uint32_t code) {
  if (code == 0xFF) return NAN;
  return float_from_bits(code ? code << FLOAT_MANTISSA : 1U << (FLOAT_MANTISSA - 1));
}

static uint32_t encode_exponent(float value) {
  uint32_t bits = float_bits(value);
  if (bits == 0 || bits >= float_bits(INFINITY)) return 0xFF;
  return bits <= 1U << (FLOAT_MANTISSA - 1) ? 0 : (bits + (1U << (FLOAT_MANTISSA - 1))) >> FLOAT_MANTISSA;
}

ALWAYS_INLINE uint32_t encode_bfloat(uint32_t bits) {
  uint32_t rounded = bits + 0x7FFFU + ((bits >> 16U) & 1U);
  return ((bits & 0x7FFFFFFFU) > 0x7F800000U ? (bits & 0x80000000U) | 0x7FC00000U : rounded) >> 16U;
}

static float round_to_odd(double value) {
  float nearest = (float)value;
  if (nearest == value || isnan(value)) return nearest;
  uint32_t truncated = fabsf(nearest) > fabs(value) ? float_bits(nearest) - 1 : float_bits(nearest);
  return float_from_bits(truncated | 1U);
}

static uint8_t sign_extend(uint8_t bits, int width) {
  unsigned sign = 1U << (width - 1);
  return (uint8_t)((bits ^ sign) - sign);
}

UNARY(SCALAR, widen_float8, float, uint8_t, decode(x, FORMATS[detail]))
UNARY(SCALAR, narrow_float8, uint8_t, float, encode(x, FORMATS[detail]))
UNARY(SCALAR, widen_exponent, float, uint8_t, decode_exponent(x))
UNARY(SCALAR, narrow_exponent, uint8_t, float, encode_exponent(x))
UNARY(VECTOR, widen_bfloat, uint32_t, uint16_t, (uint32_t)x << 16U)
UNARY(VECTOR, narrow_bfloat, uint16_t, uint32_t, encode_bfloat(x))
UNARY(VECTOR, widen_signed, uint8_t, uint8_t, sign_extend(x, detail == DT_I2 ? 2 : 4))
UNARY(VECTOR, narrow_integer, uint8_t, uint8_t, (x & (detail == DT_I2 || detail == DT_U2 ? 3U : 15U)))
UNARY(SCALAR, narrow_to_odd, float, double, round_to_odd(x))

LANE_SCALAR(widen_half) {
  (void)b, (void)c, (void)detail;
  floats_from_halves(out, a, (size_t)n);
}

LANE_SCALAR(narrow_half) {
  (void)b, (void)c, (void)detail;
  halves_from_floats(out, a, (size_t)n);
}

DType native_dtype(DType dtype) {
  switch (dtype_kind(dtype)) {
    case KIND_FLOAT: return dtype_bits(dtype) < 32 ? DT_F32 : dtype;
    case KIND_SIGNED: return dtype_bits(dtype) < 8 ? DT_I8 : dtype;
    case KIND_UNSIGNED: return dtype_bits(dtype) < 8 ? DT_U8 : dtype;
    default: return dtype;
  }
}

LaneKernel widen_lanes(DType dtype) {
  if (dtype_is_integer(dtype)) return dtype_kind(dtype) == KIND_SIGNED ? widen_signed : copy_lanes(1);
  if (dtype_size(dtype) == 2) return dtype == DT_F16 ? widen_half : widen_bfloat;
  return dtype == DT_F8E8M0FNU ? widen_exponent : widen_float8;
}

LaneKernel narrow_lanes(DType dtype) {
  if (dtype_is_integer(dtype)) return narrow_integer;
  if (dtype_size(dtype) == 2) return dtype == DT_F16 ? narrow_half : narrow_bfloat;
  return dtype == DT_F8E8M0FNU ? narrow_exponent : narrow_float8;
}

LaneKernel odd_rounding_lanes(void) {
  return narrow_to_odd;
}
