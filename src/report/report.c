#include "report/report.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/map.h"
#include "compiler/standalone.h"
#include "compiler/weights.h"
#include "ir/reasons.h"
#include "qnn/targets.h"
#include "report/facts.h"

/* A profile starts again when its runs move an op to the host, but not for ever. */
enum { MOST_ATTEMPTS = 8 };

typedef struct {
  Report report;
  ReportKind kind;
  Text *json;
  int attempts_left;
  bool is_written;
} Reporter;

static void write_known(Text *json, const char *key, double number) {
  if (!isfinite(number)) return;
  if (number == floor(number) && fabs(number) < 0x1p53) {
    json_int(json, key, (int64_t)number);
  } else {
    json_real(json, key, number);
  }
}

static void write_graph(Text *json, const Candidate *graph, const GraphFacts *facts, bool is_simulator) {
  QnnCost cost = facts->cost;
  json_open(json, NULL, '{');
  if (cost.cycles) {
    json_int(json, "cycles", cost.cycles);
    json_int(json, "cycles_low", cost.cycles_low);
    json_int(json, "cycles_high", cost.cycles_high);
  }
  json_int(json, "read_bytes", cost.read_bytes);
  json_int(json, "write_bytes", cost.write_bytes);
  json_int(json, "spill_bytes", cost.spill_bytes);
  json_int(json, "fill_bytes", cost.fill_bytes);
  json_int(json, "weight_bytes", facts->weight_bytes);
  json_int(json, "uncosted_kernels", cost.uncosted_kernels);
  json_int(json, "multiply_adds", (int64_t)region_multiply_adds(graph->region, 1));
  json_string(json, "spelling", answers_text(json->arena, graph->lowered.questions));
  write_known(json, "launches", facts->launches);
  write_known(json, is_simulator ? "simulator_microseconds" : "launch_microseconds", facts->launch_microseconds);
  write_known(json, "measured_cycles", facts->npu_cycles);
  write_known(json, "measured_microseconds", facts->npu_microseconds);
  write_known(json, "error", facts->error);
  json_bool(json, "is_out_of_range", isinf(facts->error));
  json_close(json, '}');
}

typedef LIST(int) LayerIndices;

/* Adds the reported layers that make `value`, looking through those that are not. `positions` is by node. */
static void find_makers(Arena *arena, const Map *positions, const Value *value, LayerIndices *makers) {
  if (!value->node || value->is_constant) return;
  const int *position = map_get(positions, (uintptr_t)value->node);
  if (!position) {
    FOR_EACH (source, value->node->operands) find_makers(arena, positions, source, makers);
    return;
  }
  FOR_EACH (known, *makers) {
    if (known == *position) return;
  }
  PUSH(arena, *makers, *position);
}

static const char *reason_code(Arena *arena, const char *reason) {
  const char *id = reason_id(reason);
  if (!id) return reason ? "refused" : NULL;
  char *code = arena_copy(arena, id, strlen(id) + 1, 1);
  for (char *letter = code; *letter; letter++) {
    if (*letter >= 'A' && *letter <= 'Z') *letter += 'a' - 'A';
  }
  return code;
}

