/* Finds each argmax, argmin and top-k that lies between two products, and makes a ranking of it. */
#include "passes/rankings/rankings.h"

#include <math.h>

#include "ir/argmax.h"
#include "passes/bounds.h"
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/passes.h"
#include "passes/place.h"
#include "passes/raised.h"

typedef struct {
  const bool *is_inside; /* by node id */
  bool has_raised;
} RankingSearch;

bool counts_along(Arena *arena, const Value *constant, int axis) {
  if (!constant->is_constant || !is_number_type(dtype_of(constant))) return false;
  Arena *scratch = arena_child(arena);
  const Blob *numbers = constant_bytes(scratch, constant);
  int64_t step = dims_strides(shape_of(constant)).at[axis];
  bool counts = numbers != NULL;
  for (int64_t i = 0, end = elements_of(constant); i < end && counts; i++)
    counts = (int64_t)number_at(dtype_of(constant), numbers->data, i) == i / step % shape_of(constant).at[axis];
  arena_clear(scratch);
  return counts;
}

/* By node id: whether it follows one product, and feeds another. */
static const bool *find_inside(Arena *arena, const Region *region) {
  bool *follows = NEW_ARRAY(arena, bool, region->nodes.count);
  bool *feeds = NEW_ARRAY(arena, bool, region->nodes.count);
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->operands) {
      if (value->node && !value->is_constant)
        follows[node->id] |= follows[value->node->id] || node_multiply_adds(value->node) > 0;
    }
  }
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    FOR_EACH (value, node->operands) {
      if (value->node) feeds[value->node->id] |= feeds[i] || node_multiply_adds(node) > 0;
    }
    follows[i] &= feeds[i];
  }
  return follows;
}

static bool can_rank(const Value *x, int axis) {
  return is_model_float(dtype_of(x)) && elements_of(x) > 0 && shape_of(x).at[axis] <= MOST_POSITIONS;
}

static bool replace_with_ranking(Rewriter *rewriter, const Node *node, const Value *x, Op extreme) {
  Builder *b = &rewriter->builder;
  const Value *positions = build_ranking(b, x, node, extreme);
  Ints shape = shape_of(result(node, 0));
  return rewrite_replace_all(rewriter, node->results,
                             VALUES(build_reshape(b, build_take_along(b, x, positions), shape),
                                    build_reshape(b, build_convert(b, positions, dtype_of(result(node, 1))), shape)));
}

static bool raise_top_k(Rewriter *rewriter, const Node *node) {
  const Value *x = operand(node, 0);
  int64_t count = last_size(result(node, 0));
  return can_rank(x, rank_of(x) - 1) && count > 0 && count <= MOST_RANKED &&
         replace_with_ranking(rewriter, node, rewritten(rewriter, x), OP_MAX);
}

static bool raise_argmax(Rewriter *rewriter, const Node *node) {
  const Value *x = operand(node, 0);
  Ints axes = node_ints(node, ATTR_AXES);
  Op extreme = OP_MAX;
  if (node->results.count != 2 || axes.count != 1 || !can_rank(x, (int)axes.at[0]) ||
      !dtype_is_integer(dtype_of(result(node, 1))) || !region_is_argmax(node->regions.at[0], &extreme) ||
      !is_splat_of(operand(node, 2), extreme == OP_MAX ? -INFINITY : INFINITY) || !is_splat_of(operand(node, 3), 0) ||
      !counts_along(rewriter->builder.arena, operand(node, 1), (int)axes.at[0])) {
    return false;
  }
  Dims order = dims_other_axes(rank_of(x), axes);
  dims_append(&order, axes);
  return replace_with_ranking(rewriter, node, build_transpose(&rewriter->builder, rewritten(rewriter, x), VIEW(order)),
                              extreme);
}

static bool raise_ranking(Rewriter *rewriter, const Node *node) {
  RankingSearch *search = rewriter->context;
  if (node->op == OP_WHILE || node->op == OP_CASE) return rewrite_each_region(rewriter, node, raise_rankings);
  bool raises = search->is_inside[node->id] && ((node->op == OP_TOP_K && raise_top_k(rewriter, node)) ||
                                                (node->op == OP_REDUCE && raise_argmax(rewriter, node)));
  search->has_raised |= raises;
  return raises;
}

const Region *raise_rankings(Arena *arena, const Region *region) {
  RankingSearch search = {find_inside(arena, region)};
  region = rewrite_region(arena, region, raise_ranking, &search);
  return search.has_raised ? keep_positions_in_floats(arena, fold_bounds(arena, region, NULL)) : region;
}
