#include "compiler/plan.h"

#include <string.h>

#include "base/map.h"
#include "compiler/cut.h"
#include "compiler/integer_chips.h"
#include "compiler/launch_cost.h"
#include "compiler/ports.h"
#include "compiler/standalone.h"
#include "compiler/tuner.h"
#include "compiler/weights.h"
#include "host/call.h"
#include "ir/reasons.h"
#include "lower/legalize/legalize.h"
#include "passes/host_lookups.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/precompute.h"

enum {
  LONGEST_UNROLLED_LOOP = 128,
  MOST_REFUSALS = 16, /* after so many, a refused graph goes to the host whole */
};

typedef struct {
  Arena *arena;
  const PlanRequest *request;
  Dump *dump;
  const Standalone *standalone; /* NULL for a call */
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
  return (Toolchain){target_of(request->options), request->cancelled, request->options->skipped_workarounds};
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

static const char *ban_reason(void *planner, const Node *node) {
  Planner *p = planner;
  if (history_skipped_passes(p->request->history) == EVERY_PASS) return WHY_MISCOMPILED;
  const char *reason = history_ban_reason(p->request->history, op_key(node));
  return reason ? reason : history_ban_reason(p->request->history, narrow_key(p, node));
}

static const char *refusal(void *planner, const Node *node) {
  Planner *p = planner;
  const char *reason = lower_refusal(node);
  if (!reason && lacks_floats_for(p, node)) reason = float_refusal(p->arena, p->request->options->chip);
  return reason ? reason : ban_reason(p, node);
}

bool placed_op_is_reported(PlacedOp op) {
  const Node *node = op.node;
  if (node->results.count && result(node, 0)->is_constant) return node_multiply_adds(node) > 0;
  return op.graph != ON_HOST || node->op != OP_RESHAPE;
}

static bool is_host_work(PlacedOp op) {
  bool is_constant = op.node->results.count && result(op.node, 0)->is_constant;
  return op.graph == ON_HOST && placed_op_is_reported(op) && !is_constant;
}

static Status require_all_on_npu(const Placed *placed) {
  FOR_EACH (op, placed->ops) {
    if (!is_host_work(op)) continue;
    return status_at(op.node, status_error(STATUS_INVALID,
                                           "%s cannot run on the NPU (%s), and placement=strict forbids the host.\n"
                                           "Use placement=auto, or jax_qnn.explain(f, *args) to list every such op.",
                                           op_name(op.node->op), op.reason));
  }
  return OK;
}

static Status is_refused(void *planner, const Region *part, const Region *rest, bool *fails) {
  (void)rest;
  Planner *p = planner;
  Arena *scratch = arena_child(p->arena);
  Candidate candidate = {part, {.has_public_ports = p->standalone != NULL}, p->standalone};
  TRY(candidate_compile(scratch, toolchain_for(p->request), &candidate));
  *fails = candidate.refusal != NULL;
  arena_clear(scratch);
  return OK;
}

static Status ban_op(Planner *p, const Node *node, uint64_t key, const char *why) {
  History *history = p->request->history;
  TRY(history_ban(history, key, node, why));
  bool will_fail = p->standalone || p->request->options->placement == PLACEMENT_STRICT;
  if (will_fail || node_multiply_adds(node) < LAUNCH_MULTIPLY_ADDS) return OK;
  return history_warn_once(history, ~op_key(node),
                           arena_printf(p->arena, "%s: %s runs on the host: %s", location_text(node->location).text,
                                        op_name(node->op), why));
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
      const Node *source = plan->placed.ops.at[node->location.origin].node;
      if (!result(node, 0)->is_constant) TRY(ban_op(p, source, op_key(source), graph->refusal));
    }
    return OK;
  }
  int origin = graph->refused_op;
  if (origin < 0) {
    const Node *culprit = NULL;
    TRY(find_first_failure(p->arena, graph->region, is_refused, p, &culprit));
    origin = culprit->location.origin;
  }
  const Node *source = plan->placed.ops.at[origin].node;
  if (source->op == OP_ATTENTION) { /* its products may yet stay on the NPU */
    adopt_region(p, split_attention(p->arena, p->prepared));
    return OK;
  }
  bool is_own_fault = graph->lowered.op_out_of_range >= 0;
  return ban_op(p, source, is_own_fault ? narrow_key(p, source) : op_key(source), graph->refusal);
}

