/* The HTP's sigmoid is within 0.0006 of the curve, and within 0.004 once it is folded into a product. That suits a gate
 * on a signal, but it is exactly 0 for a probability of 0.002. */
#include "lower/legalize/legalize.h"
#include "passes/match.h"
#include "passes/ranges.h"

/* A bias beyond this holds its gate within 5% of 0 or 1, as those that keep a long memory are. */
static const double SLOW_GATE_BIAS = 3;

static bool has_large_bias(Ranges *ranges, const Value *logits, int depth) {
  enum { DEEPEST = 6 };
  const Node *node = logits->node;
  if (logits->is_constant) return range_peak(range_of(ranges, logits)) > SLOW_GATE_BIAS;
  if (!node || depth == DEEPEST) return false;
  if (op_is_view(node->op) || node->op == OP_SLICE || node->op == OP_CONVERT || node->op == OP_NEGATE)
    return has_large_bias(ranges, operand(node, 0), depth + 1);
  return (node->op == OP_ADD || node->op == OP_SUBTRACT) &&
         (has_large_bias(ranges, operand(node, 0), depth + 1) || has_large_bias(ranges, operand(node, 1), depth + 1));
}

const bool *find_exact_sigmoids(Arena *arena, const Region *graph) {
  enum { FEEDS_PRODUCT = 1, IS_SPREAD = 2 }; /* a gate that is broadcast, as in squeeze-and-excite, holds no memory */
  unsigned *uses = NEW_ARRAY(arena, unsigned, graph->value_count);
  bool *is_exact = NEW_ARRAY(arena, bool, graph->nodes.count);
  Ranges *ranges = ranges_create(arena, graph);
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    const Node *node = graph->nodes.at[i];
    unsigned use = uses[result(node, 0)->id];
    if (node->op == OP_LOGISTIC && !(use & IS_SPREAD))
      is_exact[i] = !(use & FEEDS_PRODUCT) || has_large_bias(ranges, operand(node, 0), 0);
    if (!op_is_view(node->op)) use &= FEEDS_PRODUCT;
    if (is_product(node) || node->op == OP_ATTENTION) use = FEEDS_PRODUCT;
    if (node->op == OP_BROADCAST) use |= IS_SPREAD;
    FOR_EACH (value, node->operands) uses[value->id] |= use;
  }
  return is_exact;
}

/* exp(min(x, 0)) * sigmoid(|x|). The second factor is at least 1/2, so its error is small beside it. */
const Value *legalize_logistic(Legalizer *z, const Node *node, Values operands) {
  if (!z->is_exact_sigmoid[node->id] || !is_for_htp(z->target) ||
      !must_avoid(z->target, FAULT_SIGMOID_TAIL, z->numbers))
    return NULL;
  Builder *b = z->builder;
  const Value *x = operands.at[0];
  return build_binary(b, OP_MULTIPLY, build_unary(b, OP_EXP, build_with_number(b, OP_MIN, x, 0)),
                      build_unary(b, OP_LOGISTIC, build_unary(b, OP_ABS, x)));
}
