#include "qnn/session.h"

#include <stdlib.h>
#include <string.h>

#include "base/trace.h"
#include "qnn/binary.h"
#include "qnn/library.h"
#include "qnn/quiet.h"
#include "qnn/timing.h"

struct QnnSession {
  const QnnLibrary *library;
  AbiHandle context, graph;
  uint32_t input_count, output_count;
  AbiTensor *tensors; /* room for the arguments of one launch, used inside qnn_enter() */
  QnnPort ports[];
};

Status qnn_library_probe(Backend backend, QnnLibraryInfo *info) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), backend, &library));
  *info = (QnnLibraryInfo){.version = library->version};
#ifdef __x86_64__
  info->is_simulator = backend == BACKEND_HTP;
#endif
  return OK;
}

static bool read_header(const Blob *binary, QnnBinaryHeader *header) {
  if (binary->size < sizeof *header) return false;
  memcpy(header, binary->data, sizeof *header);
  size_t offset = qnn_context_offset(header);
  return header->magic == QNN_BINARY_MAGIC && offset <= binary->size && header->context_size <= binary->size - offset;
}

static Status load_context(QnnSession *session, const Chip *chip, const void *bytes, const QnnBinaryHeader *header) {
  uint64_t size = header->context_size;
  const QnnLibrary *library = session->library;
  AbiHandle device = NULL;
  AbiHandle context = NULL;
  TRY(qnn_library_device(library, chip, &device));
  TRY(qnn_check(library->api->context_create_from_binary(library->backend, device, NULL, bytes, size, &context, NULL),
                "load the context binary"));
  session->context = context;
  return qnn_check(library->api->graph_retrieve(context, header->graph_name, &session->graph), "find the graph");
}

Status qnn_session_load(QnnTarget target, const Blob *binary, QnnSession **session) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), target.backend, &library));
  QnnBinaryHeader header;
  if (!read_header(binary, &header)) return status_error(STATUS_DATA_LOSS, "the compiled graph is damaged");
  size_t count = (size_t)header.input_count + header.output_count;
  QnnSession *made = malloc(sizeof *made + (count * sizeof(QnnPort)));
  if (!made) return status_out_of_memory();
  *made = (QnnSession){library, .input_count = header.input_count, .output_count = header.output_count,
                       .tensors = calloc(count + 1, sizeof(AbiTensor))};
  const char *bytes = binary->data;
  memcpy(made->ports, bytes + sizeof header, count * sizeof(QnnPort));

  qnn_enter();
  quiet_begin();
  Status status = made->tensors ? load_context(made, target.chip, bytes + qnn_context_offset(&header), &header)
                                : status_out_of_memory();
  quiet_end();
  qnn_leave();
  if (status) {
    qnn_session_destroy(made);
    return status;
  }
  *session = made;
  return OK;
}

void qnn_session_destroy(QnnSession *session) {
  if (!session) return;
  if (session->context) {
    qnn_enter();
    session->library->api->context_free(session->context, NULL);
    qnn_leave();
  }
  free(session->tensors);
  free(session);
}

Backend qnn_session_backend(const QnnSession *session) {
  return session->library->kind;
}

/* Points `tensors` at the caller's memory, and returns how many of the ports the graph has. */
static uint32_t bind(const QnnPort *ports, uint32_t count, const void *const *data, AbiTensor *tensors) {
  uint32_t bound = 0;
  for (uint32_t i = 0; i < count; i++) {
    if (!ports[i].rank) continue;
    AbiTensor *tensor = &tensors[bound++];
    *tensor = qnn_port_tensor(&ports[i]);
    tensor->name = "";
    tensor->data = (void *)data[i];
    tensor->size = ports[i].size;
  }
  return bound;
}

Status qnn_session_execute(QnnSession *session, const void *const *inputs, void *const *outputs) {
  qnn_enter();
  AbiTensor *in = session->tensors;
  uint32_t in_count = bind(session->ports, session->input_count, inputs, in);
  AbiTensor *out = in + in_count;
  uint32_t out_count =
      bind(session->ports + session->input_count, session->output_count, (const void *const *)outputs, out);
  int64_t start = trace_begin();
  AbiResult result =
      session->library->api->graph_execute(session->graph, in, in_count, out, out_count, qnn_launch_profile(), NULL);
  trace_end(start, "QNN execute", NULL);
  Status status = qnn_check(result, "run the graph");
  qnn_leave();
  return status;
}
