#include "qnn/finalize.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qnn/abi_device.h"
#include "qnn/binary.h"
#include "qnn/dataflow.h"
#include "qnn/events.h"
#include "qnn/fixed_point.h"
#include "qnn/levels.h"
#include "qnn/quiet.h"
#include "qnn/shared.h"

enum { BEST_OPTIMIZATION = 3 };

static const uint32_t ABI_ROLES[] = {[QNN_INTERNAL] = ABI_TENSOR_INTERNAL,
                                     [QNN_INPUT] = ABI_TENSOR_INPUT,
                                     [QNN_OUTPUT] = ABI_TENSOR_OUTPUT,
                                     [QNN_STATIC] = ABI_TENSOR_STATIC};

typedef struct {
  const QnnLibrary *library;
  const AbiFunctions *api;
  QnnTarget target;
  QnnWeightSource weights;
  QnnJob *job;

  Arena arena;
  AbiHandle context, graph, profile;
  bool *node_is_live, *tensor_is_live;
  QnnPort *ports; /* this and the next two have an entry for each tensor */
  AbiTensor *tensors;
  const char **names;
} Build;

/* QNN gets only what an output depends on: it fails on loose tensors, and drops the inputs of dead nodes. */
static void mark_live(Build *build) {
  const QnnGraph *graph = build->job->graph;
  bool *live = build->tensor_is_live = NEW_ARRAY(&build->arena, bool, graph->tensors.count);
  build->node_is_live = NEW_ARRAY(&build->arena, bool, graph->nodes.count);
  Ids outputs = qnn_tensors_in_role(&build->arena, graph, QNN_OUTPUT);
  QnnNodes needed = qnn_nodes_needed_for(&build->arena, graph, outputs);
  FOR_EACH (node, needed) {
    build->node_is_live[node - graph->nodes.at] = true;
    FOR_EACH (id, node->outputs) live[id] = true;
    FOR_EACH (id, node->inputs) live[id] = true;
    FOR_EACH (param, node->params) {
      if (param.tensor >= 0) live[param.tensor] = true;
    }
  }
}

static const char *graph_name(const QnnJob *job) {
  return job->part ? job->part->name : QNN_GRAPH_NAME;
}

static bool ends_context(const QnnJob *job) {
  return !job->part || job->part->position == job->part->count - 1;
}

static Status open_context(Build *build) {
  const QnnPart *part = build->job->part;
  if (part && part->position > 0) {
    build->context = *part->context;
    return build->context ? OK : status_error(STATUS_UNAVAILABLE, "the process of Qualcomm's compiler died");
  }
  AbiHandle device = NULL;
  TRY(qnn_library_device(build->library, build->target.chip, &device));
  TRY(qnn_library_validate_for(build->library, build->target.chip));
  const AbiHtpContextSetting sharing = {ABI_HTP_SHARES_WEIGHTS, .is_on = true};
  const AbiHtpContextSetting unmapped = {ABI_HTP_PREPARES_ONLY, .is_on = true};
  const AbiConfig entries[] = {{.setting = &sharing}, {.setting = &unmapped}};
  const AbiConfig *config[COUNT_OF(entries) + 1] = {0};
  int count = 0;
  if (part && part->shares_weights && build->target.backend == BACKEND_HTP) config[count++] = &entries[0];
  if (build->library->chip) config[count++] = &entries[1]; /* the graph is only saved, so the NPU need not map it */
  return qnn_check(build->api->context_create(build->library->backend, device, count ? config : NULL, &build->context),
                   "create a context");
}

/* It is in the arena, since QnnIr reads it only when the graph is finalized. */
static const AbiConfig **dlc_config(Build *build) {
  AbiIrGraphSetting *file = NEW(&build->arena, AbiIrGraphSetting);
  *file =
      (AbiIrGraphSetting){ABI_IR_SERIALIZATION, ABI_IR_FLAT_BUFFER, build->job->part ? build->job->part->dlc_path : ""};
  const AbiConfig **config = NEW_ARRAY(&build->arena, const AbiConfig *, 2);
  config[0] = arena_copy(&build->arena, &(AbiConfig){.setting = file}, 1, sizeof(AbiConfig));
  return config;
}

