#include "bundle/contents.h"

#include <string.h>

#include "ir/verify.h"

const Node *build_stored_launch(Builder *b, int index, Values operands, Types results) {
  static const char TARGET[] = "an NPU graph";
  Builder body = build_begin(b->arena, b->location);
  FOR_EACH (value, operands) build_param(&body, value->type);
  Attrs attrs = ATTRS({ATTR_TARGET, {IS_STRING, .string = {sizeof TARGET - 1, TARGET}}}, {ATTR_CONFIG, {IS_DICT}},
                      INT_ATTR(HAS_EFFECT, false));
  const Node *opaque = build_node(&body, OP_CUSTOM_CALL, NO_VALUES, attrs, NO_REGIONS, results);
  return build_node(b, OP_LAUNCH, operands, ATTRS(INT_ATTR(INDEX, index)), REGIONS(build_end(&body, opaque->results)),
                    results);
}

static Status misfit(const char *what) {
  return status_error(STATUS_DATA_LOSS, "%s", what);
}

Status place_in_context(Arena *arena, Contents *contents, QnnEntry entry, StoredGraph *graph) {
  StoredContext *context = &contents->contexts.at[graph->context];
  FOR_EACH (known, context->entries) {
    if (strcmp(known.name, entry.name) != 0) continue;
    graph->npu.position = known_index;
    bool is_same =
        known.input_count == entry.input_count && known.output_count == entry.output_count &&
        !memcmp(known.ports, entry.ports, ((size_t)entry.input_count + entry.output_count) * sizeof(QnnPort));
    return is_same ? OK : misfit("two graphs have one name");
  }
  graph->npu.position = context->entries.count;
  PUSH(arena, context->entries, entry);
  return OK;
}

static bool holds_floats(const QnnTensor *port) {
  return port->encoding.count || qnn_type_is_float(port->type);
}

/* Whether npu_graph_run() can convert between the two. */
static bool fits_port(Type type, const QnnTensor *port, double factor) {
  if (type_elements(type) != ints_product(port->shape)) return false;
  bool is_output = port->role == QNN_OUTPUT;
  if (type.dtype == DT_F32 || type.dtype == DT_F16 || (type.dtype == DT_BF16 && is_output)) return holds_floats(port);
  if (holds_floats(port) || factor != 1) return false;
  if (type.dtype == DT_BOOL) return port->type == QNN_BOOL;
  return dtype_is_integer(type.dtype) &&
         (qnn_type_size(port->type) == dtype_size(type.dtype) || (is_output && port->type == QNN_INT32));
}

static bool have_types(Values values, Types types) {
  for (int i = 0; i < MIN(values.count, types.count); i++) {
    if (!type_equal(values.at[i]->type, types.at[i])) return false;
  }
  return values.count == types.count;
}

/* Whether `operands` and `results` are what the graph takes and gives. */
static bool fit_graph(Values operands, Values results, const NpuGraph *graph) {
  Values params = graph->prelude->params;
  for (int i = 0; i < MIN(operands.count, params.count); i++) {
    if (!type_equal(operands.at[i]->type, params.at[i]->type)) return false;
  }
  return operands.count == params.count && have_types(results, graph->results);
}

static bool launches_fit(const Region *region, const StoredPlan *plan) {
  FOR_EACH (node, region->nodes) {
    if (node->op != OP_LAUNCH) {
      bool is_control = node->op == OP_WHILE || node->op == OP_CASE;
      FOR_EACH (inner, node->regions) {
        if (!launches_fit(inner, is_control ? plan : NULL)) return false;
      }
      continue;
    }
    int64_t index = node_int(node, ATTR_INDEX);
    if (!plan || index < 0 || index >= plan->graphs.count) return false;
    if (!fit_graph(node->operands, node->results, &plan->graphs.at[index].npu)) return false;
  }
  return true;
}

/* `plan` is NULL for a region that must launch nothing. */
static Status check_region(const Region *region, const StoredPlan *plan) {
  Status cause = region_verify(region);
  if (!cause) return launches_fit(region, plan) ? OK : misfit("a launch does not fit its graph");
  Status status = misfit(status_message(cause));
  status_destroy(cause);
  return status;
}

static Status check_graph(const StoredGraph *graph) {
  const NpuGraph *npu = &graph->npu;
  TRY(check_region(npu->prelude, NULL));
  int input_count = npu_graph_input_count(npu);
  FOR_EACH (value, npu->prelude->results) {
    bool fits = value_index < input_count ? fits_port(value->type, &npu->ports[value_index], 1)
                                          : dtype_of(value) == DT_BOOL && elements_of(value) == 1;
    if (!fits) return misfit("an input of a graph does not fit its \"tensor\"");
  }
  const QnnTensor *port = npu->ports + input_count;
  FOR_EACH (type, npu->results) {
    if (!fits_port(type, port++, graph->result_factors[type_index]))
      return misfit("an output of a graph does not fit its \"tensor\"");
  }
  for (int i = 0; i < npu->checks.count; i++) {
    if (!holds_floats(port++)) return misfit("a check is no float");
  }
  if (!graph->on_host) return OK;
  TRY(check_region(graph->on_host, NULL));
  return fit_graph(graph->on_host->params, graph->on_host->results, npu)
             ? OK
             : misfit("a graph's copy for the host differs");
}

static bool fit_ports(Values values, Ports ports) {
  for (int i = 0; i < MIN(values.count, ports.count); i++) {
    if (!type_equal(values.at[i]->type, ports.at[i].type)) return false;
  }
  return values.count == ports.count;
}

Status check_plan(const StoredFunction *function, const StoredPlan *plan) {
  FOR_EACH (graph, plan->graphs) TRY(check_graph(&graph));
  TRY(check_region(plan->main, plan));
  bool fits = fit_ports(plan->main->params, function->inputs) && fit_ports(plan->main->results, function->outputs);
  return fits ? OK : misfit("a program does not fit the ports of its function");
}
