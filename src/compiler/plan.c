#include "compiler/plan.h"

#include "base/log.h"
#include "base/map.h"
#include "compiler/cut.h"
#include "compiler/integer_chips.h"
#include "compiler/launch_cost.h"
#include "compiler/tuner.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "lower/respell.h"
#include "passes/passes.h"
#include "passes/precompute.h"
#include "passes/quantized.h"

enum {
  LONGEST_UNROLLED_LOOP = 128,
  MOST_REFUSALS = 16, /* after so many, a refused graph goes to the host whole */
};

typedef struct {
  Arena *arena;
  const PlanRequest *request;
  const Region *prepared;
  Map ordinals;      /* from a node to the count of those before it with the same key */
  Map integer_nodes; /* those that a chip without floats can take */
} Planner;

static QnnTarget target_of(const Options *options) {
  return (QnnTarget){options->backend, options->chip, options->vtcm_mb, options->power};
}

bool may_use_npu(const Module *module, const Options *options) {
  if (options->placement != PLACEMENT_AUTO) return options->placement != PLACEMENT_HOST;
  return repays_a_launch(target_of(options), region_multiply_adds(module->main, LONGEST_UNROLLED_LOOP));
}

Toolchain toolchain_for(const PlanRequest *request) {
  return (Toolchain){target_of(request->options), request->cancelled};
}

static const Region *traced(Arena *arena, const char *pass, const Region *region) {
  if (log_is_on(LOG_DEBUG)) {
    Text text = {arena};
    print_region(&text, region);
    log_printf(LOG_DEBUG, "after %s:\n%s", pass, text_string(&text));
  }
  return region;
}

static const struct {
  const char *name;
  const Region *(*run)(Arena *arena, const Region *region);
} PASSES[] = {
    {"unrolling", unroll},
    {"raising quantization", raise_quantized},
    {"raising", raise_ops},
    {"raising choices", raise_choices},
    {"arranging dots", arrange_dots},
    {"folding weights", fold_weights},
    {"sinking slices", sink_slices},
};

/* A plan lasts as long as its executable, so it keeps only what the last pass made. */
const Region *plan_prepare(Arena *arena, const Region *region, Blob *const *frozen) {
  Arena *work = arena_child(arena);
  region = traced(work, "freezing", simplify(work, freeze(work, region, frozen)));
  for (int i = 0; i < COUNT_OF(PASSES); i++) {
    region = traced(work, PASSES[i].name, simplify(work, PASSES[i].run(work, region)));
    Arena *next = arena_child(arena);
    region = region_copy(next, region);
    arena_clear(work);
    work = next;
  }
  return region;
}

/* The key of this very node, among those from the same line. */
static uint64_t narrow_key(Planner *p, const Node *node) {
  return op_key_narrowed(op_key(node), *(const int *)map_get(&p->ordinals, (uintptr_t)node));
}

static void number_nodes(Planner *p, Map *latest, const Region *region) {
  FOR_EACH (node, region->nodes) {
    const void **previous = map_slot(p->arena, latest, op_key(node));
    int *ordinal = NEW(p->arena, int);
    *ordinal = *previous ? *(const int *)*previous + 1 : 0;
    *previous = *map_slot(p->arena, &p->ordinals, (uintptr_t)node) = ordinal;
    if (node->op != OP_WHILE && node->op != OP_CASE) continue;
    FOR_EACH (inner, node->regions) number_nodes(p, latest, inner);
  }
}

static bool lacks_floats_for(const Planner *p, const Node *node) {
  const Options *options = p->request->options;
  return options->backend == BACKEND_HTP && !options->chip->has_floats && !map_get(&p->integer_nodes, (uintptr_t)node);
}

static const char *refusal(void *planner, const Node *node) {
  Planner *p = planner;
  const char *reason = lower_refusal(node);
  if (!reason && lacks_floats_for(p, node)) reason = float_refusal(p->arena, p->request->options->chip);
  if (!reason) reason = history_ban_reason(p->request->history, op_key(node));
  return reason ? reason : history_ban_reason(p->request->history, narrow_key(p, node));
}

bool layer_is_reported(Layer layer) {
  const Node *node = layer.node;
  if (node->results.count && result(node, 0)->is_constant) return node_multiply_adds(node) > 0;
  return layer.graph != ON_HOST || node->op != OP_RESHAPE;
}

static Status require_all_on_npu(const Placed *placed) {
  FOR_EACH (layer, placed->layers) {
    if (layer.graph != ON_HOST || !layer_is_reported(layer) || result(layer.node, 0)->is_constant) continue;
    return status_at(layer.node, status_error(STATUS_INVALID,
                                              "%s cannot run on the NPU (%s), and placement=strict forbids the host.\n"
                                              "Use placement=auto, or jax_qnn.explain(f, *args) to list every such op.",
                                              op_name(layer.node->op), layer.reason));
  }
  return OK;
}

static Status is_refused(void *planner, const Region *part, const Region *rest, bool *fails) {
  (void)rest;
  Planner *p = planner;
  Arena *scratch = arena_child(p->arena);
  Candidate candidate = {part};
  TRY(candidate_compile(scratch, toolchain_for(p->request), &candidate));
  *fails = candidate.refusal != NULL;
  arena_clear(scratch);
  return OK;
}

