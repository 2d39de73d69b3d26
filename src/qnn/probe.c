#include "qnn/probe.h"

#include "qnn/binary.h"
#include "qnn/metadata.h"

enum { OLDEST_ARCH = 68, EXTENT = 8 };

/* QNN lowers a request for more threads than a chip has, and records the result. */
enum { MORE_HVX_THREADS_THAN_ANY_CHIP = 64 };

typedef struct {
  Chip *chip;
  Arena arena;
} Probe;

static QnnGraph relu_graph(Arena *arena, QnnType type) {
  static const float SCALE = 1;
  QnnTensor tensor = {QNN_INPUT, type, ints_copy(arena, INTS(1, EXTENT, EXTENT, EXTENT))};
  if (type == QNN_UFIXED8) tensor.encoding = (QnnEncoding){.count = 1, .scales = &SCALE, .axis = -1};
  QnnGraph graph = {0};
  PUSH(arena, graph.tensors, tensor);
  tensor.role = QNN_OUTPUT;
  PUSH(arena, graph.tensors, tensor);
  QnnNode node = {QOP_RELU};
  PUSH(arena, node.inputs, 0);
  PUSH(arena, node.outputs, 1);
  PUSH(arena, graph.nodes, node);
  return graph;
}

/* `job` then says whether QNN took the graph. */
static Status compile_relu(Probe *probe, bool uses_floats, QnnJob *job) {
  Chip assumed = {probe->chip->name, .id = probe->chip->id, .hvx_threads = MORE_HVX_THREADS_THAN_ANY_CHIP,
                  .has_floats = uses_floats};
  QnnGraph graph = relu_graph(&probe->arena, uses_floats ? QNN_FLOAT16 : QNN_UFIXED8);
  QnnPart part = {.count = 1, .name = QNN_GRAPH_NAME, .port_names = (const char *[]){"x", "y"}, .dlc_path = ""};
  *job = (QnnJob){&graph, .wants_binary = true, .part = &part};
  Status status = qnn_compile_together((QnnTarget){BACKEND_HTP, &assumed}, job, 1, /*cancelled=*/NULL);
  job->graph = NULL;
  job->part = NULL;
  if (job->binary) blob_give_to_arena(&probe->arena, job->binary);
  return status;
}

static Status run_probe(void *context) {
  Probe *probe = context;
  Chip *chip = probe->chip;
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), BACKEND_HTP, &library));
  QnnJob job;
  TRY(compile_relu(probe, /*uses_floats=*/true, &job));
  chip->has_floats = !job.status;
  if (job.status && job.refused_node < 0) return job.status;
  if (job.status) {
    status_destroy(job.status);
    TRY(compile_relu(probe, /*uses_floats=*/false, &job));
    TRY(job.status);
  }
  QnnMetadata metadata;
  qnn_enter();
  QnnEntry entry;
  QnnContext compiled;
  Status status = qnn_binary_read(job.binary, &entry, &compiled)
                      ? qnn_read_metadata(library, &compiled, &metadata)
                      : status_error(STATUS_DATA_LOSS, "the compiled graph is damaged");
  qnn_leave();
  TRY(status);
  if (metadata.arch < OLDEST_ARCH) {
    return status_error(STATUS_INVALID, "it has no Hexagon NPU of v%d or later", OLDEST_ARCH);
  }
  chip->arch = metadata.arch;
  chip->vtcm_mb = metadata.vtcm_mb;
  chip->hvx_threads = metadata.hvx_threads;
  chip->has_cost_model = job.cost.cycles > 0;
  return OK;
}

Status qnn_probe_chip(Chip *chip) {
  Probe probe = {chip};
  Status status = arena_guard(run_probe, &probe);
  arena_clear(&probe.arena);
  return status;
}

bool qnn_validates_floats(const QnnLibrary *library) {
  const QnnPort port = {.role = ABI_TENSOR_INPUT, .type = ABI_FLOAT16, .rank = 1, .shape = {EXTENT}};
  AbiTensor input = qnn_port_tensor(&port);
  AbiTensor output = input;
  input.name = "x";
  output.name = "y";
  output.role = ABI_TENSOR_OUTPUT;
  AbiNode node = {.version = 1,
                  .name = "relu",
                  .package = "qti.aisw",
                  .op = qnn_op_name(QOP_RELU),
                  .input_count = 1,
                  .inputs = &input,
                  .output_count = 1,
                  .outputs = &output};
  Status refusal = qnn_check(library->api->backend_validate_node(library->backend, node), "validate an op on floats");
  bool is_valid = !refusal;
  status_destroy(refusal);
  return is_valid;
}
