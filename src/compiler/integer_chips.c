#include "compiler/integer_chips.h"

#include "lower/fixed/fixed.h"
#include "passes/match.h"

static bool any_is_marked(Values values, const bool *marks) {
  FOR_EACH (value, values) {
    if (marks[value->id]) return true;
  }
  return false;
}

static void mark_all(Values values, bool *marks) {
  FOR_EACH (value, values) marks[value->id] = true;
}

void find_integer_nodes(Arena *arena, const Region *region, Map *nodes) {
  bool *precedes_rounding = NEW_ARRAY(arena, bool, region->value_count);
  bool *is_integer = NEW_ARRAY(arena, bool, region->value_count);
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    if (node->op == OP_QUANTIZE || any_is_marked(node->results, precedes_rounding)) {
      mark_all(node->operands, precedes_rounding);
    }
  }
  FOR_EACH (node, region->nodes) {
    if (node->op == OP_WHILE || node->op == OP_CASE) {
      FOR_EACH (inner, node->regions) find_integer_nodes(arena, inner, nodes);
      continue;
    }
    bool is_bias = node->op == OP_ADD && operand(node, 1)->is_constant && operand(node, 0)->node &&
                   is_product(operand(node, 0)->node);
    bool has_encoding = any_is_marked(node->results, precedes_rounding) || op_is(node->op, OP_MOVES) ||
                        node->op == OP_REDUCE_WINDOW || is_product(node) || is_bias;
    if (node->op != OP_QUANTIZE && !(has_encoding && any_is_marked(node->operands, is_integer))) continue;
    mark_all(node->results, is_integer);
    *map_slot(arena, nodes, (uintptr_t)node) = node;
  }
}

const char *float_refusal(Arena *arena, const Chip *chip) {
  return arena_printf(arena,
                      "%s (Hexagon v%d) takes no floats, so it needs quantized activations as well as weights; "
                      "jax_qnn.quantize(f, calibration, scheme=\"w8a8\") gives it both",
                      chip->name, chip->arch);
}

Spelling spelling_for_chip(Arena *arena, Spelling spelling, const Chip *chip) {
  enum { FIRST_WITH_WIDE_WEIGHTS = 73 };
  return chip->arch < FIRST_WITH_WIDE_WEIGHTS ? spelling_with(arena, spelling, narrow_weights()) : spelling;
}
