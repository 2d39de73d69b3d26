/* Reads the manifest in a bundle's index. export/bundle.c writes it. */
#include <math.h>

#include "bundle/fields.h"
#include "bundle/programs.h"

typedef struct {
  Arena *arena;
  Container container;
  ProgramReader programs;
  Contents *contents;
} BundleReader;

/* Graphs that lie in one section share one loaded context. */
static Status find_context(BundleReader *r, const Json *object, int *context) {
  int section = 0;
  TRY(read_position(object, "context", r->container.sections.count, &section));
  const Blob *bytes = r->container.sections.at[section];
  for (*context = 0; *context < r->contents->contexts.count; ++*context) {
    if (r->contents->contexts.at[*context].bytes == bytes) return OK;
  }
  PUSH(r->arena, r->contents->contexts, (StoredContext){bytes});
  return OK;
}

static Status read_inputs(Arena *arena, const Json *list, QnnTensor *tensors, QnnPort *ports, StoredGraph *graph) {
  Vouched *seen = NEW_ARRAY(arena, Vouched, list->items.count);
  graph->seen = seen;
  FOR_EACH (item, list->items) {
    TRY(read_tensor(arena, json_member(item, "tensor"), QNN_INPUT, &tensors[item_index], &ports[item_index]));
    if (!read_vouched(item, &seen[item_index])) graph->seen = NULL;
  }
  return OK;
}

static Status read_outputs(Arena *arena, const Json *list, QnnTensor *tensors, QnnPort *ports, StoredGraph *graph) {
  Type *types = NEW_ARRAY(arena, Type, list->items.count);
  double *factors = NEW_ARRAY(arena, double, list->items.count);
  graph->npu.results = (Types){list->items.count, types};
  graph->result_factors = factors;
  FOR_EACH (item, list->items) {
    TRY(read_tensor(arena, json_member(item, "tensor"), QNN_OUTPUT, &tensors[item_index], &ports[item_index]));
    TRY(read_type(arena, item, &types[item_index]));
    factors[item_index] = number_or(json_member(item, "factor"), 1);
  }
  return OK;
}

static Status read_graph(BundleReader *r, const Json *object, StoredGraph *graph) {
  Arena *arena = r->arena;
  NpuGraph *npu = &graph->npu;
  const Json *inputs = json_member(object, "inputs");
  const Json *outputs = json_member(object, "outputs");
  const Json *checks = json_member(object, "checks");
  int first_output = inputs->items.count;
  int first_check = first_output + outputs->items.count;
  int count = first_check + checks->items.count;
  QnnTensor *tensors = NEW_ARRAY(arena, QnnTensor, count);
  QnnPort *ports = NEW_ARRAY(arena, QnnPort, count);
  npu->ports = tensors;
  TRY(read_inputs(arena, inputs, tensors, ports, graph));
  TRY(read_outputs(arena, outputs, tensors + first_output, ports + first_output, graph));
  FOR_EACH (item, checks->items) {
    int at = first_check + item_index;
    TRY(read_tensor(arena, json_member(item, "tensor"), QNN_OUTPUT, &tensors[at], &ports[at]));
    TRY(read_check(arena, item, graph, &npu->checks));
  }
  FOR_EACH (item, json_member(object, "prelude_checks")->items)
    TRY(read_check(arena, item, graph, &npu->prelude_checks));
  TRY(programs_take(&r->programs, object, "prelude", &npu->prelude));
  if (npu_graph_input_count(npu) != first_output) return invalid_field("inputs");
  if (json_member(object, "on_host")->kind != JSON_NULL)
    TRY(programs_take(&r->programs, object, "on_host", &graph->on_host));
  graph->wants_verifying = json_member(object, "verify")->number != 0;
  QnnEntry entry = {NULL, (uint32_t)first_output, (uint32_t)(count - first_output), ports};
  TRY(read_string(object, "source", &graph->source));
  TRY(read_name(object, &entry.name));
  TRY(find_context(r, object, &graph->context));
  return place_in_context(arena, r->contents, entry, graph);
}

static Status read_plan(BundleReader *r, const Json *object, StoredFunction *function) {
  int chip = 0;
  TRY(read_position(object, "chip", r->contents->chips.count, &chip));
  StoredPlan plan = {&r->contents->chips.at[chip]};
  TRY(programs_take(&r->programs, object, "main", &plan.main));
  FOR_EACH (item, json_member(object, "graphs")->items) {
    StoredGraph graph = {0};
    TRY(status_context(read_graph(r, item, &graph), "graphs[%d]", item_index));
    PUSH(r->arena, plan.graphs, graph);
  }
  PUSH(r->arena, function->plans, plan);
  return check_plan(function, &plan);
}

static Status read_function(BundleReader *r, const Json *object) {
  StoredFunction function = {0};
  TRY(read_interface(r->arena, object, r->contents, &function));
  FOR_EACH (item, json_member(object, "plans")->items) TRY(read_plan(r, item, &function));
  PUSH(r->arena, r->contents->functions, function);
  return function.plans.count ? OK : invalid_field("plans");
}

/* A writer lists under "requires" what a reader must not ignore. Nothing is defined yet. */
static Status check_requirements(const Json *index) {
  const Json *features = json_member(index, "requires");
  if (!features->items.count) return OK;
  const char *name = features->items.at[0]->string;
  return name ? unknown_name("feature", name) : invalid_field("requires");
}

static Status read_index(BundleReader *r) {
  const Json *manifest = json_member(r->container.index, "manifest");
  TRY(check_requirements(r->container.index));
  TRY(programs_read(r->arena, &r->container, &r->programs));
  FOR_EACH (item, json_member(manifest, "chips")->items) {
    StoredChip chip = {0};
    TRY(read_chip(item, manifest, &chip));
    PUSH(r->arena, r->contents->chips, chip);
  }
  FOR_EACH (item, json_member(manifest, "functions")->items)
    TRY(status_context(read_function(r, item), "functions[%d]", item_index));
  return r->contents->functions.count ? OK : invalid_field("functions");
}

Status bundle_read(Arena *arena, const char *name, const Blob *file, bool checks_digests, Contents *contents) {
  *contents = (Contents){.is_bundle = true};
  BundleReader r = {arena, .contents = contents};
  Status cause = container_read(arena, file, checks_digests, &r.container);
  if (cause && status_code(cause) == STATUS_EXHAUSTED) return cause;
  if (cause) {
    Status status = status_error(status_code(cause), "%s %s", name, status_message(cause));
    status_destroy(cause);
    return status;
  }
  Status status = read_index(&r);
  bool is_newer = status && status_code(status) == STATUS_UNIMPLEMENTED;
  return status_context(status, "%s is %s", name, is_newer ? "from a newer jax_qnn" : "damaged");
}