/* `positions` and `parents` are by node: of its own layer, and of the loop or branch that holds it. */
static void write_layer(Text *json, PlacedOp layer, const LayerFacts *facts, const Map *positions, const Map *parents) {
  const Node *node = layer.node;
  json_open(json, NULL, '{');
  json_string(json, "op", op_name(node->op));
  json_string(json, "file", node->location.file);
  json_int(json, "line", node->location.line);
  json_string(json, "function", node->location.function);
  json_string(json, "scope", node->location.scope);
  const int *parent = map_get(parents, (uintptr_t)node);
  if (parent) json_int(json, "parent", *parent);
  write_known(json, "multiply_adds", node_multiply_adds(node));
  if (node->results.count) {
    json_string(json, "dtype", dtype_name(dtype_of(result(node, 0))));
    json_ints(json, "shape", shape_of(result(node, 0)));
  }
  if (layer.graph != ON_HOST) json_int(json, "graph", layer.graph);
  json_string(json, "reason", layer.reason);
  json_string(json, "reason_code", reason_code(json->arena, layer.reason));
  LayerIndices makers = {0};
  FOR_EACH (value, node->operands) find_makers(json->arena, positions, value, &makers);
  json_open(json, "inputs", '[');
  FOR_EACH (maker, makers) json_int(json, NULL, maker);
  json_close(json, ']');
  json_open(json, "qnn_ops", '[');
  FOR_EACH (name, facts->qnn_ops) json_string(json, NULL, name);
  json_close(json, ']');
  json_string(json, "used_dtype", facts->used_type);
  json_string(json, "weight_dtype", facts->weight_type);
  if (facts->has_kernel) json_bool(json, "has_kernel", true);
  if (facts->is_depthwise) json_bool(json, "is_depthwise", true);
  if (facts->has_widened_weights) json_bool(json, "has_widened_weights", true);
  write_known(json, "weight_peak", facts->weight_peak);
  if (facts->weight_bytes) {
    json_int(json, "weight_bytes", facts->weight_bytes);
    if (!isnan(facts->cycles)) json_int(json, "compiled_weight_bytes", facts->compiled_weight_bytes);
  }
  write_known(json, "cycles", facts->cycles);
  json_int(json, "uncosted_kernels", facts->uncosted_kernels);
  json_bool(json, "is_fused", facts->is_fused);
  write_known(json, "microseconds", facts->microseconds);
  write_known(json, "measured_cycles", facts->npu_cycles);
  write_known(json, "error", facts->error);
  write_known(json, "own_error", facts->own_error);
  write_known(json, "peak", facts->peak);
  json_close(json, '}');
}

static void write_layers(Text *json, const Report *report) {
  Map positions = {0}, parents = {0};
  int count = 0;
  json_open(json, "layers", '[');
  FOR_EACH (layer, report->plan->placed.ops) {
    if (!placed_op_is_reported(layer)) continue;
    write_layer(json, layer, &report->layers[layer_index], &positions, &parents);
    const int *position = arena_copy(json->arena, &count, 1, sizeof count);
    *map_slot(json->arena, &positions, (uintptr_t)layer.node) = position;
    FOR_EACH (inner, layer.node->regions) {
      FOR_EACH (node, inner->nodes) *map_slot(json->arena, &parents, (uintptr_t)node) = position;
    }
    count++;
  }
  json_close(json, ']');
}

/* An array that the function closes over has no name, so it goes by its type. */
static const char *frozen_name(Arena *arena, const Module *module, int position) {
  if (!module->arguments[position].is_const) return argument_name(arena, module, position);
  const Value *param = module->main->params.at[position];
  Text name = {arena};
  text_printf(&name, "closed-over %s", dtype_name(dtype_of(param)));
  text_ints(&name, shape_of(param));
  return text_string(&name);
}

static void write_report(Text *json, const char *key, const Report *report, Blob *const *frozen, bool is_simulator) {
  static const char *const BACKEND_NAMES[] = {[BACKEND_HTP] = "htp", [BACKEND_GPU] = "gpu", [BACKEND_CPU] = "cpu"};
  const Module *module = report->request.module;
  const Options *options = report->request.options;
  json_open(json, key, '{');
  json_string(json, "name", module->name);
  json_string(json, "backend", BACKEND_NAMES[options->backend]);
  json_string(json, "soc", options->chip->name);
  const Chip *pricing_chip = qnn_pricing_target(toolchain_for(&report->request).target).chip;
  json_string(json, "cost_soc", options->backend == BACKEND_HTP ? pricing_chip->name : NULL);
  json_bool(json, "is_simulated", is_simulator);
  write_known(json, "host_microseconds", report->host_microseconds);
  write_known(json, "error", report->error);
  json_bool(json, "has_stray_nans", isinf(report->error));
  json_open(json, "graphs", '[');
  for (int i = 0; i < report->plan->placed.graphs.count; i++)
    write_graph(json, &report->plan->graphs[i], &report->graphs[i], is_simulator);
  json_close(json, ']');
  write_layers(json, report);
  json_open(json, "frozen", '[');
  for (int i = 0; frozen && i < module->main->params.count; i++) {
    if (frozen[i]) json_string(json, NULL, frozen_name(json->arena, module, i));
  }
  json_close(json, ']');
  json_open(json, "changes", '[');
  Changes changes = history_changes(json->arena, report->request.history);
  FOR_EACH (change, changes) json_string(json, NULL, change);
  json_close(json, ']');
  json_close(json, '}');
}

