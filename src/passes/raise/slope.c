/* JAX takes the derivatives of tanh and the logistic function from their results. Where a unit is saturated, float16
 * rounds that result to 1 and the gradient to 0, and the unit never learns again. As ops of their own, the derivatives
 * come from the operand instead. */
#include "passes/match.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"

/* If `value` is `known op other`, in either order, returns the other. */
static const Value *partner(const Value *value, Op op, const Value *known) {
  const Node *node = made_by(value, op);
  if (node && operand(node, 0) == known) return operand(node, 1);
  return node && operand(node, 1) == known ? operand(node, 0) : NULL;
}

/* 1 - y  ->  y */
static const Value *complemented(const Value *value) {
  const Node *node = made_by(value, OP_SUBTRACT);
  return node && is_splat_of(operand(node, 0), 1) ? operand(node, 1) : NULL;
}

typedef struct {
  const Value *y;    /* the result of tanh or logistic */
  const Value *gain; /* what the slope is multiplied by, or NULL */
} Slope;

static bool is_tanh(const Value *y) {
  return y && made_by(y, OP_TANH);
}

/* 1 - y * y */
static bool match_square(const Value *root, Slope *found) {
  const Value *square = complemented(root);
  *found = (Slope){square && made_by(square, OP_MULTIPLY) ? operand(square->node, 0) : NULL};
  return is_tanh(found->y) && operand(square->node, 1) == found->y;
}

/* (1 - y) * rest, where the rest is y for a logistic, and 1 + y or g + g * y for a tanh */
static bool match_factors(const Value *complement, const Value *rest, Slope *found) {
  const Value *y = complemented(complement);
  *found = (Slope){y};
  if (y && made_by(y, OP_LOGISTIC)) return rest == y;
  if (!is_tanh(y) || !made_by(rest, OP_ADD)) return false;
  const Value *one = partner(rest, OP_ADD, y);
  if (one) return is_splat_of(one, 1);
  FOR_EACH (gain, rest->node->operands) {
    if (partner(operand(rest->node, 1 - gain_index), OP_MULTIPLY, gain) == y) found->gain = gain;
  }
  return found->gain != NULL;
}

/* t + t * y, where t = g * (1 - y) */
static bool match_terms(const Value *t, const Value *rest, Slope *found) {
  *found = (Slope){partner(rest, OP_MULTIPLY, t)};
  if (!is_tanh(found->y) || !made_by(t, OP_MULTIPLY)) return false;
  FOR_EACH (factor, t->node->operands) {
    if (complemented(factor) == found->y) found->gain = operand(t->node, 1 - factor_index);
  }
  return found->gain != NULL;
}

static bool match_slope(const Node *node, Slope *found) {
  if (node->op != OP_MULTIPLY && node->op != OP_ADD) return match_square(result(node, 0), found);
  bool (*match)(const Value *, const Value *, Slope *) = node->op == OP_ADD ? match_terms : match_factors;
  return match(operand(node, 0), operand(node, 1), found) || match(operand(node, 1), operand(node, 0), found);
}

bool raise_slope(Rewriter *rewriter, const Node *node) {
  Slope found;
  if (!match_slope(node, &found)) return false;
  Builder *b = &rewriter->builder;
  const Value *slope = build_slope(b, found.y->node->op, rewritten(rewriter, operand(found.y->node, 0)));
  if (found.gain) slope = build_binary(b, OP_MULTIPLY, rewritten(rewriter, found.gain), slope);
  return rewrite_replace(rewriter, result(node, 0), slope);
}
