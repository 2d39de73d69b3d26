/* Polar coordinates. QNN's arctangent is 3e-3 off, and takes no quadrant. */
#include <math.h>

#include "lower/legalize/legalize.h"
#include "lower/lower.h"

/* For t from 0 to 1, within 1e-4. */
static const Value *build_arctangent(Builder *b, const Value *t) {
  static const double COEFFICIENTS[] = {-0.0389865, 0.1462645, -0.3211750, 0.9992138};
  const Value *square = build_binary(b, OP_MULTIPLY, t, t);
  const Value *sum = build_with_number(b, OP_MULTIPLY, square, COEFFICIENTS[0]);
  for (int i = 1; i < COUNT_OF(COEFFICIENTS); i++) {
    sum = build_with_number(b, OP_ADD, sum, COEFFICIENTS[i]);
    sum = build_binary(b, OP_MULTIPLY, sum, i + 1 < COUNT_OF(COEFFICIENTS) ? square : t);
  }
  return sum;
}

/* where(left < right, around - angle, angle) */
static const Value *reflected(Builder *b, const Value *angle, double around, const Value *left, const Value *right) {
  const Value *other = build_binary(b, OP_SUBTRACT, build_splat(b, angle->type, around), angle);
  return build_select(b, build_compare(b, COMPARE_LT, left, right), other, angle);
}

/* The angle within its octant, reflected into place. */
const Value *legalize_atan2(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  Builder *b = z->builder;
  const Value *y = operands.at[0];
  const Value *x = operands.at[1];
  const Value *zero = build_splat(b, x->type, 0);
  const Value *height = build_unary(b, OP_ABS, y);
  const Value *width = build_unary(b, OP_ABS, x);
  const Value *slope =
      build_binary(b, OP_DIVIDE, build_binary(b, OP_MIN, height, width), build_binary(b, OP_MAX, height, width));
  const Value *angle = reflected(b, build_arctangent(b, slope), M_PI_2, width, height);
  return reflected(b, reflected(b, angle, M_PI, x, zero), 0, y, zero);
}

/* The squares themselves would overflow from 256 on, and vanish below 0.008. */
const Value *legalize_hypot(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  Builder *b = z->builder;
  const Value *x = build_unary(b, OP_ABS, build_convert(b, operands.at[0], DT_F32));
  const Value *y = build_unary(b, OP_ABS, build_convert(b, operands.at[1], DT_F32));
  const Value *longer = build_binary(b, OP_MAX, x, y);
  const Value *divisor = build_with_number(b, OP_MAX, longer, 2 * NPU_SMALLEST_NORMAL);
  const Value *slope = build_binary(b, OP_DIVIDE, build_binary(b, OP_MIN, x, y), divisor);
  const Value *square = build_with_number(b, OP_ADD, build_binary(b, OP_MULTIPLY, slope, slope), 1);
  return build_binary(b, OP_MULTIPLY, longer, build_unary(b, OP_SQRT, square));
}
