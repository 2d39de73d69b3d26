#include "export/manifest.h"

#include "base/json.h"
#include "qnn/binary.h"

static const QnnBinaryHeader *header_of(const FileEntry *entry) {
  return entry->binary->data;
}

void describe_tensor(Text *json, const QnnTensor *tensor, const QnnPort *port, double factor) {
  json_open(json, "tensor", '{');
  if (port && port->rank) json_int(json, "id", port->id);
  if (port && !port->rank) json_string(json, "id", NULL);
  json_string(json, "dtype", qnn_type_name(tensor->type));
  json_ints(json, "shape", tensor->shape);
  if (tensor->encoding.count) {
    json_open(json, "encoding", '{');
    json_real(json, "scale", tensor->encoding.scales[0]);
    json_int(json, "offset", tensor->encoding.offset);
    json_close(json, '}');
  } else {
    json_string(json, "encoding", NULL);
  }
  if (factor != 1) json_exact(json, "factor", factor);
  json_close(json, '}');
}

void describe_type(Text *json, const Value *value) {
  json_string(json, "dtype", dtype_name(dtype_of(value)));
  json_ints(json, "shape", shape_of(value));
}

void describe_check(Text *json, const Plan *plan, Check check, const char *failure) {
  const Node *node = plan->placed.ops.at[check.origin].node;
  json_string(json, "op", op_name(node->op));
  json_string(json, "source", location_text(node->location).text);
  json_string(json, "failure", failure);
  json_exact(json, "low", check.low);
  json_exact(json, "high", check.high);
}

void describe_chip(Text *json, const char *key, QnnTarget target) {
  json_open(json, key, '{');
  json_string(json, "soc", target.chip->name);
  json_string(json, "name", target.chip->marketing);
  json_int(json, "id", target.chip->id);
  json_int(json, "hexagon", target.chip->arch);
  json_int(json, "vtcm_mb", qnn_target_vtcm_mb(target));
  json_close(json, '}');
}

void describe_vouched(Text *json, Vouched range) {
  json_open(json, "seen", '[');
  json_real(json, NULL, range.low);
  json_real(json, NULL, range.high);
  json_close(json, ']');
}

static void write_tensor(Text *json, const ExportedFile *file, const FileEntry *entry, int port, double factor) {
  const Candidate *graph = entry->graph.settled.graph;
  const QnnPort *ports = (const QnnPort *)(header_of(entry) + 1);
  json_string(json, "name", graph->port_names[port]);
  describe_tensor(json, &graph->lowered.graph.tensors.at[port], file->request->dlc_path ? NULL : &ports[port], factor);
}

static void write_inputs(Text *json, const ExportedFile *file, const FileEntry *entry) {
  const Settled *settled = &entry->graph.settled;
  const Candidate *graph = settled->graph;
  int closed_over = 0; /* they come first */
  FOR_EACH (param, graph->region->params) {
    if (entry->signature.module->arguments[param->index].is_const) closed_over++;
  }
  json_open(json, "inputs", '[');
  FOR_EACH (index, graph->lowered.input_params) {
    const Value *param = graph->region->params.at[index];
    Bounds range = graph->standalone->ranges[index];
    json_open(json, NULL, '{');
    write_tensor(json, file, entry, index_index, settled->param_factors ? 1 / settled->param_factors[index] : 1);
    describe_type(json, param);
    if (!ints_are_iota(graph->lowered.port_orders[index])) json_ints(json, "axes", graph->lowered.port_orders[index]);
    if (settled->vouched && settled->vouched[index_index].high > 0)
      describe_vouched(json, settled->vouched[index_index]);
    if (file->request->describe_more) json_int(json, "position", index - closed_over);
    json_string(json, "argument", graph->standalone->param_names[index]);
    if (dtype_is_integer(dtype_of(param))) json_ints(json, "range", INTS((int64_t)range.low, (int64_t)range.high));
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void write_outputs(Text *json, const ExportedFile *file, const FileEntry *entry) {
  const Settled *settled = &entry->graph.settled;
  const Candidate *graph = settled->graph;
  int port = graph->lowered.input_params.count;
  json_open(json, "outputs", '[');
  FOR_EACH (value, graph->region->results) {
    json_open(json, NULL, '{');
    write_tensor(json, file, entry, port++, settled->result_factors ? settled->result_factors[value_index] : 1);
    describe_type(json, value);
    json_close(json, '}');
  }
  json_close(json, ']');
  json_open(json, "checks", '[');
  FOR_EACH (check, graph->lowered.checks) {
    json_open(json, NULL, '{');
    write_tensor(json, file, entry, port++, 1);
    describe_check(json, &entry->graph.plan, check, check_failure(check.kind));
    json_close(json, '}');
  }
  json_close(json, ']');
}

static Status write_function(Text *json, const ExportedFile *file, const FileEntry *entry) {
  const Candidate *graph = entry->graph.settled.graph;
  json_open(json, NULL, '{');
  json_string(json, "name", entry->signature.name);
  write_inputs(json, file, entry);
  write_outputs(json, file, entry);
  signature_describe(json, &entry->signature, graph->port_names + graph->lowered.input_params.count);
  json_real(json, "verified_error", entry->graph.settled.error);
  if (entry->cost.cycles) json_int(json, "estimated_cycles", entry->cost.cycles);
  if (file->request->describe_more) TRY(file->request->describe_more(json, &entry->graph, entry->cost));
  json_close(json, '}');
  return OK;
}

Status describe_file(Text *json, const ExportedFile *file) {
  int count = file->request->functions.count;
  const QnnBinaryHeader *header = header_of(&file->entries[count - 1]);
  json_open(json, NULL, '{');
  describe_chip(json, "chip", file->target);
  json_string(json, "qairt_version", file->qairt_version);
  json_bool(json, "shares_weights", file->shares_weights);
  json_ints(json, "context", INTS((int64_t)qnn_context_offset(header), (int64_t)header->context_size));
  const char *context = (const char *)header + qnn_context_offset(header);
  if (!file->request->dlc_path) json_string(json, "xxh128", digest_text(digest_of(context, header->context_size)).hex);
  json_open(json, "functions", '[');
  for (int i = 0; i < count; i++) TRY(write_function(json, file, &file->entries[i]));
  json_close(json, ']');
  json_close(json, '}');
  return OK;
}
