#include "passes/conditioning.h"

#include "passes/match.h"
#include "passes/place.h"

static bool is_whole_number(const Value *value) {
  return made_by(value, OP_FLOOR) || made_by(value, OP_CEIL) || made_by(value, OP_ROUND_EVEN) ||
         made_by(value, OP_ROUND_AWAY);
}

/* round(y), or round(y) * period */
static bool is_whole_periods(const Value *value) {
  const Node *product = made_by(value, OP_MULTIPLY);
  for (int side = 0; product && side < 2; side++) {
    if (operand(product, side)->is_constant) return is_whole_number(operand(product, 1 - side));
  }
  return is_whole_number(value);
}

static bool reduces_range(const Node *node) {
  if (node->op == OP_REMAINDER) return dtype_is_float(dtype_of(result(node, 0)));
  return node->op == OP_SUBTRACT && (is_whole_periods(operand(node, 0)) || is_whole_periods(operand(node, 1)));
}

static bool solves(const Node *node) {
  return node->op == OP_CUSTOM_CALL || node->op == OP_CHOLESKY || node->op == OP_TRIANGULAR_SOLVE;
}

static bool passes_digits_on(const Node *node) {
  return op_is(node->op, OP_ELEMENTWISE) || op_is(node->op, OP_MOVES);
}

const bool *find_ill_conditioned(Arena *arena, const Region *region) {
  bool *is_rounded = NEW_ARRAY(arena, bool, region->nodes.count);
  bool *is_found = NEW_ARRAY(arena, bool, region->nodes.count);
  FOR_EACH (node, region->nodes) {
    bool follows = reduces_range(node);
    is_rounded[node->id] = node_multiply_adds(node) > 0;
    FOR_EACH (value, node->operands) {
      if (!value->node || value->is_constant) continue;
      is_rounded[node->id] |= is_rounded[value->node->id];
      follows |= is_found[value->node->id] && passes_digits_on(node);
    }
    is_found[node->id] = follows && !is_rounded[node->id];
  }
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    FOR_EACH (value, is_found[i] || solves(node) ? node->operands : NO_VALUES) {
      if (value->node && passes_digits_on(value->node)) is_found[value->node->id] |= !is_rounded[value->node->id];
    }
  }
  return is_found;
}
