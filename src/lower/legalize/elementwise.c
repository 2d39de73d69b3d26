/* The elementwise ops that QNN lacks, or gets wrong, in terms of those that it has. */
#include <math.h>

#include "lower/legalize/legalize.h"
#include "passes/match.h"

static const Value *like(Builder *b, const Value *x, double number) {
  return build_splat(b, x->type, number);
}

/* tanh(2 / sqrt(pi) * (x + 11/123 x^3)) is within 4e-4 of erf(x), which is less than float16 resolves near 1. */
static const Value *build_erf(Builder *b, const Value *x) {
  x = build_with_number(b, OP_MIN, build_with_number(b, OP_MAX, x, -5), 5);
  const Value *slope = build_with_number(b, OP_MULTIPLY, build_binary(b, OP_MULTIPLY, x, x), M_2_SQRTPI * 11 / 123);
  return build_unary(b, OP_TANH, build_binary(b, OP_MULTIPLY, x, build_with_number(b, OP_ADD, slope, M_2_SQRTPI)));
}

const Value *legalize_erf(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  return build_erf(z->builder, operands.at[0]);
}

const Value *legalize_erfc(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  return build_binary(b, OP_SUBTRACT, like(b, x, 1), build_erf(b, x));
}

/* exp(-2|x|) (1 + |tanh x|)^2 and exp(-|x|) (1/2 + |logistic x - 1/2|)^2, which stay accurate in the tails. */
const Value *legalize_slope(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  bool is_tanh = node->op == OP_TANH_SLOPE;
  const Value *y = build_unary(b, is_tanh ? OP_TANH : OP_LOGISTIC, x);
  const Value *swing = build_unary(b, OP_ABS, is_tanh ? y : build_with_number(b, OP_SUBTRACT, y, 0.5));
  const Value *far_end = build_with_number(b, OP_ADD, swing, is_tanh ? 1 : 0.5);
  const Value *decay = build_with_number(b, OP_MULTIPLY, build_unary(b, OP_ABS, x), is_tanh ? -2 : -1);
  return build_binary(b, OP_MULTIPLY, build_unary(b, OP_EXP, decay), build_binary(b, OP_MULTIPLY, far_end, far_end));
}

/* max(x, 0) + log1p(exp(-|x|)), with a polynomial that is within 5e-4 of log1p(t) / t. The NPU's logarithm costs
 * several times that. */
const Value *legalize_softplus(Legalizer *z, const Node *node, Values operands) {
  static const double COEFFICIENTS[] = {-0.07286, 0.25174, -0.48552, 0.99955};
  (void)node;
  if (is_for_htp(z->target) && !must_avoid(z->target, FAULT_SOFTPLUS, IN_FLOATS)) return NULL;
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  const Value *t = build_unary(b, OP_EXP, build_unary(b, OP_NEGATE, build_unary(b, OP_ABS, x)));
  const Value *tail = build_with_number(b, OP_MULTIPLY, t, COEFFICIENTS[0]);
  for (int i = 1; i < COUNT_OF(COEFFICIENTS); i++)
    tail = build_binary(b, OP_MULTIPLY, build_with_number(b, OP_ADD, tail, COEFFICIENTS[i]), t);
  return build_binary(b, OP_ADD, build_with_number(b, OP_MAX, x, 0), tail);
}

/* max(x, 0) + alpha * (exp(min(x, 0)) - 1) */
const Value *legalize_elu(Legalizer *z, const Node *node, Values operands) {
  if (is_for_htp(z->target)) return NULL;
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  double alpha = node_float(node, ATTR_SCALE);
  const Value *tail = build_with_number(b, OP_SUBTRACT, build_unary(b, OP_EXP, build_with_number(b, OP_MIN, x, 0)), 1);
  return build_binary(b, OP_ADD, build_with_number(b, OP_MAX, x, 0), build_with_number(b, OP_MULTIPLY, tail, alpha));
}

/* exp2 and expm1 */
const Value *legalize_exponential(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  if (node->op == OP_EXP2) return build_unary(b, OP_EXP, build_with_number(b, OP_MULTIPLY, x, M_LN2));
  return build_with_number(b, OP_SUBTRACT, build_unary(b, OP_EXP, x), 1);
}

