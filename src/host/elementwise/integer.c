/* Integers wrap around. Division by zero and oversized shifts give what XLA's do. */
#include "host/elementwise/lanes.h"

/* The ops that do not depend on the sign. `Wide` keeps narrow operands from being promoted to a signed int. */
#define DEFINE_BITWISE(N, U, S, Wide)                                         \
  UNARY(VECTOR, negate_##N, U, U, 0U - (Wide)x)                               \
  UNARY(VECTOR, not_##N, U, U, ~(Wide)x)                                      \
  UNARY(SCALAR, clz_##N, U, U, x ? __builtin_clzll(x) - (64 - (N)) : (N))     \
  UNARY(SCALAR, popcnt_##N, U, U, __builtin_popcountll(x))                    \
  BINARY(VECTOR, add_##N, U, U, (Wide)x + y)                                  \
  BINARY(VECTOR, subtract_##N, U, U, (Wide)x - y)                             \
  BINARY(VECTOR, multiply_##N, U, U, ((Wide)x * y))                           \
  BINARY(VECTOR, and_##N, U, U, (x & y))                                      \
  BINARY(VECTOR, or_##N, U, U, x | y)                                         \
  BINARY(VECTOR, xor_##N, U, U, x ^ y)                                        \
  BINARY(VECTOR, shift_left_##N, U, U, y < (N) ? (Wide)x << (y % (N)) : 0)    \
  BINARY(VECTOR, shift_logical_##N, U, U, y < (N) ? (Wide)x >> (y % (N)) : 0) \
  BINARY(VECTOR, shift_arithmetic_##N, U, U, (S)x >> MIN(y, (N)-1))           \
  BINARY(VECTOR, equal_##N, uint8_t, U, x == y)                               \
  BINARY(VECTOR, unequal_##N, uint8_t, U, x != y)                             \
  UNARY(VECTOR, copy_##N, U, U, x)                                            \
  TERNARY(VECTOR, select_##N, U, uint8_t, x ? y : z)

#define BITWISE_ENTRIES(N)                                                                                        \
  .equal = equal_##N, .unequal = unequal_##N, .ops[OP_NEGATE] = negate_##N, .ops[OP_NOT] = not_##N,               \
  .ops[OP_CLZ] = clz_##N, .ops[OP_POPCNT] = popcnt_##N, .ops[OP_ADD] = add_##N, .ops[OP_SUBTRACT] = subtract_##N, \
  .ops[OP_MULTIPLY] = multiply_##N, .ops[OP_AND] = and_##N, .ops[OP_OR] = or_##N, .ops[OP_XOR] = xor_##N,         \
  .ops[OP_SHIFT_LEFT] = shift_left_##N, .ops[OP_SHIFT_RIGHT_LOGICAL] = shift_logical_##N,                         \
  .ops[OP_SHIFT_RIGHT_ARITHMETIC] = shift_arithmetic_##N

#define DEFINE_ORDERED(t, T)                  \
  BINARY(VECTOR, max_##t, T, T, MAX(x, y))    \
  BINARY(VECTOR, min_##t, T, T, MIN(x, y))    \
  BINARY(VECTOR, less_##t, uint8_t, T, x < y) \
  BINARY(VECTOR, less_or_equal_##t, uint8_t, T, x <= y)

#define ORDERED_ENTRIES(t)                                                                              \
  .less = less_##t, .less_or_equal = less_or_equal_##t, .ops[OP_MAX] = max_##t, .ops[OP_MIN] = min_##t, \
  .ops[OP_SIGN] = sign_##t, .ops[OP_DIVIDE] = divide_##t, .ops[OP_REMAINDER] = remainder_##t,           \
  .ops[OP_POWER] = power_##t

static uint64_t unsigned_power(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (; exponent; exponent >>= 1U, base *= base) power *= exponent & 1U ? base : 1;
  return power;
}

static uint64_t signed_power(int64_t base, int64_t exponent) {
  return exponent < 0 && base != 1 && base != -1 ? 0 : unsigned_power((uint64_t)base, (uint64_t)exponent);
}

/* Processors divide vectors of doubles but not of integers, and for integers of up to 32 bits the quotient of doubles
 * truncates to the right one. A vector computes every case before it chooses, so 1 stands in for a special divisor. */
#define QUOTIENT_VECTOR(T, x, y) (T)((double)(x) / (double)(y))
#define QUOTIENT_SCALAR(T, x, y) ((x) / (y))
#define UNSIGNED_QUOTIENT(how, U, x, y) QUOTIENT_##how(U, x, (y) == 0 ? 1 : (y))
#define SIGNED_QUOTIENT(how, S, x, y) QUOTIENT_##how(S, x, (y) == 0 || (y) == -1 ? 1 : (y))

#define DEFINE_INTEGERS(N, U, S, Wide, divides)                                                                      \
  DEFINE_BITWISE(N, U, S, Wide)                                                                                      \
  DEFINE_ORDERED(u##N, U)                                                                                            \
  DEFINE_ORDERED(i##N, S)                                                                                            \
  UNARY(VECTOR, abs_i##N, U, S, x < 0 ? 0U - (Wide)x : (Wide)x)                                                      \
  UNARY(VECTOR, sign_u##N, U, U, x != 0)                                                                             \
  UNARY(VECTOR, sign_i##N, S, S, (x > 0) - (x < 0))                                                                  \
  BINARY(divides, divide_u##N, U, U, UNSIGNED_QUOTIENT(divides, U, x, y) | (y ? 0 : (U)-1))                          \
  BINARY(divides, divide_i##N, S, S,                                                                                 \
         y == 0 ? -1 : (S)((Wide)SIGNED_QUOTIENT(divides, S, x, y) * (y == -1 ? (Wide)-1 : 1)))                      \
  BINARY(divides, remainder_u##N, U, U, (Wide)x - (Wide)UNSIGNED_QUOTIENT(divides, U, x, y) * y)                     \
  BINARY(divides, remainder_i##N, S, S, (Wide)x - (Wide)SIGNED_QUOTIENT(divides, S, x, y) * (Wide)(y == -1 ? 1 : y)) \
  BINARY(SCALAR, power_u##N, U, U, unsigned_power(x, y))                                                             \
  BINARY(SCALAR, power_i##N, S, S, signed_power(x, y))                                                               \
  static const LaneTable UNSIGNED_##N = {BITWISE_ENTRIES(N), ORDERED_ENTRIES(u##N), .ops[OP_ABS] = copy_##N};        \
  static const LaneTable SIGNED_##N = {BITWISE_ENTRIES(N), ORDERED_ENTRIES(i##N), .ops[OP_ABS] = abs_i##N};

DEFINE_INTEGERS(8, uint8_t, int8_t, uint32_t, VECTOR)
DEFINE_INTEGERS(16, uint16_t, int16_t, uint32_t, VECTOR)
DEFINE_INTEGERS(32, uint32_t, int32_t, uint32_t, VECTOR)
DEFINE_INTEGERS(64, uint64_t, int64_t, uint64_t, SCALAR)

UNARY(VECTOR, not_bool, uint8_t, uint8_t, x ^ 1U)

static const LaneTable BOOLEAN = {
    .ops = {[OP_NOT] = not_bool,
            [OP_AND] = and_8,
            [OP_MIN] = and_8,
            [OP_MULTIPLY] = and_8,
            [OP_OR] = or_8,
            [OP_MAX] = or_8,
            [OP_ADD] = or_8,
            [OP_XOR] = xor_8,
            [OP_ABS] = copy_8},
    .equal = equal_8,
    .unequal = unequal_8,
    .less = less_u8,
    .less_or_equal = less_or_equal_u8,
};

const LaneTable *integer_lanes(DType dtype) {
  static const LaneTable *const TABLES[DTYPE_COUNT] = {
      [DT_BOOL] = &BOOLEAN,    [DT_I8] = &SIGNED_8,     [DT_I16] = &SIGNED_16,
      [DT_I32] = &SIGNED_32,   [DT_I64] = &SIGNED_64,   [DT_U8] = &UNSIGNED_8,
      [DT_U16] = &UNSIGNED_16, [DT_U32] = &UNSIGNED_32, [DT_U64] = &UNSIGNED_64,
  };
  return TABLES[dtype];
}

typedef double _Complex Bits128;
UNARY(SCALAR, copy_128, Bits128, Bits128, x)
TERNARY(SCALAR, select_128, Bits128, uint8_t, x ? y : z)

LaneKernel copy_lanes(size_t size) {
  static const LaneKernel BY_SIZE[] = {[1] = copy_8, [2] = copy_16, [4] = copy_32, [8] = copy_64, [16] = copy_128};
  return BY_SIZE[size];
}

LaneKernel select_lanes(size_t size) {
  static const LaneKernel BY_SIZE[] = {
      [1] = select_8, [2] = select_16, [4] = select_32, [8] = select_64, [16] = select_128};
  return BY_SIZE[size];
}
