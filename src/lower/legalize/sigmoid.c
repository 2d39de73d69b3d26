/* The sigmoid and the activations that are made of it, in a form that keeps the tails which passes/tails.h finds. */
#include "lower/legalize/legalize.h"

static bool keeps_tail(const Legalizer *z, const Node *node) {
  return z->has_exposed_tail[node->id] && is_for_htp(z->target) &&
         must_avoid(z->target, FAULT_SIGMOID_TAIL, z->numbers);
}

/* exp(min(x, 0)) * sigmoid(|x|). The second factor is at least 1/2, so its error is small beside it. */
static const Value *build_exact_sigmoid(Builder *b, const Value *x) {
  return build_binary(b, OP_MULTIPLY, build_unary(b, OP_EXP, build_with_number(b, OP_MIN, x, 0)),
                      build_unary(b, OP_LOGISTIC, build_unary(b, OP_ABS, x)));
}

const Value *legalize_logistic(Legalizer *z, const Node *node, Values operands) {
  return keeps_tail(z, node) ? build_exact_sigmoid(z->builder, operands.at[0]) : NULL;
}

const Value *legalize_silu(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  return build_binary(b, OP_MULTIPLY, x,
                      keeps_tail(z, node) ? build_exact_sigmoid(b, x) : build_unary(b, OP_LOGISTIC, x));
}

/* x * sigmoid(x * p(x * x)). That is the tanh form itself. For the other, p is a fit within 0.3%, down to -5.5. */
const Value *legalize_gelu(Legalizer *z, const Node *node, Values operands) {
  static const double OF_TANH[] = {0.0713548, 1.5957691}, OF_ERF[] = {8.11869e-6, -9.44854e-4, 0.0753045, 1.5940988};
  static const double SATURATION = 7;
  if (!keeps_tail(z, node)) return NULL;
  Builder *b = z->builder;
  bool is_tanh = node_int(node, ATTR_IS_APPROXIMATE);
  const double *coefficients = is_tanh ? OF_TANH : OF_ERF;
  int degree = (is_tanh ? COUNT_OF(OF_TANH) : COUNT_OF(OF_ERF)) - 1;
  const Value *x = build_with_number(b, OP_MIN, build_with_number(b, OP_MAX, operands.at[0], -SATURATION), SATURATION);
  const Value *square = build_binary(b, OP_MULTIPLY, x, x);
  const Value *p = build_with_number(b, OP_MULTIPLY, square, coefficients[0]);
  for (int i = 1; i <= degree; i++)
    p = build_binary(b, OP_MULTIPLY, build_with_number(b, OP_ADD, p, coefficients[i]), i < degree ? square : x);
  return build_binary(b, OP_MULTIPLY, operands.at[0], build_exact_sigmoid(b, p));
}
