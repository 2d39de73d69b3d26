#include "compiler/report.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/weights.h"
#include "ir/print.h"

typedef LIST(const char *) Names;

static void write_key(Text *json, const char *key) {
  bool is_first = strchr("{[", json->chars[json->length - 1]) != NULL;
  text_printf(json, "%s", is_first ? "" : ", ");
  if (key) text_printf(json, "\"%s\": ", key);
}

static void write_string(Text *json, const char *key, const char *string) {
  write_key(json, key);
  text_json_string(json, string);
}

static void write_number(Text *json, const char *key, int64_t number, bool is_known) {
  write_key(json, key);
  text_printf(json, is_known ? "%" PRId64 : "null", number);
}

static void open_with(Text *json, const char *key, char bracket) {
  write_key(json, key);
  text_printf(json, "%c", bracket);
}

static void write_names(Text *json, const char *key, Names names) {
  open_with(json, key, '[');
  FOR_EACH (name, names) write_string(json, NULL, name);
  text_printf(json, "]");
}

static Status write_graph(Text *json, const PlanRequest *request, const Candidate *graph) {
  QnnCost cost = graph->cost;
  if (!cost.cycles && request->options->backend == BACKEND_HTP) {
    Candidate proxy = {graph->region, graph->spelling};
    TRY(candidates_price(json->arena, toolchain_for(request), &proxy, 1));
    cost = proxy.cost;
  }
  open_with(json, NULL, '{');
  write_number(json, "cycles", cost.cycles, cost.cycles != 0);
  write_number(json, "cycles_low", cost.cycles_low, cost.cycles != 0);
  write_number(json, "cycles_high", cost.cycles_high, cost.cycles != 0);
  write_number(json, "read_bytes", cost.read_bytes, true);
  write_number(json, "write_bytes", cost.write_bytes, true);
  write_number(json, "spill_bytes", cost.spill_bytes, true);
  write_number(json, "fill_bytes", cost.fill_bytes, true);
  write_number(json, "uncosted_kernels", cost.uncosted_kernels, true);
  write_number(json, "multiply_adds", (int64_t)region_multiply_adds(graph->region, 1), true);
  write_string(json, "spelling", choices_text(json->arena, graph->lowered.choices));
  text_printf(json, "}");
  return OK;
}

static void write_layer(Text *json, Layer layer, Names qnn_ops) {
  const Node *node = layer.node;
  Text type = {json->arena};
  if (node->results.count) print_type(&type, result(node, 0)->type);
  open_with(json, NULL, '{');
  write_string(json, "op", op_name(node->op));
  write_string(json, "file", node->location.file);
  write_number(json, "line", node->location.line, true);
  write_string(json, "scope", node->location.scope);
  write_string(json, "type", text_string(&type));
  write_number(json, "graph", layer.graph, layer.graph != ON_HOST);
  write_string(json, "reason", layer.reason);
  write_names(json, "qnn_ops", qnn_ops);
  text_printf(json, "}");
}

/* For each layer, the kinds of QNN op that it became. */
static const Names *qnn_ops_by_layer(Arena *arena, const Plan *plan) {
  Names *by_layer = NEW_ARRAY(arena, Names, plan->placed.layers.count);
  for (int i = 0; i < plan->placed.graphs.count; i++) {
    FOR_EACH (node, plan->graphs[i].lowered.graph.nodes) {
      bool is_listed = false;
      FOR_EACH (name, by_layer[node.origin]) is_listed |= strcmp(name, node.op) == 0;
      if (!is_listed) PUSH(arena, by_layer[node.origin], node.op);
    }
  }
  return by_layer;
}

static const char *reason_to_keep_all(void *request, const Node *node) {
  (void)node;
  if (((const PlanRequest *)request)->options->placement == PLACEMENT_HOST) return "placement=host";
  return "the program has too few multiply-adds to repay a launch";
}

Status report_write(Text *json, const PlanRequest *request, const Plan *plan, Blob *const *frozen) {
  Arena *arena = json->arena;
  const Module *module = request->module;
  Plan on_host = {0};
  if (!plan) {
    on_host.placed = place(arena, module->main, (PlacementRules){false, reason_to_keep_all, (void *)request});
    plan = &on_host;
  }
  text_printf(json, "{");
  write_string(json, "soc", request->options->chip->name);
  write_string(json, "cost_soc", chip_cost_proxy(request->options->chip)->name);
  open_with(json, "graphs", '[');
  for (int i = 0; i < plan->placed.graphs.count; i++) TRY(write_graph(json, request, &plan->graphs[i]));
  text_printf(json, "]");
  const Names *qnn_ops = qnn_ops_by_layer(arena, plan);
  open_with(json, "layers", '[');
  for (int i = 0; i < plan->placed.layers.count; i++) {
    if (layer_is_reported(plan->placed.layers.at[i])) write_layer(json, plan->placed.layers.at[i], qnn_ops[i]);
  }
  text_printf(json, "]");
  Names frozen_names = {0};
  for (int i = 0; frozen && i < module->main->params.count; i++) {
    if (frozen[i]) PUSH(arena, frozen_names, argument_name(arena, module, i));
  }
  write_names(json, "frozen", frozen_names);
  Changes changes = history_changes(arena, request->history);
  write_names(json, "changes", (Names){changes.count, changes.at});
  text_printf(json, "}");
  return OK;
}