static Status ban_layer(Planner *p, const Node *node, uint64_t key, const char *why) {
  History *history = p->request->history;
  TRY(history_ban(history, key, node, why));
  if (node_multiply_adds(node) < LAUNCH_MULTIPLY_ADDS || p->request->options->placement == PLACEMENT_STRICT) return OK;
  return history_warn_once(history, ~op_key(node),
                           arena_printf(p->arena, "%s: %s runs on the host: %s", location_text(node->location).text,
                                        op_name(node->op), why));
}

static bool split_attention(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_ATTENTION) return false;
  Respelling respelling = {&(Chooser){rewriter->builder.arena}};
  return rewrite_replace(
      rewriter, result(node, 0),
      respell_attention(&rewriter->builder, &respelling, node, rewritten_all(rewriter, node->operands)));
}

static void adopt_region(Planner *p, const Region *prepared) {
  p->prepared = prepared;
  number_nodes(p, &(Map){0}, prepared);
  find_integer_nodes(p->arena, prepared, &p->integer_nodes);
}

/* Bans the op that a graph was refused for. QNN would refuse its like too, but a constant's range is the op's own. */
static Status ban_culprit(Planner *p, const Plan *plan, const Candidate *graph, bool bans_all) {
  if (bans_all) {
    FOR_EACH (node, graph->region->nodes) {
      const Node *source = plan->placed.layers.at[node->location.layer].node;
      if (!result(node, 0)->is_constant) TRY(ban_layer(p, source, op_key(source), graph->refusal));
    }
    return OK;
  }
  int layer = graph->refused_layer;
  if (layer < 0) {
    const Node *culprit = NULL;
    TRY(find_first_failure(p->arena, graph->region, is_refused, p, &culprit));
    layer = culprit->location.layer;
  }
  const Node *source = plan->placed.layers.at[layer].node;
  if (source->op == OP_ATTENTION) { /* its products may yet stay on the NPU */
    adopt_region(p, simplify(p->arena, rewrite_region(p->arena, p->prepared, split_attention, NULL)));
    return OK;
  }
  bool is_own_fault = graph->lowered.layer_out_of_range >= 0;
  return ban_layer(p, source, is_own_fault ? narrow_key(p, source) : op_key(source), graph->refusal);
}

static Status compile_graph(Arena *arena, const PlanRequest *request, int graph_count, Candidate *graph) {
  Toolchain toolchain = toolchain_for(request);
  TRY(tune(arena, toolchain, request->options->tune, graph_count, graph->region, &graph->spelling));
  TRY(candidate_compile(arena, toolchain, graph));
  if (!graph->refusal || !graph->spelling.count) return OK;
  graph->spelling = (Spelling){0};
  return candidate_compile(arena, toolchain, graph);
}

/* Places the program and compiles its graphs. Where one is refused, it bans an op and leaves `is_done` false. */
static Status attempt(Planner *p, Arena *arena, bool is_last_resort, Plan *plan, bool *is_done) {
  Placement mode = p->request->options->placement;
  *plan = (Plan){.ban_count = p->request->history->ban_count};
  double least_work = mode == PLACEMENT_AUTO ? launch_multiply_adds(target_of(p->request->options)) : 0;
  PlacementRules rules = {mode != PLACEMENT_AUTO, refusal, p, least_work, mode == PLACEMENT_STRICT};
  plan->placed = place(arena, p->prepared, rules);
  if (mode == PLACEMENT_STRICT) TRY(require_all_on_npu(&plan->placed));
  plan->graphs = NEW_ARRAY(arena, Candidate, plan->placed.graphs.count);
  *is_done = true;
  for (int i = 0; i < plan->placed.graphs.count; i++) {
    Candidate *graph = &plan->graphs[i];
    graph->region = plan->placed.graphs.at[i];
    TRY(compile_graph(arena, p->request, plan->placed.graphs.count, graph));
    if (!graph->refusal) continue;
    *is_done = false;
    TRY(ban_culprit(p, plan, graph, is_last_resort));
  }
  return OK;
}

/* A model that wants the NPU, and only lacks quantization, should not run on the host unnoticed. */
static Status warn_of_floats(Planner *p, const Placed *placed) {
  FOR_EACH (layer, placed->layers) {
    const Node *node = layer.node;
    if (!node_multiply_adds(node) || result(node, 0)->is_constant || !lacks_floats_for(p, node) || lower_refusal(node))
      continue;
    return history_warn_once(p->request->history, hash_string(0, "floats"),
                             arena_printf(p->arena, "%s: %s runs on the host: %s.", location_text(node->location).text,
                                          op_name(node->op), layer.reason));
  }
  return OK;
}

Status plan_make(Arena *arena, const PlanRequest *request, Blob *const *frozen, Plan *plan) {
  Planner p = {arena, request};
  adopt_region(&p, plan_prepare(arena, request->module->main, frozen));
  Arena *work = arena_child(arena);
  bool is_done = false;
  for (int round = 0; !is_done; round++) {
    arena_clear(work);
    TRY(attempt(&p, work, round >= MOST_REFUSALS, plan, &is_done));
  }
  TRY(warn_of_floats(&p, &plan->placed));
  plan->layer_keys = NEW_ARRAY(arena, uint64_t, plan->placed.layers.count);
  for (int i = 0; i < plan->placed.layers.count; i++)
    plan->layer_keys[i] = narrow_key(&p, plan->placed.layers.at[i].node);
  return precompute_constants(arena, traced(arena, "placement", expand_raised(arena, plan->placed.region)),
                              &plan->host_region);
}