static Status create_graph(Build *build) {
  int vtcm_mb = qnn_target_vtcm_mb(build->target);
  const AbiHtpGraphSetting level = {ABI_HTP_OPTIMIZATION, ABI_HTP_OPTIMIZATION_LEVEL, BEST_OPTIMIZATION};
  const AbiHtpGraphSetting memory = {ABI_HTP_VTCM_MB, (uint32_t)vtcm_mb};
  const AbiHtpGraphSetting precision = {ABI_HTP_PRECISION, ABI_PRECISION_FLOAT16};
  const AbiHtpGraphSetting threads = {ABI_HTP_HVX_THREADS, (uint32_t)build->target.chip->hvx_threads};
  const AbiConfig entries[] = {
      {.setting = &level}, {.setting = &memory}, {.setting = &precision}, {.setting = &threads}};
  const AbiConfig *htp_config[COUNT_OF(entries) + 1] = {&entries[0], &entries[1]};
  int count = 2;
  if (build->target.chip->has_floats) htp_config[count++] = &entries[2];
  if (build->target.chip->hvx_threads) htp_config[count++] = &entries[3]; /* unset, an offline binary may get only 4 */
  const AbiConfig *gpu_config[] = {&(AbiConfig){.setting = &(AbiGpuGraphSetting){ABI_GPU_HALF_STORAGE}}, NULL};
  const AbiConfig **config = build->target.backend == BACKEND_HTP ? htp_config : NULL;
  if (build->target.backend == BACKEND_GPU) config = gpu_config;
  if (build->target.backend == BACKEND_IR) config = dlc_config(build);
  return qnn_check(build->api->graph_create(build->context, graph_name(build->job), config, &build->graph),
                   "create a graph");
}

/* The names of ports are the exporter's, and ours start with an underscore so that none is taken twice. */
static void name_tensors(Build *build) {
  const QnnGraph *graph = build->job->graph;
  const char **given = build->job->part ? build->job->part->port_names : NULL;
  build->names = NEW_ARRAY(&build->arena, const char *, graph->tensors.count);
  FOR_EACH (tensor, graph->tensors) {
    build->names[tensor_index] =
        given && tensor.role == QNN_INPUT ? *given++ : arena_printf(&build->arena, "_tensor_%d", tensor_index);
  }
  FOR_EACH (tensor, graph->tensors) {
    if (given && tensor.role == QNN_OUTPUT) build->names[tensor_index] = *given++;
  }
}

static Status add_tensor(Build *build, QnnTensorId id) {
  const QnnTensor *tensor = &build->job->graph->tensors.at[id];
  QnnPort *port = &build->ports[id];
  *port = (QnnPort){.role = ABI_ROLES[tensor->role],
                    .type = qnn_abi_type(tensor->type),
                    .size = (uint32_t)((size_t)ints_product(tensor->shape) * qnn_type_size(tensor->type)),
                    .rank = (uint32_t)tensor->shape.count};
  FOR_EACH (extent, tensor->shape) port->shape[extent_index] = (uint32_t)extent;
  AbiTensor *made = &build->tensors[id];
  *made = qnn_port_tensor(port);
  qnn_describe_fixed_point(&build->arena, tensor, made);
  made->name = build->names[id];
  if (build->target.has_shared_ports && shared_takes_port(port)) made->memory_kind = ABI_TENSOR_BY_HANDLE;
  Arena *scratch = arena_child(&build->arena);
  if (tensor->role == QNN_STATIC) {
    const void *data = tensor->data ? tensor->data->data : NULL;
    if (!data) TRY(build->weights.fetch(build->weights.context, id, &data));
    if (tensor->type == QNN_SFIXED4) data = qnn_unpack_int4(blob_in_arena(scratch, port->size), data);
    made->data = (void *)data;
    made->size = port->size;
  }
  TRY(qnn_check(build->api->tensor_create(build->graph, made), "create a tensor"));
  port->id = made->id;
  /* QNN has its copy, and bytes that were fetched or unpacked will go. */
  if (!tensor->data || tensor->type == QNN_SFIXED4) made->data = NULL;
  arena_clear(scratch);
  return OK;
}

