#include "lower/emit.h"

#include <string.h>

#include "lower/lower.h"
#include "qnn/dataflow.h"

QnnTensorId *emit_memo(Emitter *e, Ints key) {
  const void **slot = map_slot_of_words(e->arena, &e->made, key);
  if (!*slot) *slot = arena_copy(e->arena, &(QnnTensorId){NO_TENSOR}, 1, sizeof(QnnTensorId));
  return (QnnTensorId *)*slot;
}

Ints tensor_shape(const Emitter *e, QnnTensorId tensor) {
  return e->graph.tensors.at[tensor].shape;
}

QnnType tensor_type(const Emitter *e, QnnTensorId tensor) {
  return e->graph.tensors.at[tensor].type;
}

int64_t width_of(const Emitter *e, QnnTensorId tensor) {
  Ints shape = tensor_shape(e, tensor);
  return shape.at[shape.count - 1];
}

int64_t rows_of(const Emitter *e, QnnTensorId tensor) {
  return ints_product(tensor_shape(e, tensor)) / width_of(e, tensor);
}

QnnTensorId emit_tensor(Emitter *e, QnnTensor tensor) {
  QnnTensorId id = e->graph.tensors.count;
  tensor.shape = ints_copy(e->arena, tensor.shape);
  PUSH(e->arena, e->graph.tensors, tensor);
  PUSH(e->arena, e->sources, id);
  PUSH(e->arena, e->makers, -1);
  return id;
}

QnnParam scalar_param(const char *name, QnnType type, double value) {
  return (QnnParam){name, type, value, NO_TENSOR};
}

/* A memo's key, as it is built. */
typedef LIST(int64_t) MemoKey;

static void key_add_ints(Emitter *e, MemoKey *key, Ints ints) {
  PUSH(e->arena, *key, ints.count);
  FOR_EACH (number, ints) PUSH(e->arena, *key, number);
}

static void key_add_real(Emitter *e, MemoKey *key, double number) {
  int64_t bits = 0;
  memcpy(&bits, &number, sizeof bits);
  PUSH(e->arena, *key, bits);
}

static void key_add_string(Emitter *e, MemoKey *key, const char *string) {
  size_t length = strlen(string);
  for (size_t done = 0; done <= length; done += sizeof(int64_t)) {
    int64_t word = 0;
    memcpy(&word, string + done, MIN(sizeof word, length - done));
    PUSH(e->arena, *key, word);
  }
}

static QnnParam tensor_param(Emitter *e, const char *name, QnnType type, Ints values, Ints shape) {
  MemoKey key = {0};
  key_add_ints(e, &key, INTS(MEMO_PARAMETER, type));
  key_add_ints(e, &key, shape);
  key_add_ints(e, &key, values);
  QnnTensorId *id = emit_memo(e, VIEW(key));
  if (*id == NO_TENSOR) {
    Blob *data = blob_in_arena(e->arena, (size_t)values.count * sizeof(int32_t));
    for (int i = 0; i < values.count; i++) ((int32_t *)data->data)[i] = (int32_t)values.at[i];
    *id = emit_tensor(e, (QnnTensor){QNN_STATIC, type, shape, data});
  }
  return (QnnParam){name, type, 0, *id};
}

QnnParam list_param(Emitter *e, const char *name, Ints values) {
  return tensor_param(e, name, QNN_UINT32, values, INTS(values.count));
}

QnnParam table_param(Emitter *e, const char *name, QnnType type, Ints values, int columns) {
  return tensor_param(e, name, type, values, INTS(values.count / columns, columns));
}

Dims list_named(const Emitter *e, const QnnNode *node, const char *name) {
  QnnTensorId id = param_named(node, name).tensor;
  Dims list = {0};
  if (id == NO_TENSOR || !e->graph.tensors.at) return list;
  const Blob *data = e->graph.tensors.at[id].data;
  for (size_t i = 0; i < data->size / sizeof(int32_t); i++) dims_push(&list, ((const int32_t *)data->data)[i]);
  return list;
}

void emit_node(Emitter *e, QnnOp op, Ids inputs, Params params, Ids outputs) {
  QnnNode node = {.op = op, .origin = e->origin};
  FOR_EACH (input, inputs) PUSH(e->arena, node.inputs, input);
  FOR_EACH (param, params) PUSH(e->arena, node.params, param);
  FOR_EACH (output, outputs) {
    PUSH(e->arena, node.outputs, output);
    e->makers.at[output] = e->graph.nodes.count;
  }
  PUSH(e->arena, e->graph.nodes, node);
}

