/* Which values of a region are rounded, and the region as it would be if none were. */
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/quantized.h"
#include "passes/raised.h"

int grid_bits(Grid grid) {
  return grid.highest - grid.lowest <= UINT8_MAX ? 8 : 16;
}

bool node_rounds(const Node *node) {
  if (node->op == OP_ATTENTION)
    return node_float(node, ATTR_SCORE_SCALE) != 0 || node_float(node, ATTR_WEIGHT_SCALE) != 0;
  return node->op == OP_QUANTIZE || node->op == OP_DYNAMIC_QUANTIZE;
}

bool has_quantized_activations(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (node_rounds(node)) return true;
  }
  return false;
}

static bool any_is_marked(Values values, const bool *marks) {
  FOR_EACH (value, values) {
    if (marks[value->id]) return true;
  }
  return false;
}

static void mark_all(Values values, bool *marks) {
  FOR_EACH (value, values) marks[value->id] = true;
}

/* These need no calibrated range for their result: they keep their operand's, or the weights bound it. */
static bool bounds_its_result(const Node *node) {
  bool is_bias = node->op == OP_ADD && operand(node, 1)->is_constant && operand(node, 0)->node &&
                 is_product(operand(node, 0)->node);
  return op_is(node->op, OP_MOVES) || node->op == OP_REDUCE_WINDOW || is_product(node) || is_bias;
}

const bool *find_fixed_point_values(Arena *arena, const Region *region) {
  bool *precedes_rounding = NEW_ARRAY(arena, bool, region->value_count);
  bool *is_fixed = NEW_ARRAY(arena, bool, region->value_count);
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    if (node->op == OP_QUANTIZE || any_is_marked(node->results, precedes_rounding))
      mark_all(node->operands, precedes_rounding);
  }
  FOR_EACH (node, region->nodes) {
    if (node->op == OP_WHILE || node->op == OP_CASE) continue;
    bool has_range = any_is_marked(node->results, precedes_rounding) || bounds_its_result(node);
    if (node->op == OP_QUANTIZE || (has_range && any_is_marked(node->operands, is_fixed)))
      mark_all(node->results, is_fixed);
  }
  return is_fixed;
}

static bool skip_rounding(Rewriter *rewriter, const Node *node) {
  if (!node_rounds(node)) return false;
  Builder *b = &rewriter->builder;
  Values operands = rewritten_all(rewriter, node->operands);
  const Value *y = operands.at[0];
  if (node->op == OP_ATTENTION) {
    Attention attention = node_attention(node, operands);
    attention.score_grid = attention.weight_grid = (Grid){0};
    y = build_attention(b, attention);
  } else if (node->op == OP_QUANTIZE) {
    Grid grid = node_grid(node);
    y = build_with_number(b, OP_MAX, y, (double)grid.lowest * grid.scale);
    y = build_with_number(b, OP_MIN, y, (double)grid.highest * grid.scale);
  }
  return rewrite_replace(rewriter, result(node, 0), y);
}

const Region *without_rounding(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, skip_rounding, NULL);
}
