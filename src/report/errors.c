/* Finds the error of the results, and that of each layer with a graph that returns them all. */
#include <math.h>

#include "host/call.h"
#include "ir/rewrite.h"
#include "passes/numbers.h"
#include "passes/quantized.h"
#include "report/facts.h"
#include "runtime/reference.h"
#include "runtime/verify.h"

/* A run of the program that stops at each launch. */
typedef struct {
  Report *report;
  Status (*launch)(void *walk);
  LaunchVisitor visit;
  bool *was_visited; /* by graph */
  const Node *node;
  Blob *const *inputs;
  Blob **outputs;
  Arena scratch;
} LaunchWalk;

static Status visit_and_run_on_host(void *context) {
  LaunchWalk *walk = context;
  int graph = (int)node_int(walk->node, ATTR_INDEX);
  if (!walk->was_visited[graph]) TRY(walk->visit(walk->report, &walk->scratch, graph, walk->inputs));
  walk->was_visited[graph] = true;
  Blob **results = NULL;
  TRY(host_call_once(&walk->scratch, walk->report->plan->graphs[graph].region, walk->inputs, &results));
  for (int i = 0; i < walk->node->results.count; i++) walk->outputs[i] = blob_retain(results[i]);
  return OK;
}

static Status launch_in_walk(void *launcher, const Node *node, Blob *const *inputs, Blob **outputs) {
  LaunchWalk walk = *(const LaunchWalk *)launcher;
  walk.node = node;
  walk.inputs = inputs;
  walk.outputs = outputs;
  Status status = arena_guard(walk.launch, &walk);
  arena_clear(&walk.scratch);
  return status;
}

Status visit_launches(Report *report, LaunchVisitor visit) {
  if (!report->plan->placed.graphs.count) return OK;
  Arena *arena = report->arena;
  const Region *region = report->plan->host_region;
  const HostProgram *program = NULL;
  TRY(host_compile_in(arena, region, &program));
  LaunchWalk walk = {report, visit_and_run_on_host, visit, NEW_ARRAY(arena, bool, report->plan->placed.graphs.count)};
  HostContext context = report->context;
  context.launch = launch_in_walk;
  context.launcher = &walk;
  Blob **lent = NEW_ARRAY(arena, Blob *, region->params.count);
  Blob **results = NEW_ARRAY(arena, Blob *, region->results.count);
  for (int i = 0; i < region->params.count; i++) lent[i] = blob_retain(report->arguments[i]);
  TRY(host_run(program, &context, lent, results));
  for (int i = 0; i < region->results.count; i++) blob_release(results[i]);
  return OK;
}

/* In a quantized graph, the values between two roundings exist only on the host. */
static bool is_watched(const Node *node, bool is_quantized) {
  if (is_quantized && node->op != OP_QUANTIZE) return false;
  const Value *value = result(node, 0);
  return !value->is_constant && !op_is_view(node->op) && dtype_is_float(dtype_of(value)) && dtype_of(value) != DT_F64;
}

/* `region` with the watched values as its results. With `follows_npu`, it takes the NPU's values for them as further
 * parameters, and each node reads those. */
static const Region *expose_layers(Arena *arena, const Region *region, bool follows_npu) {
  Rewriter r = rewrite_begin_with_params(arena, region, NULL);
  Values results = {0};
  bool is_quantized = has_quantized_activations(region);
  FOR_EACH (node, region->nodes) {
    const Node *copy = rewrite_keep(&r, node);
    if (!is_watched(node, is_quantized)) continue;
    PUSH(arena, results, result(copy, 0));
    if (follows_npu) rewrite_replace(&r, result(node, 0), build_param(&r.builder, result(node, 0)->type));
  }
  return build_end(&r.builder, results);
}

static double peak_of(const Value *value, const Blob *blob) {
  double peak = 0;
  for (int64_t i = 0, end = elements_of(value); i < end; i++)
    peak = fmax(peak, fabs(number_at(dtype_of(value), blob->data, i)));
  return peak;
}

static double error_at(Arena *arena, Values values, int index, const Run *run, Blob *const *expected) {
  Run one = {RUN_CLEAN, .results = run->results + index};
  return measure_error(arena, (Values){1, values.at + index}, &one, expected + index).largest;
}