QnnTensorId emit_making(Emitter *e, QnnOp op, Ids inputs, Params params, QnnTensor output) {
  MemoKey key = {0};
  key_add_ints(e, &key, INTS(MEMO_NODE, op, output.type, output.encoding.offset, inputs.count));
  key_add_ints(e, &key, output.shape);
  key_add_real(e, &key, output.encoding.count ? output.encoding.scales[0] : 0);
  FOR_EACH (input, inputs) PUSH(e->arena, key, input);
  FOR_EACH (param, params) {
    key_add_string(e, &key, param.name);
    key_add_real(e, &key, param.scalar);
    PUSH(e->arena, key, param.tensor);
  }
  QnnTensorId *id = emit_memo(e, VIEW(key));
  if (*id != NO_TENSOR) return *id;
  *id = emit_tensor(e, (QnnTensor){QNN_INTERNAL, output.type, output.shape, .encoding = output.encoding});
  emit_node(e, op, inputs, params, IDS(*id));
  return *id;
}

QnnTensorId emit(Emitter *e, QnnOp op, Ids inputs, Params params, QnnType type, Ints shape) {
  return emit_making(e, op, inputs, params, (QnnTensor){.type = type, .shape = shape});
}

QnnTensorId emit_like(Emitter *e, QnnOp op, Ids inputs, Params params) {
  return emit_making(e, op, inputs, params, e->graph.tensors.at[inputs.at[0]]);
}

const QnnNode *tensor_maker(const Emitter *e, QnnTensorId x) {
  return e->makers.at[x] < 0 ? NULL : &e->graph.nodes.at[e->makers.at[x]];
}

QnnTensorId tensor_before(const Emitter *e, QnnTensorId x, QnnOp op) {
  const QnnNode *maker = tensor_maker(e, x);
  return node_is(maker, op) ? maker->inputs.at[0] : NO_TENSOR;
}

QnnTensorId before_reshapes(const Emitter *e, QnnTensorId x) {
  while (tensor_before(e, x, QOP_RESHAPE) != NO_TENSOR) x = tensor_before(e, x, QOP_RESHAPE);
  return x;
}

QnnTensorId emit_clamp(Emitter *e, QnnTensorId x, double low, double high) {
  return emit_like(e, QOP_CLAMP, IDS(x),
                   PARAMS(scalar_param("min_value", QNN_FLOAT32, low), scalar_param("max_value", QNN_FLOAT32, high)));
}

/* `x` as an image, if it is one line of rows that fill whole blocks. A 16-bit minimum is 25 times slower on those. */
static QnnTensorId as_lines_of_pixels(Emitter *e, QnnTensorId x) {
  Ints shape = tensor_shape(e, x);
  int64_t width = shape.at[shape.count - 1];
  int64_t rows = ints_product(shape) / width;
  if (rows <= BLOCK_HEIGHT || rows % BLOCK_HEIGHT || shape.at[shape.count - 2] != rows) return x;
  return emit_reshape(e, x, INTS(1, BLOCK_HEIGHT, rows / BLOCK_HEIGHT, width));
}

/* A leaky rectifier with a slope of 1. On an image of 16 bits it takes a sixth of a minimum's time. */
static QnnTensorId copy_as_rectifier(Emitter *e, QnnTensorId x) {
  static const float SCALE = 0x1p-15F;
  Blob *level = blob_in_arena(e->arena, sizeof(uint16_t));
  *(uint16_t *)level->data = (uint16_t)(1 / SCALE);
  QnnTensorId slope = emit_tensor(e, (QnnTensor){QNN_STATIC, QNN_UFIXED16, INTS(1), level, {1, &SCALE, .axis = -1}});
  return emit_like(e, QOP_PRELU, IDS(x, slope), NO_PARAMS);
}

