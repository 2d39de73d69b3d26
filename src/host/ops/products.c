/* Chooses the type in which a dot or a convolution is computed. */
#include "host/ops/products.h"

#include <float.h>
#include <math.h>

#include "host/elementwise/lanes.h"

enum { FEWEST_REUSES = 4 }; /* of each operand's elements, to repay converting them to floats */

/* A bound on the magnitude of an integer. */
static double largest_of(const Value *value) {
  DType dtype = dtype_of(value);
  if (!dtype_is_integer(dtype)) return INFINITY;
  return dtype_kind(dtype) == KIND_SIGNED ? ldexp(1, dtype_bits(dtype) - 1) : ldexp(1, dtype_bits(dtype)) - 1;
}

/* BLAS has no integers, but floats add them exactly while every partial sum fits the significand. */
static DType integer_product_dtype(const Node *node, int64_t depth) {
  double largest = (double)depth * largest_of(operand(node, 0)) * largest_of(operand(node, 1));
  double multiply_adds = (double)depth * (double)elements_of(result(node, 0));
  double read = (double)MAX(elements_of(operand(node, 0)), elements_of(operand(node, 1)));
  if (multiply_adds < FEWEST_REUSES * read || largest > ldexp(1, DBL_MANT_DIG)) {
    return native_dtype(dtype_of(result(node, 0)));
  }
  return largest > ldexp(1, FLT_MANT_DIG) ? DT_F64 : DT_F32;
}

DType product_dtype(const Node *node, int64_t depth) {
  DType dtype = native_dtype(dtype_of(result(node, 0)));
  if (dtype_is_integer(dtype)) return integer_product_dtype(node, depth);
  FOR_EACH (value, node->operands) {
    if (dtype_is_float(dtype) && dtype_of(value) == DT_F64) dtype = DT_F64;
  }
  return dtype;
}

Array product_result(Planner *p, Array sums) {
  DType wanted = dtype_of(result(p->node, 0));
  if (dtype_is_float(sums.type.dtype) && dtype_is_integer(wanted)) { /* a float would saturate, and they must wrap */
    sums = array_convert(p, sums, sums.type.dtype == DT_F32 ? DT_I32 : DT_I64);
  }
  return array_convert(p, sums, wanted);
}