static AbiParam abi_param(const Build *build, QnnParam param) {
  if (param.tensor >= 0) return (AbiParam){ABI_PARAM_TENSOR, param.name, .tensor = build->tensors[param.tensor]};
  AbiParam made = {ABI_PARAM_SCALAR, param.name};
  made.scalar.type = qnn_abi_type(param.type == QNN_FLOAT16 ? QNN_FLOAT32 : param.type);
  switch (param.type) {
    case QNN_INT32: made.scalar.integer = (int32_t)param.scalar; break;
    case QNN_UINT32: made.scalar.natural = (uint32_t)(int64_t)param.scalar; break;
    case QNN_BOOL: made.scalar.truth = param.scalar != 0; break;
    default: made.scalar.real = (float)param.scalar;
  }
  return made;
}

static Status add_node(Build *build, int position) {
  const QnnNode *node = &build->job->graph->nodes.at[position];
  Arena *arena = &build->arena;
  AbiNode made = {.version = 1,
                  .name = arena_printf(arena, QNN_NODE_PREFIX "%d", position),
                  .package = "qti.aisw",
                  .op = qnn_op_name(node->op),
                  .params = NEW_ARRAY(arena, AbiParam, node->params.count),
                  .inputs = NEW_ARRAY(arena, AbiTensor, node->inputs.count),
                  .outputs = NEW_ARRAY(arena, AbiTensor, node->outputs.count)};
  FOR_EACH (param, node->params) made.params[made.param_count++] = abi_param(build, param);
  FOR_EACH (id, node->inputs) made.inputs[made.input_count++] = build->tensors[id];
  FOR_EACH (id, node->outputs) made.outputs[made.output_count++] = build->tensors[id];
  const char *action = arena_printf(arena, "add %s", made.op);
  /* Adding a node checks nothing, and the compiler may crash on one that is not valid. */
  Status status = qnn_check(build->api->backend_validate_node(build->library->backend, made), action);
  if (!status) status = qnn_check(build->api->graph_add_node(build->graph, made), action);
  if (status) build->job->refused_node = position;
  return status;
}

static void add_to_cost(void *totals, const AbiEvent *event) {
  QnnCost *cost = totals;
  int64_t value = (int64_t)event->value;
  switch (event->kind) {
    case ABI_EVENT_CYCLES: cost->cycles += value; break;
    case ABI_EVENT_CYCLES_LOW: cost->cycles_low += value; break;
    case ABI_EVENT_CYCLES_HIGH: cost->cycles_high += value; break;
    case ABI_EVENT_INPUT_BYTES: cost->read_bytes += value; break;
    case ABI_EVENT_OUTPUT_BYTES: cost->write_bytes += value; break;
    case ABI_EVENT_FILL_BYTES: cost->fill_bytes += value; break;
    case ABI_EVENT_SPILL_BYTES: cost->spill_bytes += value; break;
    case ABI_EVENT_UNCOSTED_KERNELS: cost->uncosted_kernels += value; break;
    default: break;
  }
}

static void read_figure(const char *line, const char *label, int64_t *figure) {
  const char *found = strstr(line, label);
  if (found) *figure = strtoll(found + strlen(label), NULL, 10);
}

/* With no cost model there are no events, but the log still tells what moves to and from DDR. */
static void hear_traffic(void *cost, const char *line) {
  QnnCost *totals = cost;
  read_figure(line, "spill_bytes=", &totals->spill_bytes);
  read_figure(line, "fill_bytes=", &totals->fill_bytes);
  read_figure(line, "read_total_bytes=", &totals->read_bytes);
  read_figure(line, "write_total_bytes=", &totals->write_bytes);
}

