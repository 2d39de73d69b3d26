/* The rules of elementwise ops. */
#include "ir/verify_rules.h"

enum {
  BOOLS = 1 << KIND_BOOL,
  SIGNED = 1 << KIND_SIGNED,
  INTEGERS = SIGNED | 1 << KIND_UNSIGNED,
  FLOATS = 1 << KIND_FLOAT,
  INEXACT = FLOATS | 1 << KIND_COMPLEX,
  NUMBERS = INTEGERS | INEXACT,
};

static unsigned kinds_taken_by(Op op) {
  switch (op) {
    case OP_ADD:
    case OP_MULTIPLY:
    case OP_MAX:
    case OP_MIN:
    case OP_COMPARE:
    case OP_CLAMP:
    case OP_SELECT:
    case OP_CONVERT: return BOOLS | NUMBERS;
    case OP_AND:
    case OP_OR:
    case OP_XOR:
    case OP_NOT: return BOOLS | INTEGERS;
    case OP_CLZ:
    case OP_POPCNT:
    case OP_SHIFT_LEFT:
    case OP_SHIFT_RIGHT_ARITHMETIC:
    case OP_SHIFT_RIGHT_LOGICAL: return INTEGERS;
    case OP_ABS:
    case OP_SIGN: return SIGNED | INEXACT;
    case OP_DIVIDE:
    case OP_NEGATE:
    case OP_POWER:
    case OP_SUBTRACT:
    case OP_FMA: return NUMBERS;
    case OP_REMAINDER: return INTEGERS | FLOATS;
    case OP_CEIL:
    case OP_FLOOR:
    case OP_ROUND_AWAY:
    case OP_ROUND_EVEN:
    case OP_ERF:
    case OP_IS_FINITE:
    case OP_REDUCE_PRECISION:
    case OP_COMPLEX: return FLOATS;
    default: return INEXACT;
  }
}

static bool gives(Op op, DType input, DType output) {
  switch (op) {
    case OP_CONVERT: return true;
    case OP_COMPARE:
    case OP_IS_FINITE: return output == DT_BOOL;
    case OP_COMPLEX: return dtype_kind(output) == KIND_COMPLEX && dtype_real_part(output) == input;
    case OP_ABS:
    case OP_REAL:
    case OP_IMAG: return output == dtype_real_part(input);
    default: return output == input;
  }
}

static Complaint verify_attributes(const Node *node) {
  int64_t direction = node_int(node, ATTR_DIRECTION);
  REQUIRE(direction >= COMPARE_EQ && direction <= COMPARE_LT, "a known direction");
  if (node->op != OP_REDUCE_PRECISION) return NULL;
  int64_t exponent_bits = node_int(node, ATTR_EXPONENT_BITS);
  int64_t mantissa_bits = node_int(node, ATTR_MANTISSA_BITS);
  REQUIRE(exponent_bits >= 1 && exponent_bits <= INT32_MAX, "at least one exponent bit");
  REQUIRE(mantissa_bits >= 0 && mantissa_bits <= INT32_MAX, "a count of mantissa bits");
  return NULL;
}

Complaint verify_elementwise(const Node *node) {
  DType dtype = dtype_of(operand(node, node->operands.count - 1));
  FOR_EACH (value, node->operands) {
    bool is_condition = node->op == OP_SELECT && value_index == 0;
    REQUIRE(dtype_of(value) == (is_condition ? DT_BOOL : dtype), "operands of matching element types");
    REQUIRE(ints_equal(shape_of(value), shape_of(result(node, 0))), "operands of its result's shape");
  }
  REQUIRE(kinds_taken_by(node->op) >> (unsigned)dtype_kind(dtype) & 1U, "operands of another element type");
  REQUIRE(gives(node->op, dtype, dtype_of(result(node, 0))), "a result of another element type");
  return verify_attributes(node);
}
