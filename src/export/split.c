#include "export/split.h"

#include <math.h>

#include "export/side.h"
#include "ir/rewrite.h"
#include "lower/lower.h"
#include "passes/place.h"

/* The last row of a table for an input whose range nothing tells, such as a position that only rotates. */
static const double DEFAULT_LAST_POSITION = 4095;

static bool is_constant(const Node *node) {
  return node->results.count && result(node, 0)->is_constant;
}

static bool is_lookup(Op op) {
  return op == OP_GATHER || op == OP_DYNAMIC_SLICE || op == OP_DYNAMIC_UPDATE_SLICE;
}

/* An embedding, or a real product, is where the model starts. */
static bool may_be_side_work(const Node *node, const bool *is_side_value) {
  if (node->has_effects || !node->results.count || op_is(node->op, OP_OPAQUE)) return false;
  FOR_EACH (value, node->operands) {
    if (!value->is_constant && !is_side_value[value->id]) return false;
  }
  const Value *made = result(node, 0);
  return !dtype_is_float(dtype_of(made)) ||
         (!is_lookup(node->op) && node_multiply_adds(node) <= (double)elements_of(made));
}

const bool *find_side_work(Arena *arena, const Region *region) {
  bool *is_side_value = NEW_ARRAY(arena, bool, region->value_count);
  FOR_EACH (param, region->params) is_side_value[param->id] = bounds_of_type(dtype_of(param)).is_whole;
  FOR_EACH (node, region->nodes) {
    bool may = !is_constant(node) && may_be_side_work(node, is_side_value);
    FOR_EACH (value, node->results) is_side_value[value->id] = may;
  }
  bool *is_side = NEW_ARRAY(arena, bool, region->nodes.count);
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    if (!node->results.count || !is_side_value[result(node, 0)->id]) continue;
    is_side[i] |=
        !dtype_is_float(dtype_of(result(node, 0))) || node->op == OP_SIN || node->op == OP_COS || lower_refusal(node);
    FOR_EACH (value, node->operands) {
      if (is_side[i] && value->node && !value->is_constant) is_side[value->node->id] = true;
    }
  }
  return is_side;
}

/* ---- Ranges ---- */

/* How a value is used. */
typedef struct {
  double last; /* the last that fits what it indexes; infinite if it indexes nothing */
  bool needs_table;
} Use;

static void limit(Use *uses, const Value *index, double last) {
  if (last > 0) uses[index->id].last = MIN(uses[index->id].last, last);
}

static void limit_indices(Use *uses, const Node *node) {
  Ints shape = shape_of(operand(node, 0));
  if (node->op == OP_GATHER) {
    Ints map = node_ints(node, ATTR_INDEX_MAP);
    if (map.count != 1) return;
    limit(uses, operand(node, 1), (double)(shape.at[map.at[0]] - node_ints(node, ATTR_SLICE_SIZES).at[map.at[0]]));
    return;
  }
  bool updates = node->op == OP_DYNAMIC_UPDATE_SLICE;
  Ints window = shape_of(updates ? operand(node, 1) : result(node, 0));
  FOR_EACH (size, shape) limit(uses, operand(node, 1 + updates + size_index), (double)(size - window.at[size_index]));
}

/* index + offset must fit too. */
static void pass_limit_back(Arena *arena, Use *uses, const Node *node) {
  double last = uses[result(node, 0)->id].last;
  if (isinf(last)) return;
  if (op_is_view(node->op) || node->op == OP_CONVERT || node->op == OP_SLICE) limit(uses, operand(node, 0), last);
  for (int side = 0; side < 2; side++) {
    if (node->op == OP_SELECT) limit(uses, operand(node, 1 + side), last);
    if (node->op == OP_ADD && operand(node, side)->is_constant) {
      limit(uses, operand(node, 1 - side), last - bounds_of_constant(arena, operand(node, side)).high);
    }
  }
}

static Bounds range_for(const Value *param, Use use, const Blob *example) {
  Bounds most = bounds_of_type(dtype_of(param));
  if (!dtype_is_integer(dtype_of(param))) return most;
  Bounds seen = bounds_of_array(param->type, example);
  bool is_mask = seen.low >= 0 && seen.high == 1 && elements_of(param) > 2;
  if (isinf(use.last) && use.needs_table && dtype_bits(dtype_of(param)) > 8)
    use.last = is_mask ? 1 : DEFAULT_LAST_POSITION;
  Bounds range = {true, INT32_MIN, INT32_MAX};
  if (!isinf(use.last))
    range = (Bounds){true, seen.low < 0 ? MIN(seen.low, -use.last - 1) : 0, MAX(use.last, seen.high)};
  return (Bounds){true, MAX(range.low, most.low), MIN(range.high, most.high)};
}