static Status finalize_and_price(Build *build) {
  const AbiFunctions *api = build->api;
  QnnJob *job = build->job;
  if (build->target.backend == BACKEND_HTP) {
    TRY(qnn_check(api->profile_create(build->library->backend, ABI_PROFILE_BASIC, &build->profile), "start a profile"));
  }
  bool listens = build->profile && !build->target.chip->has_cost_model;
  if (listens) qnn_listen(build->library, (QnnListener){hear_traffic, &job->cost});
  Status status = qnn_check(api->graph_finalize(build->graph, build->profile, NULL), "compile the graph");
  if (listens) qnn_listen(build->library, (QnnListener){0});
  job->cost.read_bytes -= job->cost.fill_bytes; /* the log's totals include them */
  job->cost.write_bytes -= job->cost.spill_bytes;
  if (status) {
    job->refused_node = qnn_node_named_in(status_message(status), job->graph->nodes.count);
    return status;
  }
  if (!build->profile) return OK;
  return qnn_check(qnn_visit_events(api, build->profile, add_to_cost, &job->cost), "report the cost");
}

/* Returns how many tensors have `role`, and copies their ports if `ports` is not NULL. */
static uint32_t list_ports(const Build *build, QnnRole role, QnnPort *ports) {
  uint32_t count = 0;
  FOR_EACH (tensor, build->job->graph->tensors) {
    if (tensor.role != role) continue;
    if (ports) ports[count] = build->ports[tensor_index];
    count++;
  }
  return count;
}

static Status save(Build *build) {
  QnnBinaryHeader header = {QNN_BINARY_MAGIC, list_ports(build, QNN_INPUT, NULL), list_ports(build, QNN_OUTPUT, NULL)};
  (void)snprintf(header.graph_name, sizeof header.graph_name, "%s", graph_name(build->job));
  bool has_context = ends_context(build->job) && build->target.backend != BACKEND_IR;
  uint64_t capacity = 0;
  if (has_context)
    TRY(qnn_check(build->api->context_get_binary_size(build->context, &capacity), "measure the context binary"));
  size_t offset = qnn_context_offset(&header);
  Blob *binary = blob_in_arena(&build->arena, offset + capacity);
  char *bytes = binary->data;
  if (has_context) {
    TRY(qnn_check(build->api->context_get_binary(build->context, bytes + offset, capacity, &header.context_size),
                  "save the context binary"));
  }
  memset(bytes + offset + header.context_size, 0, capacity - header.context_size);
  memset(bytes, 0, offset);
  memcpy(bytes, &header, sizeof header);
  QnnPort *ports = (QnnPort *)(bytes + sizeof header);
  list_ports(build, QNN_INPUT, ports);
  list_ports(build, QNN_OUTPUT, ports + header.input_count);
  build->job->binary = blob_retain(binary);
  return OK;
}

static Status run(void *context) {
  Build *build = context;
  const QnnGraph *graph = build->job->graph;
  build->ports = NEW_ARRAY(&build->arena, QnnPort, graph->tensors.count);
  build->tensors = NEW_ARRAY(&build->arena, AbiTensor, graph->tensors.count);
  mark_live(build);
  name_tensors(build);
  TRY(open_context(build));
  TRY(create_graph(build));
  for (QnnTensorId id = 0; id < graph->tensors.count; id++) {
    if (build->tensor_is_live[id]) TRY(add_tensor(build, id));
  }
  for (int i = 0; i < graph->nodes.count; i++) {
    if (build->node_is_live[i]) TRY(add_node(build, i));
  }
  TRY(finalize_and_price(build));
  return build->job->wants_binary ? save(build) : OK;
}

void qnn_finalize(const QnnLibrary *library, QnnTarget target, QnnWeightSource weights, QnnJob *job) {
  Build build = {library, library->api, target, weights, job};
  qnn_enter();
  quiet_begin();
  job->status = arena_guard(run, &build);
  bool goes_on = !job->status && !ends_context(job);
  if (job->part) *job->part->context = goes_on ? build.context : NULL;
  if (build.context && !goes_on) build.api->context_free(build.context, NULL);
  if (build.profile) build.api->profile_free(build.profile);
  quiet_end();
  qnn_leave();
  arena_clear(&build.arena);
}

void qnn_abandon(const QnnLibrary *library, void *context) {
  if (!context) return;
  qnn_enter();
  library->api->context_free(context, NULL);
  qnn_leave();
}
