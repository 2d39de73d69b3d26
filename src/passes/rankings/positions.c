/* Follows positions through the ops that only move them, and gives each integer that holds them a twin in floats. An
 * integer stays only if something else, such as arithmetic or a result, still needs it. */
#include <math.h>

#include "passes/bounds.h"
#include "passes/match.h"
#include "passes/rankings/rankings.h"

typedef struct {
  Positions *known;      /* by value id */
  const bool *is_marked; /* by node id */
} Tracker;

static Positions of(const Rewriter *rewriter, const Value *value) {
  return ((const Tracker *)rewriter->context)->known[value->id];
}

static bool is_held_in_floats(Positions positions) {
  return positions.limit && dtype_of(positions.floats) == DT_F32;
}

/* Positions, or constant integers that are as small, in floats. Otherwise NULL. */
static const Value *comparable(Rewriter *rewriter, const Value *value) {
  Builder *b = &rewriter->builder;
  if (!value->is_constant) return is_held_in_floats(of(rewriter, value)) ? of(rewriter, value).floats : NULL;
  Bounds bounds = bounds_of_constant(b->arena, value);
  bool is_small = bounds.is_whole && MAX(-bounds.low, bounds.high) <= MOST_POSITIONS;
  return is_small ? build_convert(b, rewritten(rewriter, value), DT_F32) : NULL;
}

bool casts_to_integers(const Node *node) {
  return node->op == OP_CONVERT && is_model_float(dtype_of(operand(node, 0))) &&
         dtype_is_integer(dtype_of(result(node, 0))) && !result(node, 0)->is_constant;
}

const Value *build_truncated(Builder *b, const Value *x) {
  const Node *maker = strip_moves(x)->node;
  Op op = maker ? maker->op : OP_COUNT;
  if (op == OP_FLOOR || op == OP_CEIL || op == OP_ROUND_EVEN || op == OP_ROUND_AWAY || op == OP_RANKING) return x;
  return build_binary(b, OP_SUBTRACT, build_unary(b, OP_FLOOR, build_with_number(b, OP_MAX, x, 0)),
                      build_unary(b, OP_FLOOR, build_with_number(b, OP_MAX, build_unary(b, OP_NEGATE, x), 0)));
}

static bool rearranges(Op op) {
  return op_is_view(op) || op == OP_SLICE || op == OP_CONCATENATE || op == OP_REVERSE;
}

/* Coordinates, as bilinear sampling computes them. Float16 rounds those beyond MOST_POSITIONS, but what they index is
 * smaller, so they end up clamped or masked all the same. */
static Positions follow_coordinates(Rewriter *rewriter, const Node *node) {
  Builder *b = &rewriter->builder;
  const Value *y = result(node, 0);
  if (dtype_of(y) != DT_I32 && dtype_of(y) != DT_I64) return (Positions){0};
  if (casts_to_integers(node)) {
    if (!((const Tracker *)rewriter->context)->is_marked[node->id]) return (Positions){0};
    return (Positions){NO_LIMIT, build_truncated(b, build_convert(b, rewritten(rewriter, operand(node, 0)), DT_F32))};
  }
  if (node->op == OP_CONVERT)
    return of(rewriter, operand(node, 0)).limit == NO_LIMIT ? of(rewriter, operand(node, 0)) : (Positions){0};
  Ints arithmetic = INTS(OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_MIN, OP_MAX, OP_CLAMP, OP_SELECT);
  bool has_coordinates = false;
  FOR_EACH (value, node->operands) has_coordinates |= of(rewriter, value).limit == NO_LIMIT;
  if (!has_coordinates || !(rearranges(node->op) || ints_contain(arithmetic, node->op))) return (Positions){0};
  Values floats = {0};
  FOR_EACH (value, node->operands) {
    const Value *twin = dtype_of(value) == DT_BOOL ? rewritten(rewriter, value) : comparable(rewriter, value);
    if (!twin) return (Positions){0};
    PUSH(b->arena, floats, twin);
  }
  return (Positions){NO_LIMIT, build_op(b, node->op, floats, node->attrs, (Type){DT_F32, shape_of(y)})};
}

static Positions follow_positions(Rewriter *rewriter, const Node *node) {
  const Value *y = result(node, 0);
  if (node->op == OP_RANKING) return (Positions){last_size(operand(node, 0)), rewritten(rewriter, y)};
  bool follows_ranking = of(rewriter, operand(node, 0)).limit && of(rewriter, operand(node, 0)).limit != NO_LIMIT;
  if (!follows_ranking) return follow_coordinates(rewriter, node);
  if (node->op == OP_CONVERT) {
    Positions from = of(rewriter, operand(node, 0));
    bool is_exact = dtype_of(y) == DT_F32 ||
                    (dtype_is_integer(dtype_of(y)) && (double)from.limit - 1 <= bounds_of_type(dtype_of(y)).high);
    return is_exact && from.limit ? from : (Positions){0};
  }
  if (!rearranges(node->op)) return (Positions){0};
  int64_t limit = 0;
  DType dtype = dtype_of(of(rewriter, operand(node, 0)).floats);
  Values floats = {0};
  FOR_EACH (value, node->operands) {
    if (!of(rewriter, value).limit || dtype_of(of(rewriter, value).floats) != dtype) return (Positions){0};
    limit = MAX(limit, of(rewriter, value).limit);
    PUSH(rewriter->builder.arena, floats, of(rewriter, value).floats);
  }
  return (Positions){limit, build_op(&rewriter->builder, node->op, floats, node->attrs, (Type){dtype, shape_of(y)})};
}

/* NULL to keep the node. */
static const Value *in_floats(Rewriter *rewriter, const Node *node) {
  Builder *b = &rewriter->builder;
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  Op op = OP_COUNT;
  bool converts_exactly = of(rewriter, x).limit && (of(rewriter, x).limit != NO_LIMIT || dtype_is_float(dtype_of(y)));
  if (node->op == OP_CONVERT && converts_exactly) return build_convert(b, of(rewriter, x).floats, dtype_of(y));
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
  Positions *known = ((Tracker *)rewriter->context)->known;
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

const Region *keep_positions_in_floats(Arena *arena, const Region *region, const bool *is_marked) {
  Tracker tracker = {NEW_ARRAY(arena, Positions, region->value_count), is_marked};
  return rewrite_region(arena, region, keep_in_floats, &tracker);
}
