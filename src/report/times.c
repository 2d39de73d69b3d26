/* Measures the time of each host layer and each launch, and on a device that of each NPU layer. */
#include <math.h>

#include "base/map.h"
#include "base/trace.h"
#include "qnn/timing.h"
#include "report/facts.h"
#include "runtime/npu_graph.h"

/* The first run may verify, so it is never the only one. */
enum { FEWEST_RUNS = 2, MOST_RUNS = 20, ENOUGH_NANOSECONDS = 300000000 };

typedef struct {
  double now, least; /* microseconds in this run, and in the quickest */
  int count;         /* of the layers that share it, or of a graph's launches */
} Clock;

typedef struct {
  Map by_source; /* the steps of a host program are other nodes than the layers, but come from the same lines */
  LIST(Clock *) all;
  Clock *graphs, *host;
  int graph_count;
} Clocks;

static uint64_t source_key(Location location) {
  return hash_mix(hash_mix((uintptr_t)location.scope, (uintptr_t)location.file), (uint64_t)location.line);
}

static void count_step(void *observer, const Node *node, int64_t start) {
  Clocks *clocks = observer;
  double microseconds = (double)(trace_clock() - start) / 1000;
  if (node->op == OP_WHILE || node->op == OP_CASE) return; /* their steps count for themselves */
  if (node->op == OP_LAUNCH) {
    int64_t graph = node_int(node, ATTR_INDEX);
    if (graph >= clocks->graph_count) return;
    clocks->graphs[graph].now += microseconds;
    clocks->graphs[graph].count++;
    return;
  }
  clocks->host->now += microseconds;
  Clock *clock = (Clock *)map_get(&clocks->by_source, source_key(node->location));
  if (clock) clock->now += microseconds;
}

static Clock *add_clocks(Arena *arena, Clocks *clocks, int count) {
  Clock *added = NEW_ARRAY(arena, Clock, count);
  for (int i = 0; i < count; i++) {
    added[i].least = INFINITY;
    PUSH(arena, clocks->all, &added[i]);
  }
  return added;
}

static bool is_timed(PlacedOp layer) {
  return layer.graph == ON_HOST && placed_op_is_reported(layer);
}

static Status run_once(const Report *report, Clocks *clocks) {
  const Region *main = report->request.module->main;
  Blob **lent = NEW_ARRAY(report->arena, Blob *, main->params.count);
  Blob **results = NEW_ARRAY(report->arena, Blob *, main->results.count);
  for (int i = 0; i < main->params.count; i++) lent[i] = blob_retain(report->arguments[i]);
  for (int i = 0; i < clocks->graph_count; i++) clocks->graphs[i].count = 0;
  HostContext context = report->context;
  context.after_step = count_step;
  context.observer = clocks;
  TRY(program_run(report->program, &context, lent, results));
  for (int i = 0; i < main->results.count; i++) blob_release(results[i]);
  FOR_EACH (clock, clocks->all) *clock = (Clock){0, MIN(clock->least, clock->now), clock->count};
  return OK;
}

Status report_add_times(Report *report) {
  Arena *arena = report->arena;
  const Placed *placed = &report->plan->placed;
  Clocks clocks = {.graph_count = placed->graphs.count};
  clocks.graphs = add_clocks(arena, &clocks, clocks.graph_count);
  clocks.host = add_clocks(arena, &clocks, 1);
  FOR_EACH (layer, placed->ops) {
    if (!is_timed(layer)) continue;
    const void **slot = map_slot(arena, &clocks.by_source, source_key(layer.node->location));
    if (!*slot) *slot = add_clocks(arena, &clocks, 1);
    ((Clock *)*slot)->count++;
  }
  int64_t start = trace_clock();
  for (int runs = 0; runs < FEWEST_RUNS || (runs < MOST_RUNS && trace_clock() - start < ENOUGH_NANOSECONDS); runs++) {
    TRY(run_once(report, &clocks));
  }
  report->host_microseconds = clocks.host->least;
  for (int i = 0; i < clocks.graph_count; i++) {
    report->graphs[i].launches = clocks.graphs[i].count;
    report->graphs[i].launch_microseconds = clocks.graphs[i].least;
  }
  FOR_EACH (layer, placed->ops) {
    const Clock *clock = is_timed(layer) ? map_get(&clocks.by_source, source_key(layer.node->location)) : NULL;
    if (clock && clock->least > 0) report->layers[layer_index].microseconds = clock->least / clock->count;
  }
  return OK;
}

typedef struct {
  Arena *arena;
  const NpuGraph *graph;
  Blob *const *inputs;
} TimedLaunch;

static Status launch(void *context) {
  const TimedLaunch *timed = context;
  Run run;
  return npu_graph_run(timed->arena, timed->graph, timed->inputs, NULL, &run);
}

static Status time_graph(Report *report, Arena *scratch, int index, Blob *const *inputs) {
  const Candidate *planned = &report->plan->graphs[index];
  NpuGraph *graph = NULL;
  TRY(npu_graph_create(scratch, planned, &graph));
  int node_count = planned->lowered.graph.nodes.count;
  QnnTiming timing = {node_count, NEW_ARRAY(scratch, int64_t, node_count)};
  TRY(qnn_time_launch(report->request.options->backend, launch, &(TimedLaunch){scratch, graph, inputs}, &timing));
  if (timing.cycles) report->graphs[index].npu_cycles = (double)timing.cycles;
  if (timing.microseconds) report->graphs[index].npu_microseconds = (double)timing.microseconds;
  FOR_EACH (node, planned->lowered.graph.nodes) {
    double *cycles = &report->layers[node.origin].npu_cycles;
    if (timing.node_cycles[node_index])
      *cycles = (isnan(*cycles) ? 0 : *cycles) + (double)timing.node_cycles[node_index];
  }
  return OK;
}

Status report_add_npu_times(Report *report) {
  return visit_launches(report, time_graph);
}