static const char *reason_to_keep_all(void *options, const Node *node) {
  (void)node;
  if (((const Options *)options)->placement == PLACEMENT_HOST) return WHY_PLACEMENT_HOST;
  return WHY_SMALL_PROGRAM;
}

static void begin_report(Report *report, const ProgramView *view) {
  Arena *arena = report->arena;
  report->request = view->request;
  report->plan = view->plan;
  if (!view->plan) {
    Plan *on_host = NEW(arena, Plan);
    PlacementRules rules = {false, reason_to_keep_all, (void *)view->request.options};
    on_host->placed = place(arena, view->request.module->main, rules);
    report->plan = on_host;
  }
  const Placed *placed = &report->plan->placed;
  report->host_microseconds = report->error = NAN;
  report->layers = NEW_ARRAY(arena, LayerFacts, placed->ops.count);
  report->graphs = NEW_ARRAY(arena, GraphFacts, placed->graphs.count);
  for (int i = 0; i < placed->ops.count; i++) {
    report->layers[i] = (LayerFacts){.weight_peak = NAN,
                                     .cycles = NAN,
                                     .microseconds = NAN,
                                     .npu_cycles = NAN,
                                     .error = NAN,
                                     .own_error = NAN,
                                     .peak = NAN};
  }
  for (int i = 0; i < placed->graphs.count; i++) {
    report->graphs[i] = (GraphFacts){
        .launches = NAN, .launch_microseconds = NAN, .npu_cycles = NAN, .npu_microseconds = NAN, .error = NAN};
  }
}

static Status gather_and_write(void *context, const ProgramView *view) {
  Reporter *reporter = context;
  Report *report = &reporter->report;
  begin_report(report, view);
  QnnLibraryInfo library = {0};
  if (report->plan->placed.graphs.count) TRY(qnn_library_probe(view->request.options->backend, &library));
  if (reporter->kind == REPORT_PROFILE) {
    TRY(report_add_times(report));
    if (report->plan->ban_count != view->request.history->ban_count && --reporter->attempts_left) return OK;
    if (library.chip) TRY(report_add_npu_times(report));
  }
  if (reporter->kind == REPORT_COMPARE) TRY(report_add_errors(report));
  report->prices_only_graphs = reporter->kind == REPORT_PRICE;
  TRY(report_add_costs(report));
  write_report(reporter->json, NULL, report, view->frozen, library.is_simulator);
  reporter->is_written = true;
  return OK;
}

Status report_write(Text *json, Program *program, ReportKind kind, HostContext context, Blob *const *arguments) {
  Reporter reporter = {{json->arena, program, .context = context, .arguments = arguments}, kind, json, MOST_ATTEMPTS};
  while (!reporter.is_written) TRY(program_visit(program, arguments, context.cancelled, gather_and_write, &reporter));
  return OK;
}

Status report_write_export(Text *json, const FileGraph *graph, QnnCost cost) {
  Arena *arena = json->arena;
  Candidate settled = *graph->settled.graph;
  if (!without_prelude_results(arena, settled.region)->results.count)
    return status_error(STATUS_INVALID, "the function has no layer of floats to report on");
  settled.cost = cost;
  Plan plan = {.placed = graph->plan.placed, .graphs = &settled};
  int64_t *positions = NEW_ARRAY(arena, int64_t, plan.placed.ops.count);
  int count = 0;
  FOR_EACH (op, plan.placed.ops) positions[op_index] = placed_op_is_reported(op) ? count++ : -1;
  Report report = {arena};
  begin_report(&report, &(ProgramView){graph->request, &plan});
  TRY(report_add_costs(&report));
  write_report(json, "report", &report, graph->frozen, false);
  json_open(json, "node_layers", '[');
  FOR_EACH (node, settled.lowered.graph.nodes) json_int(json, NULL, node.origin < 0 ? -1 : positions[node.origin]);
  json_close(json, ']');
  return OK;
}
