#include "export/export.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "compiler/weights.h"
#include "export/trial.h"
#include "qnn/binary.h"
#include "qnn/targets.h"

typedef struct {
  const ExportFunction *function;
  History history;
  StandaloneRequest request;
  Standalone standalone;
  QnnPart part;
  double error; /* NaN if it was not verified */
} Entry;

typedef struct {
  Arena *arena;
  const ExportRequest *request;
  int count;
  Entry *entries;
  QnnTarget target;
  bool shares_weights;
  QnnJob *jobs; /* one for each entry, compiled for the NPU */
} Exporter;

static const char *unique_name(Arena *arena, const char *wanted, const char *const *taken, int count) {
  for (int i = 0; i < count; i++) {
    if (!strcmp(taken[i], wanted)) return unique_name(arena, arena_printf(arena, "%s_%d", wanted, count), taken, count);
  }
  return wanted;
}

static const char **name_ports(Arena *arena, const Entry *entry) {
  const Standalone *standalone = &entry->standalone;
  LIST(const char *) names = {0};
  FOR_EACH (index, standalone->inputs) PUSH(arena, names, argument_name(arena, entry->function->module, index));
  for (int i = 0; i < standalone->prepared->results.count; i++) PUSH(arena, names, entry->function->output_names[i]);
  for (int i = 0; i < standalone->model.lowered.checks.count; i++)
    PUSH(arena, names, arena_printf(arena, "check_%d", i));
  for (int i = 0; i < names.count; i++) names.at[i] = unique_name(arena, port_name(arena, names.at[i]), names.at, i);
  return names.at;
}

static void clear_history(void *history) {
  history_clear(history);
}

static Status prepare_entry(Exporter *x, int position) {
  const ExportRequest *request = x->request;
  const ExportFunction *function = &request->functions.at[position];
  Entry *entry = &x->entries[position];
  *entry = (Entry){function, .error = NAN};
  arena_defer(x->arena, clear_history, &entry->history);
  entry->request = (StandaloneRequest){{function->module, function->options, &entry->history, request->cancelled},
                                       function->arguments,
                                       request->ranges.at,
                                       request->ranges.count};
  TRY(standalone_make(x->arena, &entry->request, &entry->standalone));
  entry->part = (QnnPart){position,
                          x->count,
                          /*shares_weights=*/false,
                          function->name,
                          name_ports(x->arena, entry),
                          request->dlc_path ? request->dlc_path : ""};
  return OK;
}

static void release_job(void *job) {
  status_destroy(((QnnJob *)job)->status);
  blob_release(((QnnJob *)job)->binary);
}

static Status compile_all(const Exporter *x, QnnTarget target, bool shares_weights, QnnJob **made) {
  QnnJob *jobs = *made = NEW_ARRAY(x->arena, QnnJob, x->count);
  for (int i = 0; i < x->count; i++) {
    x->entries[i].part.shares_weights = shares_weights;
    jobs[i] = (QnnJob){&x->entries[i].standalone.graph, target.backend != BACKEND_IR, &x->entries[i].part};
    arena_defer(x->arena, release_job, &jobs[i]);
  }
  TRY(qnn_compile_together(target, jobs, x->count, x->request->cancelled));
  for (int i = 0; i < x->count; i++) {
    if (!jobs[i].status) continue;
    int origin = jobs[i].refused_node < 0 ? -1 : jobs[i].graph->nodes.at[jobs[i].refused_node].origin;
    Status status = status_copy(jobs[i].status);
    if (origin >= 0) status = status_at(x->entries[i].standalone.prepared->nodes.at[origin], status);
    return status_context(status, "cannot export %s for %s", x->entries[i].function->name, target.chip->name);
  }
  return OK;
}

static const QnnBinaryHeader *header_of(const QnnJob *job) {
  return job->binary->data;
}

