#include "passes/tails.h"

#include "passes/match.h"
#include "passes/ranges.h"

/* A bias beyond the first holds its gate within 5% of 0 or 1, as those that keep a long memory are. From the second on,
 * the table of a GELU or a SiLU is 5% off. */
static const double SLOW_GATE_BIAS = 3, TAIL_BIAS = 2;

typedef enum {
  FEEDS_PRODUCT = 1,
  IS_SPREAD = 2, /* a gate that is broadcast, as in squeeze-and-excite, holds no memory */
  GATES = 4,     /* another signal is multiplied by it, and so is its error */
} Use;

static bool only_shifts_places(const Node *node) {
  return op_is_view(node->op) || node->op == OP_SLICE || node->op == OP_CONVERT;
}

static bool has_bias_beyond(Ranges *ranges, const Value *logits, double limit, int depth) {
  enum { DEEPEST = 6 };
  const Node *node = logits->node;
  if (logits->is_constant) return range_peak(range_of(ranges, logits)) > limit;
  if (!node || depth == DEEPEST) return false;
  if (only_shifts_places(node) || node->op == OP_NEGATE)
    return has_bias_beyond(ranges, operand(node, 0), limit, depth + 1);
  return (node->op == OP_ADD || node->op == OP_SUBTRACT) &&
         (has_bias_beyond(ranges, operand(node, 0), limit, depth + 1) ||
          has_bias_beyond(ranges, operand(node, 1), limit, depth + 1));
}

static bool is_exposed(Ranges *ranges, const Node *node, unsigned use) {
  if (node->op == OP_LOGISTIC)
    return !(use & IS_SPREAD) &&
           (!(use & FEEDS_PRODUCT) || has_bias_beyond(ranges, operand(node, 0), SLOW_GATE_BIAS, 0));
  if ((node->op != OP_GELU && node->op != OP_SILU) || use & FEEDS_PRODUCT) return false;
  return use & GATES || has_bias_beyond(ranges, operand(node, 0), TAIL_BIAS, 0);
}

static unsigned use_of_operands(const Node *node, unsigned use) {
  if (is_product(node) || node->op == OP_ATTENTION) return FEEDS_PRODUCT;
  if (node->op == OP_BROADCAST) return use | IS_SPREAD;
  if (op_is_view(node->op)) return use;
  if (node->op == OP_MULTIPLY && !operand(node, 0)->is_constant && !operand(node, 1)->is_constant)
    return (use & FEEDS_PRODUCT) | GATES;
  return use & (only_shifts_places(node) ? FEEDS_PRODUCT | GATES : FEEDS_PRODUCT);
}

const bool *find_exposed_tails(Arena *arena, const Region *region) {
  unsigned *uses = NEW_ARRAY(arena, unsigned, region->value_count);
  bool *is_found = NEW_ARRAY(arena, bool, region->nodes.count);
  Ranges *ranges = ranges_create(arena, region);
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    unsigned use = 0;
    FOR_EACH (value, node->results) use |= uses[value->id];
    is_found[i] = is_exposed(ranges, node, use);
    FOR_EACH (value, node->operands) uses[value->id] |= use_of_operands(node, use);
  }
  return is_found;
}
