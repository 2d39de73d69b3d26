#include "compiler/standalone.h"

#include "ir/rewrite.h"
#include "lower/lower.h"
#include "passes/raised.h"

static bool is_constant(const Node *node) {
  return node->results.count && result(node, 0)->is_constant;
}

bool op_looks_up(Op op) {
  return op == OP_GATHER || op == OP_DYNAMIC_SLICE || op == OP_DYNAMIC_UPDATE_SLICE;
}

/* An embedding, or a real product, is where the model starts. */
static bool may_be_prelude_work(const Node *node, const bool *may_be_in_prelude) {
  if (node->has_effects || !node->results.count || op_is(node->op, OP_OPAQUE)) return false;
  FOR_EACH (value, node->operands) {
    if (!value->is_constant && !may_be_in_prelude[value->id]) return false;
  }
  const Value *made = result(node, 0);
  return !dtype_is_float(dtype_of(made)) ||
         (!op_looks_up(node->op) && node_multiply_adds(node) <= (double)elements_of(made));
}

const bool *find_prelude_work(Arena *arena, const Region *region) {
  bool *may_be_in_prelude = NEW_ARRAY(arena, bool, region->value_count);
  FOR_EACH (param, region->params) may_be_in_prelude[param->id] = bounds_of_type(dtype_of(param)).is_whole;
  FOR_EACH (node, region->nodes) {
    bool may = !is_constant(node) && may_be_prelude_work(node, may_be_in_prelude);
    FOR_EACH (value, node->results) may_be_in_prelude[value->id] = may;
  }
  bool *is_prelude = NEW_ARRAY(arena, bool, region->nodes.count);
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    if (!node->results.count || !may_be_in_prelude[result(node, 0)->id]) continue;
    is_prelude[i] |=
        !dtype_is_float(dtype_of(result(node, 0))) || node->op == OP_SIN || node->op == OP_COS || lower_refusal(node);
    FOR_EACH (value, node->operands) {
      if (is_prelude[i] && value->node && !value->is_constant) is_prelude[value->node->id] = true;
    }
  }
  return is_prelude;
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
static void find_obstacles(Arena *arena, const Region *region, const bool *is_prelude, BanReason ban_reason,
                           void *context, Obstacles *obstacles) {
  bool *is_refused = NEW_ARRAY(arena, bool, region->nodes.count);
  FOR_EACH (node, region->nodes) {
    const char *reason = is_constant(node) || is_prelude[node->id] ? NULL : reason_against(node);
    if (!reason) reason = ban_reason(context, node);
    if (!reason) continue;
    is_refused[node->id] = true;
    bool only_follows = false;
    FOR_EACH (value, node->operands) {
      only_follows |= value->node && is_refused[value->node->id] && !dtype_is_float(dtype_of(value));
    }
    if (!only_follows || !op_is(node->op, OP_ELEMENTWISE | OP_MOVES)) obstacles_add(obstacles, node, reason);
  }
}

/* ---- The graph ---- */

typedef struct {
  Rewriter graph;
  const bool *is_prelude;
} StandalonePlacer;

static bool is_prelude_value(const StandalonePlacer *p, const Value *value) {
  return value->node && p->is_prelude[value->node->id];
}

static void copy_node(StandalonePlacer *p, const Node *node) {
  Node tagged = *node;
  tagged.location.origin = node->id;
  rewrite_keep(&p->graph, &tagged);
}

/* An OP_PRELUDE with all that `value` depends on as its body. Work that several share is merged again when it is
 * lowered. */
static const Value *prelude_for(StandalonePlacer *p, const Value *value) {
  Builder *b = &p->graph.builder;
  Arena *scratch = arena_child(b->arena);
  const Region *whole = region_for(scratch, p->graph.source, VALUES(value));
  const int *uses = region_count_uses(scratch, whole);
  Builder body = build_begin(scratch, value->node->location);
  Values operands = {0};
  Values inner = {0};
  FOR_EACH (param, whole->params) {
    PUSH(scratch, inner, uses[param->id] ? build_param(&body, param->type) : NULL);
    if (uses[param->id]) PUSH(scratch, operands, b->region->params.at[param->index]);
  }
  b->location = value->node->location;
  b->location.origin = value->node->id;
  const Value *made =
      build_prelude(b, region_copy(b->arena, build_end(&body, build_inline(&body, whole, inner))), operands);
  arena_clear(scratch);
  return made;
}

/* The views of a mask or of floats stay in the graph, so that they enter it before they are broadcast. */
static void make_available(StandalonePlacer *p, const Value *value) {
  if (!is_prelude_value(p, value) || rewritten(&p->graph, value)) return;
  if (op_is_view(value->node->op) && !dtype_is_integer(dtype_of(value))) {
    make_available(p, operand(value->node, 0));
    copy_node(p, value->node);
  } else {
    rewrite_replace(&p->graph, value, prelude_for(p, value));
  }
}

static const Region *build_graph(Arena *arena, const Region *region, const bool *is_prelude) {
  StandalonePlacer p = {rewrite_begin_with_params(arena, region, NULL), is_prelude};
  FOR_EACH (node, region->nodes) {
    if (is_prelude[node->id]) continue;
    FOR_EACH (value, node->operands) make_available(&p, value);
    copy_node(&p, node);
  }
  Values results = {0};
  FOR_EACH (value, region->results)
    PUSH(arena, results, is_prelude_value(&p, value) ? prelude_for(&p, value) : rewritten(&p.graph, value));
  return region_prune(arena, build_end(&p.graph.builder, results));
}

Status place_standalone(Arena *arena, const Region *region, BanReason ban_reason, void *context, Placed *placed) {
  const bool *is_prelude = find_prelude_work(arena, region);
  Obstacles obstacles = {arena};
  find_obstacles(arena, region, is_prelude, ban_reason, context, &obstacles);
  TRY(obstacles_status(&obstacles));
  if (!region->results.count) return status_error(STATUS_INVALID, "the function returns no array");
  *placed = (Placed){.region = build_graph(arena, region, is_prelude)};
  PUSH(arena, placed->graphs, placed->region);
  FOR_EACH (node, region->nodes) PUSH(arena, placed->ops, (PlacedOp){node, .graph = 0});
  return OK;
}

const Region *without_prelude_results(Arena *arena, const Region *graph) {
  Values results = {0};
  FOR_EACH (value, graph->results) {
    if (!is_known_before_launch(value)) PUSH(arena, results, value);
  }
  return region_for(arena, graph, results);
}
