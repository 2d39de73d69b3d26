/* A QNN graph as plain data, built in an arena. Parameters go by the names in Qualcomm's op definitions. */
#pragma once

#include "base/blob.h"
#include "base/ints.h"
#include "qnn/op.h"

typedef enum {
  QNN_FLOAT32,
  QNN_FLOAT16,
  QNN_INT32,
  QNN_UINT32,
  QNN_BOOL,
  /* Fixed point, for tensors with an encoding */
  QNN_UFIXED8,
  QNN_UFIXED16,
  QNN_SFIXED4, /* two in a byte, the first in its low bits */
  QNN_SFIXED8,
  QNN_SFIXED32,
  /* Only for the ports of a file. The HTP has no int8, int16 or uint16, so it is told that they are levels of scale 1
   */
  QNN_INT8,
  QNN_UINT8,
  QNN_INT16,
  QNN_UINT16,
  QNN_INT64,
  QNN_TYPE_COUNT
} QnnType;
typedef enum { QNN_INTERNAL, QNN_INPUT, QNN_OUTPUT, QNN_STATIC } QnnRole;

enum { QNN_MAX_RANK = 5, QNN_LARGEST_STEP = 16 };

/* A position in QnnGraph.tensors. */
typedef int QnnTensorId;
enum { NO_TENSOR = -1 };

/* A view of ids that live elsewhere. */
typedef struct {
  int count;
  const QnnTensorId *at;
} Ids;

#define IDS(...) ((Ids){COUNT_OF(((const QnnTensorId[]){__VA_ARGS__})), (const QnnTensorId[]){__VA_ARGS__}})
#define IDS_OF(list) ((Ids){(list).count, (list).at})

/* A stored integer n means (n + offset) * scale. */
typedef struct {
  int count; /* of scales: one, one for each index of `axis`, or one for each block; 0 for no encoding */
  const float *scales;
  int offset;
  int axis;  /* -1 for one scale */
  int block; /* if not 0, each index of `axis` has a scale for each run of so many of its elements */
  /* If set, there is a scale for each index of `axis` only, and each of its blocks multiplies that by one of these
   * numbers, from 1 to QNN_LARGEST_STEP. Unlike the others, such blocks suit integer kernels. */
  int step_count;
  const uint8_t *steps;
} QnnEncoding;

typedef struct {
  QnnRole role; /* an output may feed other nodes too */
  QnnType type;
  Ints shape;
  const Blob *data; /* of a static tensor; outlives the graph */
  QnnEncoding encoding;
  const void *source; /* of a static tensor that has no data yet: what its builder will compute that from */
} QnnTensor;

typedef struct {
  const char *name;
  QnnType type;
  double scalar;      /* when `tensor` is negative */
  QnnTensorId tensor; /* a static one */
} QnnParam;

typedef struct {
  QnnOp op;
  LIST(QnnTensorId) inputs, outputs;
  LIST(QnnParam) params;
  int origin; /* the builder's own tag, reported when QNN refuses the node */
} QnnNode;

/* An execution takes the input tensors, and fills the output tensors, in the order of their ids. */
typedef struct {
  LIST(QnnTensor) tensors;
  LIST(QnnNode) nodes; /* each after the nodes that make its inputs */
} QnnGraph;

const char *qnn_type_name(QnnType type); /* "float16", "uint8", "int4"... */
size_t qnn_type_size(QnnType type);      /* of one element that stands alone, so 1 for int4 */
bool qnn_type_is_float(QnnType type);
size_t qnn_tensor_bytes(const QnnTensor *tensor);

/* Each takes NULL for no node. */
static inline bool node_is(const QnnNode *node, QnnOp op) {
  return node && node->op == op;
}

static inline bool node_has(const QnnNode *node, unsigned traits) {
  return node && qnn_op_is(node->op, traits);
}

QnnParam param_named(const QnnNode *node, const char *name); /* a scalar 0 if it is absent */

/* Refuses what is malformed, and the tensors that QNN cannot take or would crash on: rank 0, a rank above QNN_MAX_RANK,
 * no elements, or 4 GiB and more. `node` gets the position of the node at fault, or -1. An input may go unused, and so
 * may a node. */
MUST_USE Status qnn_graph_check(const QnnGraph *graph, int *node);
