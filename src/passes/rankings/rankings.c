/* Finds each argmax, argmin and top-k that lies between two products, or ends an export, and makes a ranking of it. */
#include "passes/rankings/rankings.h"

#include <math.h>

#include "ir/argmax.h"
#include "passes/bounds.h"
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/passes.h"
#include "passes/place.h"
#include "passes/raised.h"

/* By node id: whether the NPU should make its integers. */
typedef const bool *Marker(Arena *arena, const Region *region);

typedef struct {
  const bool *is_marked; /* by node id */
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

static const bool *find_users_of_data(Arena *arena, const Region *region) {
  const bool *is_data = find_float_data(arena, region);
  bool *uses_data = NEW_ARRAY(arena, bool, region->nodes.count);
  FOR_EACH (node, region->nodes) uses_data[node->id] = node->operands.count && is_data[operand(node, 0)->id];
  return uses_data;
}

static bool can_rank(const Value *x) {
  return is_model_float(dtype_of(x)) && elements_of(x) > 0;
}

static bool replace_with_ranking(Rewriter *rewriter, const Node *node, const Value *x, Op extreme) {
  Builder *b = &rewriter->builder;
  const Value *positions = build_ranking(b, x, node, extreme, last_size(x) <= MOST_POSITIONS ? DT_F32 : DT_I32);
  Ints shape = shape_of(result(node, 0));
  return rewrite_replace_all(rewriter, node->results,
                             VALUES(build_reshape(b, build_take_along(b, x, positions), shape),
                                    build_reshape(b, build_convert(b, positions, dtype_of(result(node, 1))), shape)));
}

static bool raise_top_k(Rewriter *rewriter, const Node *node) {
  const Value *x = operand(node, 0);
  int64_t count = last_size(result(node, 0));
  return can_rank(x) && count > 0 && replace_with_ranking(rewriter, node, rewritten(rewriter, x), OP_MAX);
}

static bool raise_argmax(Rewriter *rewriter, const Node *node) {
  const Value *x = operand(node, 0);
  Ints axes = node_ints(node, ATTR_AXES);
  Op extreme = OP_MAX;
  if (node->results.count != 2 || axes.count != 1 || !can_rank(x) || !dtype_is_integer(dtype_of(result(node, 1))) ||
      !region_is_argmax(node->regions.at[0], &extreme) ||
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
  search->has_raised |= search->is_marked[node->id] && casts_to_integers(node);
  bool raises = search->is_marked[node->id] && ((node->op == OP_TOP_K && raise_top_k(rewriter, node)) ||
                                                (node->op == OP_REDUCE && raise_argmax(rewriter, node)));
  search->has_raised |= raises;
  return raises;
}

static const Region *raise_marked(Arena *arena, const Region *region, Marker *marker) {
  RankingSearch search = {marker(arena, region)};
  region = rewrite_region(arena, region, raise_ranking, &search);
  if (!search.has_raised) return region;
  region = fold_bounds(arena, region, NULL);
  return keep_positions_in_floats(arena, region, marker(arena, region));
}

const Region *raise_rankings(Arena *arena, const Region *region) {
  return raise_marked(arena, region, find_inside);
}

/* A ranking whose positions are wanted as integers is made as such, which spares the NPU a slow cast. */
static const Value *ranking_in_integers(Builder *b, const Node *ranking) {
  Builder body = build_begin(b->arena, ranking->location);
  const Value *x = build_param(&body, operand(ranking, 0)->type);
  const Value *y = build_convert(&body, build_inline(&body, ranking->regions.at[0], VALUES(x)).at[0], DT_I32);
  const Region *region = simplify(b->arena, build_end(&body, VALUES(y)));
  return result(build_node(b, OP_RANKING, ranking->operands, ranking->attrs, REGIONS(region), TYPES(y->type)), 0);
}

/* The rounding is an op of its own, since verification must know that it jumps. */
static bool raise_cast(Rewriter *rewriter, const Node *node) {
  const bool *is_marked = rewriter->context;
  if (node->op == OP_WHILE || node->op == OP_CASE) return rewrite_keep(rewriter, node);
  if (!is_marked[node->id] || !casts_to_integers(node)) return false;
  Builder *b = &rewriter->builder;
  const Value *x = build_convert(b, rewritten(rewriter, operand(node, 0)), DT_F32);
  const Value *y = result(node, 0);
  Bounds range = bounds_of_type(dtype_of(y));
  const Node *ranking = made_by(x, OP_RANKING);
  if (ranking && (double)last_size(operand(ranking, 0)) - 1 <= range.high)
    return rewrite_replace(rewriter, y, build_convert(b, ranking_in_integers(b, ranking), dtype_of(y)));
  bool is_narrow = dtype_bits(dtype_of(y)) <= 8;
  if (is_narrow || range.low == 0) x = build_with_number(b, OP_MAX, x, range.low);
  if (is_narrow) x = build_with_number(b, OP_MIN, x, range.high);
  x = range.low == 0 ? build_unary(b, OP_FLOOR, x) : build_truncated(b, x);
  return rewrite_replace(rewriter, y, build_to_integers(b, x, dtype_of(y)));
}

const Region *raise_integer_results(Arena *arena, const Region *region) {
  region = simplify(arena, raise_marked(arena, region, find_users_of_data));
  return simplify(arena, rewrite_region(arena, region, raise_cast, (void *)find_users_of_data(arena, region)));
}
