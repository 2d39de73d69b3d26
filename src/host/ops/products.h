/* What dot_general and convolution share. */
#pragma once

#include "host/elementwise/lanes.h"
#include "host/planner.h"

/* The native type in which a product is multiplied and summed: its result's, unless a float operand is wider. */
static inline DType product_dtype(const Node *node) {
  DType dtype = native_dtype(dtype_of(result(node, 0)));
  FOR_EACH (value, node->operands) {
    if (dtype_is_float(dtype) && dtype_of(value) == DT_F64) dtype = DT_F64;
  }
  return dtype;
}
