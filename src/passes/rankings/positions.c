/* Follows positions through the ops that only move them, and gives each integer that holds them a twin in floats. An
 * integer stays only if something else, such as arithmetic or a result, still needs it. */
#include <math.h>

#include "passes/bounds.h"
#include "passes/match.h"
#include "passes/rankings/rankings.h"

static Positions of(const Rewriter *rewriter, const Value *value) {
  return ((const Positions *)rewriter->context)[value->id];
}

static bool rearranges(Op op) {
  return op_is_view(op) || op == OP_SLICE || op == OP_CONCATENATE || op == OP_REVERSE;
}

static Positions follow_positions(Rewriter *rewriter, const Node *node) {
  const Value *y = result(node, 0);
  if (node->op == OP_RANKING) return (Positions){last_size(operand(node, 0)), rewritten(rewriter, y)};
  if (node->op == OP_CONVERT) {
    Positions from = of(rewriter, operand(node, 0));
    bool is_exact = dtype_of(y) == DT_F32 ||
                    (dtype_is_integer(dtype_of(y)) && (double)from.limit - 1 <= bounds_of_type(dtype_of(y)).high);
    return is_exact && from.limit ? from : (Positions){0};
  }
  if (!rearranges(node->op)) return (Positions){0};
  int64_t limit = 0;
  Values floats = {0};
  FOR_EACH (value, node->operands) {
    if (!of(rewriter, value).limit) return (Positions){0};
    limit = MAX(limit, of(rewriter, value).limit);
    PUSH(rewriter->builder.arena, floats, of(rewriter, value).floats);
  }
  return (Positions){limit, build_op(&rewriter->builder, node->op, floats, node->attrs, (Type){DT_F32, shape_of(y)})};
}

/* Positions, or constant integers that are as small, in floats. Otherwise NULL. */
static const Value *comparable(Rewriter *rewriter, const Value *value) {
  Builder *b = &rewriter->builder;
  if (!value->is_constant) return of(rewriter, value).floats;
  Bounds bounds = bounds_of_constant(b->arena, value);
  bool is_small = bounds.is_whole && MAX(-bounds.low, bounds.high) <= MOST_POSITIONS;
  return is_small ? build_convert(b, rewritten(rewriter, value), DT_F32) : NULL;
}

/* NULL to keep the node. */
static const Value *in_floats(Rewriter *rewriter, const Node *node) {
  Builder *b = &rewriter->builder;
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  Op op = OP_COUNT;
  if (node->op == OP_CONVERT && of(rewriter, x).limit) return build_convert(b, of(rewriter, x).floats, dtype_of(y));
  if (node->op == OP_COMPARE && (of(rewriter, x).limit || of(rewriter, operand(node, 1)).limit)) {
    const Value *first = comparable(rewriter, x);
    const Value *second = comparable(rewriter, operand(node, 1));
    return first && second ? build_compare(b, (Direction)node_int(node, ATTR_DIRECTION), first, second) : NULL;
  }
  /* The NPU reduces no booleans, as in (positions == expert).any(). */
  if (node->op == OP_REDUCE && node->results.count == 1 && of(rewriter, x).is_chosen &&
      region_is_binary_op(node->regions.at[0], &op) && (op == OP_OR || op == OP_AND) &&
      is_splat_of(operand(node, 1), op == OP_AND)) {
    const Value *ones = build_convert(b, rewritten(rewriter, x), DT_F32);
    ones = build_reduce(b, op == OP_OR ? OP_MAX : OP_MIN, ones, node_ints(node, ATTR_AXES),
                        op == OP_OR ? -INFINITY : INFINITY);
    return build_compare(b, COMPARE_GT, ones, build_splat(b, ones->type, 0));
  }
  return NULL;
}

static bool keep_in_floats(Rewriter *rewriter, const Node *node) {
  Positions *known = rewriter->context;
  if (node->results.count != 1 || !node->operands.count || node->op == OP_WHILE || node->op == OP_CASE)
    return rewrite_keep(rewriter, node);
  if (index_by_positions(rewriter, node, known)) return true;
  const Value *y = result(node, 0);
  const Value *replacement = in_floats(rewriter, node);
  if (replacement) {
    rewrite_replace(rewriter, y, replacement);
  } else {
    rewrite_keep(rewriter, node);
  }
  known[y->id] = follow_positions(rewriter, node);
  FOR_EACH (value, node->operands)
    known[y->id].is_chosen |= dtype_of(y) == DT_BOOL && (known[value->id].limit || known[value->id].is_chosen);
  return true;
}

const Region *keep_positions_in_floats(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, keep_in_floats, NEW_ARRAY(arena, Positions, region->value_count));
}
