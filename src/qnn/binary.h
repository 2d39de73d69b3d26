/* What qnn_compile() hands to qnn_session_load(): a header, a port for each input and then each output, and QNN's own
 * context binary, which holds the graph. */
#pragma once

#include "qnn/abi.h"
#include "qnn/graph.h"

#define QNN_GRAPH_NAME "main"   /* unless the job names it */
#define QNN_NODE_PREFIX "node_" /* before its position */

enum { QNN_BINARY_MAGIC = 0x324E514A, QNN_NAME_SIZE = 64 };

typedef struct {
  uint32_t magic, input_count, output_count, unused;
  uint64_t context_size;
  char graph_name[QNN_NAME_SIZE];
} QnnBinaryHeader;

/* A tensor as QNN knows it. */
typedef struct {
  uint32_t id, role, type, size;
  uint32_t rank; /* 0 for an input that the graph never reads, and so does not have */
  uint32_t shape[QNN_MAX_RANK];
} QnnPort;

static inline size_t qnn_context_offset(const QnnBinaryHeader *header) {
  size_t end = sizeof *header + (((size_t)header->input_count + header->output_count) * sizeof(QnnPort));
  return (end + BLOB_ALIGNMENT - 1) / BLOB_ALIGNMENT * BLOB_ALIGNMENT;
}

/* One graph of a context binary. */
typedef struct {
  const char *name;
  uint32_t input_count, output_count;
  const QnnPort *ports; /* the inputs, then the outputs */
} QnnEntry;

/* A context binary wherever it lies, such as in a mapped file, and the graphs of it that are to run. */
typedef struct {
  const Blob *storage; /* holds `bytes` */
  const void *bytes;
  uint64_t size;
  int count;
  const QnnEntry *entries;
} QnnContext;

/* Both point into `binary`, which has the form above. Returns false if it is damaged. */
bool qnn_binary_read(const Blob *binary, QnnEntry *entry, QnnContext *context);

/* `tensor` is an input or an output, which has `id` in its context. */
QnnPort qnn_port_of(const QnnTensor *tensor, uint32_t id);

/* QNN's number for a type. */
uint32_t qnn_abi_type(QnnType type);

/* The result points into `port`, and has no name or data yet. */
static inline AbiTensor qnn_port_tensor(const QnnPort *port) {
  return (AbiTensor){.version = 1,
                     .id = port->id,
                     .role = port->role,
                     .type = port->type,
                     .quantization = {ABI_UNDEFINED, ABI_UNDEFINED},
                     .rank = port->rank,
                     .shape = port->shape};
}

/* The first of our nodes that a text of QNN's mentions, or -1. */
int qnn_node_named_in(const char *text, int node_count);
