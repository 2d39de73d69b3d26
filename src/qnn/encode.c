#include "qnn/encode.h"

#include <string.h>

typedef struct {
  Arena *arena;
  LIST(int64_t) words;
} Encoder;

static void put(Encoder *encoder, int64_t word) {
  PUSH(encoder->arena, encoder->words, word);
}

/* Takes size / 8 + 1 words, so that a string always ends in a zero. */
static void put_bytes(Encoder *encoder, const void *bytes, size_t size) {
  for (size_t done = 0; done <= size; done += sizeof(int64_t)) {
    int64_t word = 0;
    memcpy(&word, (const char *)bytes + done, MIN(sizeof word, size - done));
    put(encoder, word);
  }
}

static const void *take_bytes(const int64_t **next, size_t size) {
  const void *bytes = *next;
  *next += (size / sizeof(int64_t)) + 1;
  return bytes;
}

static const char *take_string(const int64_t **next) {
  return take_bytes(next, strlen((const char *)*next));
}

static int take(const int64_t **next) {
  return (int)*(*next)++;
}

static void put_encoding(Encoder *encoder, const QnnEncoding *encoding) {
  put(encoder, encoding->count);
  if (!encoding->count) return;
  put(encoder, encoding->offset);
  put(encoder, encoding->axis);
  put(encoder, encoding->block);
  put_bytes(encoder, encoding->scales, (size_t)encoding->count * sizeof(float));
  put(encoder, encoding->step_count);
  if (encoding->step_count) put_bytes(encoder, encoding->steps, (size_t)encoding->step_count);
}

static QnnEncoding take_encoding(const int64_t **next) {
  QnnEncoding encoding = {take(next)};
  if (!encoding.count) return encoding;
  encoding.offset = take(next);
  encoding.axis = take(next);
  encoding.block = take(next);
  encoding.scales = take_bytes(next, (size_t)encoding.count * sizeof(float));
  encoding.step_count = take(next);
  if (encoding.step_count) encoding.steps = take_bytes(next, (size_t)encoding.step_count);
  return encoding;
}

static void put_node(Encoder *encoder, const QnnNode *node) {
  put(encoder, node->op);
  put(encoder, node->inputs.count);
  FOR_EACH (id, node->inputs) put(encoder, id);
  put(encoder, node->outputs.count);
  FOR_EACH (id, node->outputs) put(encoder, id);
  put(encoder, node->params.count);
  FOR_EACH (param, node->params) {
    put_bytes(encoder, param.name, strlen(param.name));
    put(encoder, param.type);
    put(encoder, param.tensor);
    put_bytes(encoder, &param.scalar, sizeof param.scalar);
  }
}

static QnnNode take_node(Arena *arena, const int64_t **next) {
  QnnNode node = {(QnnOp)take(next)};
  for (int left = take(next); left; left--) PUSH(arena, node.inputs, take(next));
  for (int left = take(next); left; left--) PUSH(arena, node.outputs, take(next));
  for (int left = take(next); left; left--) {
    QnnParam param = {take_string(next)};
    param.type = (QnnType)take(next);
    param.tensor = take(next);
    memcpy(&param.scalar, take_bytes(next, sizeof param.scalar), sizeof param.scalar);
    PUSH(arena, node.params, param);
  }
  return node;
}

Ints qnn_graph_encode(Arena *arena, const QnnGraph *graph) {
  Encoder encoder = {arena};
  put(&encoder, graph->tensors.count);
  FOR_EACH (tensor, graph->tensors) {
    put(&encoder, tensor.role);
    put(&encoder, tensor.type);
    put(&encoder, tensor.shape.count);
    FOR_EACH (extent, tensor.shape) put(&encoder, extent);
    put_encoding(&encoder, &tensor.encoding);
  }
  put(&encoder, graph->nodes.count);
  FOR_EACH (node, graph->nodes) put_node(&encoder, &node);
  return VIEW(encoder.words);
}

QnnGraph qnn_graph_decode(Arena *arena, const int64_t *words) {
  QnnGraph graph = {0};
  for (int left = take(&words); left; left--) {
    QnnTensor tensor = {(QnnRole)take(&words)};
    tensor.type = (QnnType)take(&words);
    tensor.shape.count = take(&words);
    tensor.shape.at = words;
    words += tensor.shape.count;
    tensor.encoding = take_encoding(&words);
    PUSH(arena, graph.tensors, tensor);
  }
  for (int left = take(&words); left; left--) PUSH(arena, graph.nodes, take_node(arena, &words));
  return graph;
}