QnnTensorId emit_copy(Emitter *e, QnnTensorId x) {
  QnnTensor like = e->graph.tensors.at[x];
  if (!like.encoding.count) return emit_clamp(e, x, -NPU_LARGEST, NPU_LARGEST);
  const QnnNode *maker = tensor_maker(e, x); /* a product would take a rectifier in */
  if (like.type == QNN_UFIXED16 && like.shape.count == NPU_RANK &&
      (node_is(maker, QOP_STRIDED_SLICE) || node_is(maker, QOP_CONVERT)))
    return copy_as_rectifier(e, x);
  Blob *level = blob_in_arena(e->arena, qnn_type_size(like.type));
  if (like.type == QNN_UFIXED8) {
    *(uint8_t *)level->data = UINT8_MAX - 1;
  } else {
    *(uint16_t *)level->data = UINT16_MAX - 1;
  }
  QnnTensorId limit = emit_tensor(e, (QnnTensor){QNN_STATIC, like.type, INTS(1), level, like.encoding});
  if (like.type == QNN_UFIXED16) x = as_lines_of_pixels(e, x);
  QnnTensorId copy = emit_like(e, QOP_MINIMUM, IDS(x, limit), NO_PARAMS);
  return emit_reshape(e, copy, like.shape);
}

bool is_float_copy(const QnnNode *node) {
  return node_is(node, QOP_CLAMP) && param_named(node, "min_value").scalar == -NPU_LARGEST &&
         param_named(node, "max_value").scalar == NPU_LARGEST;
}

QnnTensorId emit_concat(Emitter *e, Ids parts, int axis) {
  if (parts.count == 1) return parts.at[0];
  QnnTensor joined = e->graph.tensors.at[parts.at[0]];
  Dims shape = dims_from(joined.shape);
  for (int i = 1; i < parts.count; i++) shape.at[axis] += tensor_shape(e, parts.at[i]).at[axis];
  joined.shape = VIEW(shape);
  return emit_making(e, QOP_CONCAT, parts, PARAMS(scalar_param("axis", QNN_UINT32, axis)), joined);
}

QnnTensorId emit_reshape(Emitter *e, QnnTensorId x, Ints shape) {
  QnnTensorId source = e->sources.at[x];
  if (ints_equal(tensor_shape(e, source), shape)) return source;
  QnnTensor output = e->graph.tensors.at[source];
  output.shape = shape;
  QnnTensorId reshaped = emit_making(e, QOP_RESHAPE, IDS(source), NO_PARAMS, output);
  e->sources.at[reshaped] = source;
  return reshaped;
}

Dims shape_within_rank(Ints shape, int rank) {
  Dims sizes = {0};
  FOR_EACH (size, shape) {
    if (size != 1) dims_push(&sizes, size);
  }
  int merged = MAX(sizes.count - rank + 1, MIN(sizes.count, 1));
  Dims fitted = dims_from(INTS(ints_product(ints_range(VIEW(sizes), 0, merged))));
  dims_append(&fitted, ints_range(VIEW(sizes), merged, sizes.count));
  return fitted;
}

const bool *find_needed_tensors(Emitter *e, Ids outputs) {
  bool *is_needed = NEW_ARRAY(e->arena, bool, e->graph.tensors.count);
  FOR_EACH (output, outputs) is_needed[output] = true;
  QnnNodes nodes = qnn_nodes_needed_for(e->arena, &e->graph, outputs);
  FOR_EACH (node, nodes) {
    FOR_EACH (input, node->inputs) is_needed[input] = true;
  }
  return is_needed;
}

QnnGraph emit_finish(Emitter *e, Ids inputs, Ids outputs) {
  bool *is_taken = NEW_ARRAY(e->arena, bool, e->graph.tensors.count);
  LIST(QnnTensorId) ports = {0};
  FOR_EACH (output, outputs) {
    QnnTensorId port = output;
    if (is_taken[output] || !tensor_maker(e, output)) { /* an output needs a tensor of its own, and a node */
      QnnTensor like = e->graph.tensors.at[output];
      port = emit_tensor(e, (QnnTensor){QNN_INTERNAL, like.type, like.shape, .encoding = like.encoding});
      emit_node(e, QOP_RESHAPE, IDS(output), NO_PARAMS, IDS(port));
    }
    is_taken[output] = true;
    PUSH(e->arena, ports, port);
  }
  QnnNodes nodes = qnn_nodes_needed_for(e->arena, &e->graph, IDS_OF(ports));
  return qnn_graph_extract(e->arena, &e->graph, nodes, inputs, IDS_OF(ports));
}
