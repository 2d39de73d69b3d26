/* Conversions between native types. */
#include "host/elementwise/lanes.h"

/* X(DType suffix, C type, lowest, highest, ...) */
#define EACH_INTEGER(X, ...)                         \
  X(I8, int8_t, INT8_MIN, INT8_MAX, __VA_ARGS__)     \
  X(I16, int16_t, INT16_MIN, INT16_MAX, __VA_ARGS__) \
  X(I32, int32_t, INT32_MIN, INT32_MAX, __VA_ARGS__) \
  X(I64, int64_t, INT64_MIN, INT64_MAX, __VA_ARGS__) \
  X(U8, uint8_t, 0, UINT8_MAX, __VA_ARGS__)          \
  X(U16, uint16_t, 0, UINT16_MAX, __VA_ARGS__)       \
  X(U32, uint32_t, 0, UINT32_MAX, __VA_ARGS__)       \
  X(U64, uint64_t, 0, UINT64_MAX, __VA_ARGS__)

#define WRAPPING(to, To, lowest, highest, from, From) UNARY(VECTOR, from##_to_##to, To, From, x)

/* `highest` may round up as a float, to the first value that is out of range. */
#define SATURATING(to, To, lowest, highest, from, From) \
  UNARY(VECTOR, from##_to_##to, To, From,               \
        x >= (From)(highest) ? (highest) : (To)(x > (From)(lowest) ? x : (x < 0 ? (From)(lowest) : 0)))

#define ENTRY(to, To, lowest, highest, from) [DT_##to] = from##_to_##to,

#define DEFINE_FROM(from, From, TO_INTEGER)            \
  EACH_INTEGER(TO_INTEGER, from, From)                 \
  UNARY(VECTOR, from##_to_BOOL, uint8_t, From, x != 0) \
  UNARY(VECTOR, from##_to_F32, float, From, x)         \
  UNARY(VECTOR, from##_to_F64, double, From, x)        \
  static const LaneKernel FROM_##from[DTYPE_COUNT] = { \
      EACH_INTEGER(ENTRY, from)[DT_BOOL] = from##_to_BOOL, [DT_F32] = from##_to_F32, [DT_F64] = from##_to_F64};

DEFINE_FROM(I8, int8_t, WRAPPING)
DEFINE_FROM(I16, int16_t, WRAPPING)
DEFINE_FROM(I32, int32_t, WRAPPING)
DEFINE_FROM(I64, int64_t, WRAPPING)
DEFINE_FROM(U8, uint8_t, WRAPPING)
DEFINE_FROM(U16, uint16_t, WRAPPING)
DEFINE_FROM(U32, uint32_t, WRAPPING)
DEFINE_FROM(U64, uint64_t, WRAPPING)
DEFINE_FROM(F32, float, SATURATING)
DEFINE_FROM(F64, double, SATURATING)

UNARY(SCALAR, C64_to_C128, double _Complex, float _Complex, x)
UNARY(SCALAR, C128_to_C64, float _Complex, double _Complex, x)

LaneKernel convert_lanes(DType from, DType to) {
  static const LaneKernel *const TABLES[DTYPE_COUNT] = {
      [DT_BOOL] = FROM_U8, [DT_I8] = FROM_I8,   [DT_I16] = FROM_I16, [DT_I32] = FROM_I32,
      [DT_I64] = FROM_I64, [DT_U8] = FROM_U8,   [DT_U16] = FROM_U16, [DT_U32] = FROM_U32,
      [DT_U64] = FROM_U64, [DT_F32] = FROM_F32, [DT_F64] = FROM_F64,
  };
  if (from == DT_C64) return C64_to_C128;
  if (from == DT_C128) return C128_to_C64;
  return TABLES[from][to];
}