Bounds *assume_ranges(Arena *arena, const Region *region, Blob *const *arguments) {
  const bool *is_side = find_side_work(arena, region);
  Use *uses = NEW_ARRAY(arena, Use, region->value_count);
  for (int i = 0; i < region->value_count; i++) uses[i].last = INFINITY;
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    if (!node->results.count || is_constant(node)) continue;
    if (is_lookup(node->op)) limit_indices(uses, node);
    pass_limit_back(arena, uses, node);
    bool needs_table = is_side[i] && (uses[result(node, 0)->id].needs_table || !side_has_kernel(node));
    FOR_EACH (value, node->operands) uses[value->id].needs_table |= needs_table;
  }
  Bounds *ranges = NEW_ARRAY(arena, Bounds, region->params.count);
  FOR_EACH (param, region->params) ranges[param->index] = range_for(param, uses[param->id], arguments[param->index]);
  return ranges;
}

/* ---- The split ---- */

typedef struct {
  Rewriter model;
  bool *is_copied; /* by value id */
  Values crossing; /* the values that become the model's parameters */
} Splitter;

static void copy_node(Splitter *s, const Node *node);

/* A view of side work is repeated in the model, so that a mask crosses before it is broadcast. */
static void make_available(Splitter *s, const Value *value) {
  if (s->is_copied[value->id]) return;
  if (value->node && op_is_view(value->node->op)) {
    copy_node(s, value->node);
    return;
  }
  s->is_copied[value->id] = true;
  rewrite_replace(&s->model, value, build_param(&s->model.builder, value->type));
  PUSH(s->model.builder.arena, s->crossing, value);
}

static void copy_node(Splitter *s, const Node *node) {
  FOR_EACH (value, node->operands) make_available(s, value);
  Node tagged = *node;
  tagged.location.layer = node->id;
  rewrite_keep(&s->model, &tagged);
  FOR_EACH (value, node->results) s->is_copied[value->id] = true;
}

static const char *reason_against(const Node *node) {
  if (node->op == OP_WHILE) return "a loop must have a fixed count, and be short enough to unroll";
  if (node->op == OP_CASE) return "the NPU cannot branch; use jnp.where";
  if (node->op == OP_REDUCE && node->results.count > 1)
    return "an argmax or argmin on the NPU would compare rounded values";
  if (node->has_effects || !node->results.count) return "it has an effect, such as printing or a callback";
  return lower_refusal(node);
}

/* Of the ops that only handle an obstacle's integers, the message would tell nothing new. */
static void find_obstacles(Arena *arena, const Region *region, const bool *is_side, Obstacles *obstacles) {
  bool *is_refused = NEW_ARRAY(arena, bool, region->nodes.count);
  FOR_EACH (node, region->nodes) {
    const char *reason = is_constant(node) || is_side[node->id] ? NULL : reason_against(node);
    if (!reason) continue;
    is_refused[node->id] = true;
    bool only_follows = false;
    FOR_EACH (value, node->operands) {
      only_follows |= value->node && is_refused[value->node->id] && !dtype_is_float(dtype_of(value));
    }
    if (!only_follows || !op_is(node->op, OP_ELEMENTWISE | OP_MOVES)) obstacles_add(obstacles, node, reason);
  }
}

Split split_program(Arena *arena, const Region *region, Obstacles *obstacles) {
  const bool *is_side = find_side_work(arena, region);
  find_obstacles(arena, region, is_side, obstacles);
  Splitter s = {rewrite_begin(arena, region, NULL), NEW_ARRAY(arena, bool, region->value_count)};
  FOR_EACH (node, region->nodes) {
    if (!is_side[node->id]) copy_node(&s, node);
  }
  Split split = {.is_from_model = NEW_ARRAY(arena, bool, region->results.count)};
  Values from_model = {0};
  FOR_EACH (value, region->results) {
    split.is_from_model[value_index] = value->node && !value->is_constant && !is_side[value->node->id];
    if (split.is_from_model[value_index]) {
      PUSH(arena, from_model, rewritten(&s.model, value));
    } else {
      PUSH(arena, s.crossing, value);
    }
  }
  split.model = region_prune(arena, build_end(&s.model.builder, from_model));

  Rewriter side = rewrite_begin_with_params(arena, region, NULL);
  FOR_EACH (node, region->nodes) {
    if (is_side[node->id] || is_constant(node)) rewrite_keep(&side, node);
  }
  split.side = region_prune(arena, build_end(&side.builder, rewritten_all(&side, s.crossing)));
  return split;
}