/* Leaves the outcome unclean if QNN refused the graph. */
static Status run_candidate(Arena *arena, const Candidate *candidate, Blob *const *inputs, Run *run) {
  *run = (Run){RUN_BAD_INPUT};
  if (candidate->refusal) return OK;
  NpuGraph *graph = NULL;
  TRY(npu_graph_create(arena, candidate, &graph));
  return npu_graph_run(arena, graph, inputs, NULL, run);
}

static Status compare_layers(Report *report, Arena *arena, const Candidate *planned, Blob *const *inputs) {
  const Region *exposed = expose_layers(arena, planned->region, false);
  Values values = exposed->results;
  if (!values.count) return OK;
  Blob **expected = NULL;
  TRY(host_call_once(arena, exposed, inputs, &expected));
  FOR_EACH (value, values) report->layers[value->node->location.origin].peak = peak_of(value, expected[value_index]);
  Candidate *candidate = NEW(arena, Candidate);
  *candidate = (Candidate){exposed, planned->schedule};
  candidate->schedule.has_exact_masks = true;
  TRY(candidate_compile(arena, toolchain_for(&report->request), candidate));
  Run run;
  TRY(run_candidate(arena, candidate, inputs, &run));
  if (run.outcome != RUN_CLEAN) return OK;

  const Region *following = expose_layers(arena, planned->region, true);
  int own_count = exposed->params.count;
  Blob **extended = NEW_ARRAY(arena, Blob *, following->params.count);
  for (int i = 0; i < following->params.count; i++)
    extended[i] = i < own_count ? inputs[i] : run.results[i - own_count];
  Blob **locally_expected = NULL;
  TRY(host_call_once(arena, following, extended, &locally_expected));
  FOR_EACH (value, values) {
    LayerFacts *layer = &report->layers[value->node->location.origin];
    layer->error = error_at(arena, values, value_index, &run, expected);
    layer->own_error = error_at(arena, values, value_index, &run, locally_expected);
  }
  return OK;
}

/* Returning every layer keeps QNN from fusing them, so the error of the whole comes from the real graph. */
static Status compare_graph(Report *report, Arena *scratch, int graph, Blob *const *inputs) {
  const Candidate *planned = &report->plan->graphs[graph];
  Run run;
  Blob **expected = NULL;
  TRY(run_candidate(scratch, planned, inputs, &run));
  TRY(host_call_once(scratch, planned->region, inputs, &expected));
  report->graphs[graph].error = measure_error(scratch, planned->region->results, &run, expected).largest;
  return compare_layers(report, scratch, planned, inputs);
}

/* As it was planned, with no repair. A graph that fails its guards runs on the host, as in a call. */
static Status run_planned_graph(void *context) {
  LaunchWalk *walk = context;
  const Candidate *planned = &walk->report->plan->graphs[node_int(walk->node, ATTR_INDEX)];
  Run run;
  TRY(run_candidate(&walk->scratch, planned, walk->inputs, &run));
  if (run.outcome != RUN_CLEAN) TRY(host_call_once(&walk->scratch, planned->region, walk->inputs, &run.results));
  for (int i = 0; i < walk->node->results.count; i++) walk->outputs[i] = blob_retain(run.results[i]);
  return OK;
}

static Status compare_results(Report *report, Replay *replay) {
  const Region *program = report->request.module->main;
  Reference reference = {report->arena, program, report->plan->prepared, report->arguments, report->context.cancelled,
                         replay};
  TRY(reference_compute(&reference));
  Run run = {RUN_CLEAN};
  LaunchWalk walk = {report, run_planned_graph};
  if (reference.results)
    TRY(reference_run(&reference, report->arena, report->plan->host_region, (HostContext){launch_in_walk, &walk},
                      &run.results));
  if (run.results) report->error = error_of_results(report->arena, program->results, run.results, reference.results);
  return OK;
}

static void clear_replay(void *replay) {
  replay_clear(replay);
}

Status report_add_errors(Report *report) {
  if (!report->plan->placed.graphs.count) return OK;
  Replay *replay = NEW(report->arena, Replay);
  arena_defer(report->arena, clear_replay, replay);
  HostContext live = report->context;
  report->context = replay_begin(replay, live);
  Status status = visit_launches(report, compare_graph);
  report->context = live;
  return status || replay->is_incomplete ? status : compare_results(report, replay);
}