/* A call turns to exact masks when it meets a row that is all hidden. A file cannot, and they can cost half as much
 * again, so it gets them in two cases: the example hides a row, or the NPU lacks an op of the prelude. They keep a
 * cache from being joined, which leaves the prelude less to do. */
static Status needs_exact_masks(const Planner *p, Arena *arena, const Candidate *graph, bool *needs) {
  const Lowered *lowered = &graph->lowered;
  *needs = lowered->obstacles.lines.count > 0;
  if (*needs || !p->standalone || !lowered->assumes_visible_rows) return OK;
  Blob **checks = NULL;
  TRY(host_call_once(arena, lowered->visible_rows, p->request->file->arguments, &checks));
  for (int i = 0; i < lowered->visible_rows->results.count; i++) *needs |= !*(const bool *)checks[i]->data;
  return OK;
}

/* The part of the option `schedule` for graph `index`, which is empty if it has none; NULL without the option. */
static const char *forced_schedule(const Planner *p, int index) {
  const char *text = p->request->options->schedule;
  for (int i = 0; text && i < index; i++) {
    text += strcspn(text, ";");
    if (*text) text++;
  }
  return text;
}

/* After a repair the graphs are others, and keep what fits of it. */
static Status check_forced_schedule(const Planner *p, Arena *arena, const Candidate *graph) {
  const char *forced = graph->schedule.forced;
  if (!forced || p->request->history->ban_count || has_forced_answers(forced, graph->lowered.questions)) return OK;
  return status_error(
      STATUS_INVALID,
      "option schedule: '%.*s' does not fit its graph, which has '%s'. Take each graph's `spelling` from "
      "jax_qnn.explain, and join them with ';'",
      (int)strcspn(forced, ";"), forced, answers_text(arena, graph->lowered.questions));
}

static Status compile_graph(const Planner *p, Arena *arena, int graph_count, Candidate *graph) {
  Toolchain toolchain = toolchain_for(p->request);
  const Region *tuned = p->standalone ? without_prelude_results(arena, graph->region) : graph->region;
  graph->schedule.seed = p->request->options->schedule_seed;
  if (tuned->results.count && !graph->schedule.seed && !graph->schedule.forced)
    TRY(tune(arena, toolchain, p->request->options->tune, graph_count, tuned, &graph->schedule));
  TRY(candidate_compile(arena, toolchain, graph));
  TRY(needs_exact_masks(p, arena, graph, &graph->schedule.has_exact_masks));
  if (graph->schedule.has_exact_masks) TRY(candidate_compile(arena, toolchain, graph));
  TRY(check_forced_schedule(p, arena, graph));
  TRY(obstacles_status(&graph->lowered.obstacles));
  if (p->standalone) TRY(check_ports(arena, graph, p->request->file->arguments));
  if (!graph->refusal || !(graph->schedule.count || graph->schedule.seed)) return OK;
  graph->schedule.count = 0; /* QNN may yet take the first guesses */
  graph->schedule.seed = 0;
  return candidate_compile(arena, toolchain, graph);
}

static Status place_program(Planner *p, Arena *arena, Placed *placed) {
  if (p->standalone) return place_standalone(arena, p->prepared, ban_reason, p, placed);
  Placement mode = p->request->options->placement;
  PlacementRules rules = {
      .takes_all = mode != PLACEMENT_AUTO,
      .refusal = refusal,
      .context = p,
      .least_work = mode == PLACEMENT_AUTO ? launch_multiply_adds(target_of(p->request->options)) : 0,
      .arguments = p->request->module->arguments,
      .is_strict = mode == PLACEMENT_STRICT,
      .most_weight_bytes = 1e6 * p->request->options->context_mb};
  *placed = place(arena, p->prepared, rules);
  return rules.is_strict ? require_all_on_npu(placed) : OK;
}

/* Whether one graph does all the work, as it would in a file. */
static bool is_one_graph(const Placed *placed) {
  FOR_EACH (op, placed->ops) {
    if (is_host_work(op)) return false;
  }
  return placed->graphs.count == 1;
}