/* The ports of one graph, before the context of them all. */
static const Blob *binary_for(Arena *arena, const Exporter *x, int position) {
  const QnnJob *last = &x->jobs[x->count - 1];
  if (position == x->count - 1) return last->binary;
  size_t offset = qnn_context_offset(header_of(&x->jobs[position]));
  size_t size = header_of(last)->context_size;
  Blob *binary = blob_in_arena(arena, offset + size);
  memcpy(binary->data, x->jobs[position].binary->data, offset);
  memcpy((char *)binary->data + offset, (char *)last->binary->data + qnn_context_offset(header_of(last)), size);
  ((QnnBinaryHeader *)binary->data)->context_size = size;
  return binary;
}

/* The simulator cannot load shared weights, so there a second binary, with a copy for each graph, stands in. */
static Status verify_all(Exporter stand_in, QnnLibraryInfo library) {
  Exporter *x = &stand_in;
  if (x->entries[0].function->options->verify == VERIFY_OFF) return OK;
  if (library.chip && library.chip->id != x->target.chip->id) {
    log_warn("the export is not verified: this machine's NPU cannot run a binary for %s", x->target.chip->name);
    return OK;
  }
  x->arena = arena_child(x->arena);
  if (x->shares_weights && library.is_simulator) TRY(compile_all(x, x->target, /*shares_weights=*/false, &x->jobs));
  Arena *scratch = arena_child(x->arena);
  for (Entry *entry = x->entries; entry < x->entries + x->count; entry++) {
    const Blob *binary = binary_for(scratch, x, entry->part.position);
    TRY(status_context(trial_run(scratch, &entry->request, &entry->standalone, binary, &entry->error),
                       "cannot export %s", entry->function->name));
    arena_clear(scratch);
  }
  arena_clear(x->arena);
  return OK;
}

/* ---- The description ---- */

static void write_tensor(Text *json, const Exporter *x, const Entry *entry, int port) {
  const QnnTensor *tensor = &entry->standalone.graph.tensors.at[port];
  const QnnPort *ports = (const QnnPort *)(header_of(&x->jobs[entry->part.position]) + 1);
  json_string(json, "name", entry->part.port_names[port]);
  json_open(json, "tensor", '{');
  if (!x->request->dlc_path) json_int(json, "id", ports[port].id);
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
  json_close(json, '}');
}

static void write_port(Text *json, const Exporter *x, const Entry *entry, int port, const Value *value) {
  write_tensor(json, x, entry, port);
  json_string(json, "dtype", dtype_name(dtype_of(value)));
  json_ints(json, "shape", shape_of(value));
}

