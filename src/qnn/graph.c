#include "qnn/graph.h"

#include <stdlib.h>
#include <string.h>

const char *qnn_type_name(QnnType type) {
  static const char *const NAMES[QNN_TYPE_COUNT] = {
      [QNN_FLOAT32] = "float32", [QNN_FLOAT16] = "float16", [QNN_INT32] = "int32",     [QNN_UINT32] = "uint32",
      [QNN_BOOL] = "bool",       [QNN_UFIXED8] = "uint8",   [QNN_UFIXED16] = "uint16", [QNN_SFIXED4] = "int4",
      [QNN_SFIXED8] = "int8",    [QNN_SFIXED32] = "int32",  [QNN_INT8] = "int8",       [QNN_UINT8] = "uint8",
      [QNN_INT16] = "int16",     [QNN_UINT16] = "uint16",   [QNN_INT64] = "int64"};
  return NAMES[type];
}

size_t qnn_type_size(QnnType type) {
  switch (type) {
    case QNN_BOOL:
    case QNN_INT8:
    case QNN_UINT8:
    case QNN_UFIXED8:
    case QNN_SFIXED4:
    case QNN_SFIXED8: return sizeof(uint8_t);
    case QNN_INT16:
    case QNN_UINT16:
    case QNN_UFIXED16:
    case QNN_FLOAT16: return sizeof(uint16_t);
    case QNN_INT64: return sizeof(int64_t);
    default: return sizeof(uint32_t);
  }
}

bool qnn_type_is_float(QnnType type) {
  return type == QNN_FLOAT16 || type == QNN_FLOAT32;
}

size_t qnn_tensor_bytes(const QnnTensor *tensor) {
  size_t count = (size_t)ints_product(tensor->shape);
  return tensor->type == QNN_SFIXED4 ? (count + 1) / 2 : count * qnn_type_size(tensor->type);
}

QnnParam param_named(const QnnNode *node, const char *name) {
  FOR_EACH (param, node->params) {
    if (strcmp(param.name, name) == 0) return param;
  }
  return (QnnParam){name, QNN_BOOL, .tensor = NO_TENSOR};
}

static Status check_tensor(const QnnGraph *graph, QnnTensorId id) {
  if (id < 0 || id >= graph->tensors.count) return status_error(STATUS_INTERNAL, "there is no tensor %d", id);
  const QnnTensor *tensor = &graph->tensors.at[id];
  if (tensor->shape.count < 1 || tensor->shape.count > QNN_MAX_RANK) {
    return status_error(STATUS_UNIMPLEMENTED, "QNN takes ranks 1 to %d, not rank %d", QNN_MAX_RANK,
                        tensor->shape.count);
  }
  uint64_t bytes = qnn_type_size(tensor->type);
  FOR_EACH (extent, tensor->shape) {
    if (extent < 1) return status_error(STATUS_UNIMPLEMENTED, "QNN takes no tensor of size zero");
    if ((uint64_t)extent > UINT32_MAX / bytes) {
      return status_error(STATUS_UNIMPLEMENTED, "QNN takes no tensor of 4 GiB or more");
    }
    bytes *= (uint64_t)extent;
  }
  return OK;
}

/* `ready` says which tensors have their value so far. */
static Status check_node(const QnnGraph *graph, const QnnNode *node, bool *ready) {
  FOR_EACH (id, node->inputs) {
    TRY(check_tensor(graph, id));
    if (!ready[id]) return status_error(STATUS_INTERNAL, "tensor %d is read before it is made", id);
  }
  FOR_EACH (param, node->params) {
    if (param.tensor < 0) continue;
    TRY(check_tensor(graph, param.tensor));
    if (graph->tensors.at[param.tensor].role != QNN_STATIC) {
      return status_error(STATUS_INTERNAL, "parameter %s is not static", param.name);
    }
  }
  FOR_EACH (id, node->outputs) {
    TRY(check_tensor(graph, id));
    if (ready[id]) return status_error(STATUS_INTERNAL, "tensor %d already has a value", id);
    ready[id] = true;
  }
  return OK;
}

static Status check_dataflow(const QnnGraph *graph, bool *ready, int *node) {
  FOR_EACH (tensor, graph->tensors) ready[tensor_index] = tensor.role == QNN_INPUT || tensor.role == QNN_STATIC;
  for (*node = 0; *node < graph->nodes.count; ++*node) {
    const QnnNode *each = &graph->nodes.at[*node];
    TRY(status_context(check_node(graph, each, ready), "%s", qnn_op_name(each->op)));
  }
  *node = -1;
  int outputs = 0;
  FOR_EACH (tensor, graph->tensors) {
    if (tensor.role == QNN_STATIC && (!tensor.data || tensor.data->size < qnn_tensor_bytes(&tensor))) {
      return status_error(STATUS_INTERNAL, "static tensor %d has too little data for its shape", tensor_index);
    }
    if (tensor.role != QNN_OUTPUT) continue;
    if (!ready[tensor_index]) return status_error(STATUS_INTERNAL, "no node makes output tensor %d", tensor_index);
    outputs++;
  }
  return outputs ? OK : status_error(STATUS_INTERNAL, "the graph has no output");
}

Status qnn_graph_check(const QnnGraph *graph, int *node) {
  *node = -1;
  bool *ready = calloc((size_t)graph->tensors.count + 1, sizeof *ready);
  if (!ready) return status_out_of_memory();
  Status status = check_dataflow(graph, ready, node);
  free(ready);
  return status;
}