/* log2 and log1p */
const Value *legalize_logarithm(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  if (node->op == OP_LOG2) return build_with_number(b, OP_MULTIPLY, build_unary(b, OP_LOG, x), M_LOG2E);
  return build_unary(b, OP_LOG, build_with_number(b, OP_ADD, x, 1));
}

const Value *legalize_clamp(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  const Value *raised = build_binary(z->builder, OP_MAX, operands.at[1], operands.at[0]);
  return build_binary(z->builder, OP_MIN, raised, operands.at[2]);
}

const Value *legalize_fma(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  const Value *product = build_binary(z->builder, OP_MULTIPLY, operands.at[0], operands.at[1]);
  return build_binary(z->builder, OP_ADD, product, operands.at[2]);
}

/* A constant divisor becomes a factor. One that undoes the factor before it, as after a pool, goes with that. */
const Value *legalize_scaling(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  const Value *y = operands.at[1];
  Op op = node->op;
  const Node *scaled = made_by(x, OP_MULTIPLY);
  double first = 0;
  double second = 0;
  if (scaled && match_splat(operand(scaled, 1), &first) && match_splat(y, &second) &&
      fabs((op == OP_DIVIDE ? first / second : first * second) - 1) < 1e-6) {
    return operand(scaled, 0);
  }
  bool inverts = op == OP_DIVIDE && y->is_constant;
  return inverts ? build_binary(b, OP_MULTIPLY, x, build_binary(b, OP_DIVIDE, like(b, y, 1), y)) : NULL;
}

const Value *legalize_sign(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  const Value *zero = like(b, x, 0);
  const Value *not_positive = build_select(b, build_compare(b, COMPARE_LT, x, zero), like(b, x, -1), zero);
  return build_select(b, build_compare(b, COMPARE_GT, x, zero), like(b, x, 1), not_positive);
}

/* Adding a half first would itself round. */
const Value *legalize_round_away(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  const Value *size = build_unary(b, OP_ABS, x);
  const Value *whole = build_unary(b, OP_FLOOR, size);
  const Value *fraction = build_binary(b, OP_SUBTRACT, size, whole);
  whole = build_binary(b, OP_ADD, whole, build_unary(b, OP_FLOOR, build_with_number(b, OP_MULTIPLY, fraction, 2)));
  return build_select(b, build_compare(b, COMPARE_LT, x, like(b, x, 0)), build_unary(b, OP_NEGATE, whole), whole);
}

const Value *legalize_convert(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  Type type = result(node, 0)->type;
  if (dtype_of(x) == DT_BOOL) return build_select(b, x, build_splat(b, type, 1), build_splat(b, type, 0));
  return type.dtype == DT_BOOL ? build_compare(b, COMPARE_NE, x, like(b, x, 0)) : NULL;
}

/* The NPU's encodings are fixed when it compiles, so what each call scales anew stays in float16, which is finer. */
const Value *legalize_dynamic_quantize(Legalizer *z, const Node *node, Values operands) {
  (void)z;
  (void)node;
  return operands.at[0];
}

/* x + 0  ->  x, as where Python's sum() starts. simplify() leaves that, since it turns -0 into 0. */
const Value *legalize_add(Legalizer *z, const Node *node, Values operands) {
  (void)z;
  if (is_splat_of(operand(node, 1), 0)) return operands.at[0];
  return is_splat_of(operand(node, 0), 0) ? operands.at[1] : NULL;
}

/* torch's x ** 2 has a float for its exponent. QNN's op takes only positive numbers, and costs five products. */
const Value *legalize_power(Legalizer *z, const Node *node, Values operands) {
  enum { MOST_FACTORS = 4 };
  double exponent = 0;
  const Value *x = operands.at[0];
  if (!match_splat(operand(node, 1), &exponent) || !dtype_is_float(dtype_of(x))) return NULL;
  if (fabs(exponent) == 0.5) return build_unary(z->builder, exponent > 0 ? OP_SQRT : OP_RSQRT, x);
  if (exponent < 1 || exponent > MOST_FACTORS || exponent != floor(exponent)) return NULL;
  const Value *y = x;
  for (int factors = 1; factors < (int)exponent; factors++) y = build_binary(z->builder, OP_MULTIPLY, y, x);
  return y;
}