static void write_ports(Text *json, const Exporter *x, const Entry *entry) {
  const Standalone *standalone = &entry->standalone;
  int port = 0;
  int closed_over = 0; /* they come first */
  FOR_EACH (param, standalone->prepared->params)
    closed_over += entry->function->module->arguments[param->index].is_const;
  json_open(json, "inputs", '[');
  FOR_EACH (index, standalone->inputs) {
    const Value *param = standalone->prepared->params.at[index];
    Bounds range = standalone->ranges[index];
    json_open(json, NULL, '{');
    write_port(json, x, entry, port++, param);
    if (x->request->describe_more) json_int(json, "position", index - closed_over);
    json_string(json, "argument", argument_name(x->arena, entry->function->module, index));
    if (dtype_is_integer(dtype_of(param))) json_ints(json, "range", INTS((int64_t)range.low, (int64_t)range.high));
    json_close(json, '}');
  }
  json_close(json, ']');
  json_open(json, "outputs", '[');
  FOR_EACH (value, standalone->prepared->results) {
    json_open(json, NULL, '{');
    write_port(json, x, entry, port++, value);
    json_close(json, '}');
  }
  json_close(json, ']');
  json_open(json, "checks", '[');
  FOR_EACH (check, standalone->model.lowered.checks) {
    const Node *node = standalone->prepared->nodes.at[check.layer];
    json_open(json, NULL, '{');
    write_tensor(json, x, entry, port++);
    json_string(json, "op", op_name(node->op));
    json_string(json, "source", location_text(node->location).text);
    json_string(json, "failure", check_failure(standalone, check_index));
    json_real(json, "low", check.low);
    json_real(json, "high", check.high);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static Status write_function(Text *json, const Exporter *x, const Entry *entry) {
  const Module *module = entry->function->module;
  QnnCost cost = x->jobs[entry->part.position].cost;
  json_open(json, NULL, '{');
  json_string(json, "name", entry->function->name);
  write_ports(json, x, entry);
  json_open(json, "frozen", '[');
  for (int i = 0; i < module->main->params.count; i++) {
    if (entry->standalone.frozen[i] && !module->arguments[i].is_const)
      json_string(json, NULL, argument_name(x->arena, module, i));
  }
  json_close(json, ']');
  json_real(json, "verified_error", entry->error);
  if (cost.cycles) json_int(json, "estimated_cycles", cost.cycles);
  if (x->request->describe_more) TRY(x->request->describe_more(json, entry->request.plan, &entry->standalone, cost));
  json_close(json, '}');
  return OK;
}

static Status describe(Text *json, const Exporter *x, QnnLibraryInfo library) {
  const Chip *chip = x->target.chip;
  const QnnBinaryHeader *header = header_of(&x->jobs[x->count - 1]);
  json_open(json, NULL, '{');
  json_open(json, "chip", '{');
  json_string(json, "soc", chip->name);
  json_string(json, "name", chip->marketing);
  json_int(json, "id", chip->id);
  json_int(json, "hexagon", chip->arch);
  json_int(json, "vtcm_mb", qnn_target_vtcm_mb(x->target));
  json_close(json, '}');
  json_string(json, "qairt_version", library.version);
  json_bool(json, "shares_weights", x->shares_weights);
  json_ints(json, "context", INTS((int64_t)qnn_context_offset(header), (int64_t)header->context_size));
  json_open(json, "functions", '[');
  for (int i = 0; i < x->count; i++) TRY(write_function(json, x, &x->entries[i]));
  json_close(json, ']');
  json_close(json, '}');
  return OK;
}

Status export_run(const ExportRequest *request, Text *json, Blob **binary) {
  Exporter x = {json->arena, request, request->functions.count};
  x.entries = NEW_ARRAY(x.arena, Entry, x.count);
  const Options *options = request->functions.at[0].options;
  if (options->backend != BACKEND_HTP || options->placement == PLACEMENT_HOST) {
    return status_error(STATUS_INVALID,
                        "an export is for the NPU, so it takes neither another backend nor placement=host");
  }
  QnnLibraryInfo library;
  TRY(qnn_library_probe(BACKEND_HTP, &library));
  if (!request->dlc_path) TRY(qnn_check_export_chip(options->chip));
  for (int i = 0; i < x.count; i++)
    TRY(status_context(prepare_entry(&x, i), "cannot export %s", request->functions.at[i].name));
  FOR_EACH (range, request->ranges) {
    if (!range.is_used)
      return status_error(STATUS_INVALID, "ranges names \"%s\", which is no integer input", range.input);
  }
  int tuned_mb = x.count == 1 ? x.entries[0].standalone.model.lowered.vtcm_mb : 0;
  x.target = qnn_target_preferring(toolchain_for(&x.entries[0].request.plan).target, tuned_mb);
  x.shares_weights =
      request->shares_weights && x.count > 1 && !request->dlc_path && qnn_can_share_weights(x.target.chip, x.count);
  TRY(compile_all(&x, x.target, x.shares_weights, &x.jobs));
  TRY(verify_all(x, library));
  QnnJob *written = NULL;
  if (request->dlc_path)
    TRY(compile_all(&x, (QnnTarget){BACKEND_IR, x.target.chip}, /*shares_weights=*/false, &written));
  *binary = x.jobs[x.count - 1].binary;
  return describe(json, &x, library);
}