/* Places the program and compiles its graphs. Where one is refused, it bans an op and leaves `is_done` false. */
static Status attempt(Planner *p, Arena *arena, bool is_last_resort, Plan *plan, bool *is_done) {
  *plan = (Plan){p->prepared, .ban_count = p->request->history->ban_count};
  TRY(place_program(p, arena, &plan->placed));
  if (p->dump) p->dump->part = "";
  TRY(after_pass(arena, p->dump, "place", plan->placed.region));
  plan->graphs = NEW_ARRAY(arena, Candidate, plan->placed.graphs.count);
  *is_done = true;
  for (int i = 0; i < plan->placed.graphs.count; i++) {
    Candidate *graph = &plan->graphs[i];
    *graph = (Candidate){plan->placed.graphs.at[i], .standalone = p->standalone, .dump = p->dump};
    graph->schedule.forced = forced_schedule(p, i);
    graph->schedule.has_public_ports = is_one_graph(&plan->placed);
    graph->schedule.reads_state =
        p->standalone ? p->standalone->ports.state_params.count > 0 : plan->placed.reads_state.at[i];
    if (p->dump) p->dump->part = arena_printf(p->arena, "graph%d-", i);
    TRY(compile_graph(p, arena, plan->placed.graphs.count, graph));
    bool may_never_run = p->request->options->is_for_export && plan->placed.graphs.count > 1;
    if (graph->session && may_never_run) qnn_session_unload(graph->session); /* the next compile needs the memory */
    if (!graph->refusal) continue;
    *is_done = false;
    TRY(ban_culprit(p, plan, graph, is_last_resort));
  }
  return OK;
}

/* A model that wants the NPU, and only lacks quantization, should not run on the host unnoticed. */
static Status warn_of_floats(Planner *p, const Placed *placed) {
  FOR_EACH (op, placed->ops) {
    const Node *node = op.node;
    if (!node_multiply_adds(node) || result(node, 0)->is_constant || !lacks_floats_for(p, node) || lower_refusal(node))
      continue;
    return history_warn_once(p->request->history, hash_string(0, "floats"),
                             arena_printf(p->arena, "%s: %s runs on the host: %s.", location_text(node->location).text,
                                          op_name(node->op), op.reason));
  }
  return OK;
}

/* The ranges of the inputs decide some ops, such as the wrapping of negative indices. */
static Status begin_standalone(Planner *p, const Region **prepared) {
  const PlanRequest *request = p->request;
  const Chip *chip = request->options->chip;
  Standalone *standalone = arena_copy(p->arena, &request->file->standalone, 1, sizeof *standalone);
  const char **names = NEW_ARRAY(p->arena, const char *, (*prepared)->params.count);
  for (int i = 0; i < (*prepared)->params.count; i++) names[i] = argument_name(p->arena, request->module, i);
  standalone->param_names = names;
  standalone->ranges = choose_ranges(p->arena, *prepared, standalone, request->file->arguments, request->file->ranges);
  standalone->ports.updated_params = find_updated_params(p->arena, *prepared, standalone->ports.updated_params);
  p->standalone = standalone;
  *prepared = raise_integer_results(p->arena, fold_bounds(p->arena, *prepared, standalone->ranges));
  *prepared = simplify(p->arena, raise_float_masks(p->arena, *prepared));
  if (chip->has_floats || has_quantized_activations(*prepared) || !region_multiply_adds(*prepared, 1)) return OK;
  return status_error(STATUS_INVALID,
                      "the NPU of %s (Hexagon v%d) takes no floats. Quantize the function first, with "
                      "jax_qnn.quantize(f, calibration, scheme=\"w8a8\").",
                      chip->name, chip->arch);
}

Status plan_make(Arena *arena, const PlanRequest *request, Blob *const *frozen, Plan *plan) {
  Planner p = {arena, request, dump_create(arena, request->options->dump, request->module->name)};
  const Region *prepared = NULL;
  TRY(run_program_passes(arena, request->module->main, frozen, history_skipped_passes(request->history), p.dump,
                         &prepared));
  if (request->file) TRY(begin_standalone(&p, &prepared));
  adopt_region(&p, prepared);
  Arena *work = arena_child(arena);
  bool is_done = false;
  for (int round = 0; !is_done; round++) {
    arena_clear(work);
    TRY(attempt(&p, work, round >= MOST_REFUSALS, plan, &is_done));
  }
  plan->op_keys = NEW_ARRAY(arena, uint64_t, plan->placed.ops.count);
  for (int i = 0; i < plan->placed.ops.count; i++) plan->op_keys[i] = narrow_key(&p, plan->placed.ops.at[i].node);
  if (p.standalone) return OK;
  TRY(warn_of_floats(&p, &plan->placed));
  const Region *on_host = expand_raised(arena, look_up_before_converting(arena, plan->placed.region));
  return precompute_constants(arena, on_host, &plan->host_region);
}
