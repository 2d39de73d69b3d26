/* Lane kernels: one elementwise op on a row of elements. They exist for the native types, which are those that C has.
 * formula.h computes the others by widening. */
#pragma once

#include "base/cpu.h"
#include "ir/op.h"
#include "ir/type.h"

/* `out` may be one of the operands, if their elements have one size. Few kernels have a `detail`. */
typedef void (*LaneKernel)(int64_t n, void *out, const void *a, const void *b, const void *c, int64_t detail);

/* The kernels of one operand type; NULL where there is none. */
typedef struct {
  LaneKernel ops[OP_COUNT];
  LaneKernel equal, unequal, less, less_or_equal;
  LaneKernel order_key; /* to signed integers of the same size, which order as the floats do in the total order */
  LaneKernel product_minus, minus_product; /* xy - z and z - xy, rounded once */
} LaneTable;

const LaneTable *integer_lanes(DType dtype); /* bool too */
const LaneTable *real_lanes(DType dtype);
const LaneTable *complex_lanes(DType dtype);

/* The kernel to use in place of the table's, to match an older XLA:CPU; usually NULL. */
LaneKernel superseded_lanes(Op op, DType dtype);

/* These only move bits, so they serve every type of the size. */
LaneKernel copy_lanes(size_t size);
LaneKernel select_lanes(size_t size);

/* Between real native types, or between complex ones. Floats saturate as integers, and NaN becomes 0. */
LaneKernel convert_lanes(DType from, DType to);

/* The native type in which `dtype` is computed: itself, float32, int8 or uint8. */
DType native_dtype(DType dtype);

/* To and from the native type. Their detail is the narrow DType. */
LaneKernel widen_lanes(DType dtype);
LaneKernel narrow_lanes(DType dtype);

/* float64 to float32, rounded to odd, so that rounding it again to a narrow float is as good as rounding once. */
LaneKernel odd_rounding_lanes(void);

/* The detail of OP_REDUCE_PRECISION. */
#define PRECISION_DETAIL(exponent_bits, mantissa_bits) (MIN(exponent_bits, 255) * 256 + MIN(mantissa_bits, 255))

/* ---- For the files that define kernels. The expression sees its operands as x, y and z. */

#define LANE_PARAMETERS (int64_t n, void *out, const void *a, const void *b, const void *c, int64_t detail)
#define LANE_VECTOR(name) VECTORIZED(name, LANE_PARAMETERS, (n, out, a, b, c, detail))
#define LANE_SCALAR(name) static void name LANE_PARAMETERS
#define LOOP_VECTOR SIMD
#define LOOP_SCALAR

/* `how` is VECTOR, or SCALAR for what no processor vectorizes. */
#define LANES(how, name, Out, loads, ...)        \
  LANE_##how(name) {                             \
    (void)b, (void)c, (void)detail;              \
    LOOP_##how for (int64_t i = 0; i < n; i++) { \
      loads((Out *)out)[i] = (Out)(__VA_ARGS__); \
    }                                            \
  }
#define LOAD(name, Type, from) Type name = ((const Type *)(from))[i];
#define UNARY(how, name, Out, In, ...) LANES(how, name, Out, LOAD(x, In, a), __VA_ARGS__)
#define BINARY(how, name, Out, In, ...) LANES(how, name, Out, LOAD(x, In, a) LOAD(y, In, b), __VA_ARGS__)
#define TERNARY(how, name, T, First, ...) \
  LANES(how, name, T, LOAD(x, First, a) LOAD(y, T, b) LOAD(z, T, c), __VA_ARGS__)
