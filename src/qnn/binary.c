#include "qnn/binary.h"

#include <stdlib.h>
#include <string.h>

bool qnn_binary_read(const Blob *binary, QnnEntry *entry, QnnContext *context) {
  const QnnBinaryHeader *header = binary->data;
  if (binary->size < sizeof *header || header->magic != QNN_BINARY_MAGIC) return false;
  size_t offset = qnn_context_offset(header);
  if (offset > binary->size || header->context_size > binary->size - offset) return false;
  *entry = (QnnEntry){header->graph_name, header->input_count, header->output_count, (const QnnPort *)(header + 1)};
  *context = (QnnContext){binary, (const char *)binary->data + offset, header->context_size, 1, entry};
  return memchr(header->graph_name, '\0', QNN_NAME_SIZE) != NULL;
}

uint32_t qnn_abi_type(QnnType type) {
  /* Four bits are a width within an 8-bit type. */
  static const uint32_t TYPES[QNN_TYPE_COUNT] = {
      [QNN_FLOAT32] = ABI_FLOAT32,   [QNN_FLOAT16] = ABI_FLOAT16, [QNN_INT32] = ABI_INT32,
      [QNN_UINT32] = ABI_UINT32,     [QNN_BOOL] = ABI_BOOL,       [QNN_UFIXED8] = ABI_UFIXED8,
      [QNN_UFIXED16] = ABI_UFIXED16, [QNN_SFIXED4] = ABI_SFIXED8, [QNN_SFIXED8] = ABI_SFIXED8,
      [QNN_SFIXED32] = ABI_SFIXED32, [QNN_INT8] = ABI_SFIXED8,    [QNN_UINT8] = ABI_UINT8,
      [QNN_INT16] = ABI_SFIXED16,    [QNN_UINT16] = ABI_UFIXED16, [QNN_INT64] = ABI_INT64};
  return TYPES[type];
}

QnnPort qnn_port_of(const QnnTensor *tensor, uint32_t id) {
  QnnPort port = {.id = id,
                  .role = tensor->role == QNN_INPUT ? ABI_TENSOR_INPUT : ABI_TENSOR_OUTPUT,
                  .type = qnn_abi_type(tensor->type),
                  .size = (uint32_t)qnn_tensor_bytes(tensor),
                  .rank = (uint32_t)tensor->shape.count};
  FOR_EACH (extent, tensor->shape) port.shape[extent_index] = (uint32_t)extent;
  return port;
}

int qnn_node_named_in(const char *text, int node_count) {
  for (const char *at = strstr(text, QNN_NODE_PREFIX); at; at = strstr(at + 1, QNN_NODE_PREFIX)) {
    const char *digits = at + strlen(QNN_NODE_PREFIX);
    char *end = NULL;
    long position = strtol(digits, &end, 10);
    if (end != digits && position >= 0 && position < node_count) return (int)position;
  }
  return -1;
}
