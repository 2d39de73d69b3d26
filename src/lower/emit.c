#include "lower/emit.h"

#include <string.h>

#include "lower/images.h"
#include "lower/lower.h"

QnnTensorId *emit_memo(Emitter *e, uint64_t key) {
  const void **slot = map_slot(e->arena, &e->made, key);
  if (!*slot) *slot = arena_copy(e->arena, &(QnnTensorId){NO_TENSOR}, 1, sizeof(QnnTensorId));
  return (QnnTensorId *)*slot;
}

Ints tensor_shape(const Emitter *e, QnnTensorId tensor) {
  return e->graph.tensors.at[tensor].shape;
}

QnnType tensor_type(const Emitter *e, QnnTensorId tensor) {
  return e->graph.tensors.at[tensor].type;
}

QnnTensorId emit_tensor(Emitter *e, QnnTensor tensor) {
  QnnTensorId id = e->graph.tensors.count;
  tensor.shape = ints_copy(e->arena, tensor.shape);
  PUSH(e->arena, e->graph.tensors, tensor);
  PUSH(e->arena, e->sources, id);
  return id;
}

QnnParam scalar_param(const char *name, QnnType type, double value) {
  return (QnnParam){name, type, value, NO_TENSOR};
}

bool op_is_named(const QnnNode *node, const char *op) {
  return node && strcmp(node->op, op) == 0;
}

bool is_product_node(const QnnNode *node) {
  return op_is_named(node, "FullyConnected") || op_is_named(node, "MatMul") || op_is_named(node, "Conv2d") ||
         op_is_named(node, "DepthWiseConv2d") || op_is_named(node, "TransposeConv2d");
}

QnnParam param_named(const QnnNode *node, const char *name) {
  FOR_EACH (param, node->params) {
    if (strcmp(param.name, name) == 0) return param;
  }
  return scalar_param(name, QNN_BOOL, 0);
}

static QnnParam tensor_param(Emitter *e, const char *name, QnnType type, Ints values, Ints shape) {
  QnnTensorId *id = emit_memo(e, hash_ints(hash_string(type, name), values));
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

static QnnTensorId add_node(Emitter *e, const char *op, Ids inputs, Params params, QnnType type, Ints shape) {
  QnnTensorId output = emit_tensor(e, (QnnTensor){QNN_INTERNAL, type, shape});
  QnnNode node = {.op = op, .origin = e->origin};
  FOR_EACH (input, inputs) PUSH(e->arena, node.inputs, input);
  FOR_EACH (param, params) PUSH(e->arena, node.params, param);
  PUSH(e->arena, node.outputs, output);
  PUSH(e->arena, e->graph.nodes, node);
  return output;
}

QnnTensorId emit(Emitter *e, const char *op, Ids inputs, Params params, QnnType type, Ints shape) {
  uint64_t key = hash_ints(hash_string(type, op), shape);
  FOR_EACH (input, inputs) key = hash_mix(key, (uint64_t)input);
  FOR_EACH (param, params) {
    uint64_t bits = 0;
    memcpy(&bits, &param.scalar, sizeof bits);
    key = hash_mix(hash_mix(hash_string(key, param.name), bits), (uint64_t)param.tensor);
  }
  QnnTensorId *id = emit_memo(e, key);
  if (*id == NO_TENSOR) *id = add_node(e, op, inputs, params, type, shape);
  return *id;
}

QnnTensorId emit_like(Emitter *e, const char *op, Ids inputs, Params params) {
  return emit(e, op, inputs, params, tensor_type(e, inputs.at[0]), tensor_shape(e, inputs.at[0]));
}

const QnnNode *tensor_maker(const Emitter *e, QnnTensorId x) {
  for (int i = e->graph.nodes.count - 1; i >= 0; i--) {
    if (e->graph.nodes.at[i].outputs.at[0] == x) return &e->graph.nodes.at[i];
  }
  return NULL;
}

QnnTensorId tensor_before(const Emitter *e, QnnTensorId x, const char *op) {
  const QnnNode *maker = tensor_maker(e, x);
  return op_is_named(maker, op) ? maker->inputs.at[0] : NO_TENSOR;
}

QnnTensorId emit_copy(Emitter *e, QnnTensorId x) {
  return emit_like(e, "ReluMinMax", IDS(x),
                   PARAMS(scalar_param("min_value", QNN_FLOAT32, -NPU_LARGEST),
                          scalar_param("max_value", QNN_FLOAT32, NPU_LARGEST)));
}

bool is_copy(const QnnNode *node) {
  return op_is_named(node, "ReluMinMax") && param_named(node, "min_value").scalar == -NPU_LARGEST &&
         param_named(node, "max_value").scalar == NPU_LARGEST;
}

QnnTensorId emit_reshape(Emitter *e, QnnTensorId x, Ints shape) {
  QnnTensorId source = e->sources.at[x];
  if (ints_equal(tensor_shape(e, source), shape)) return source;
  QnnTensorId reshaped = emit(e, "Reshape", IDS(source), NO_PARAMS, tensor_type(e, source), shape);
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

/* Drops unit axes, and merges those that stay neighbours. */
static void merge_permuted_axes(Dims *shape, Dims *permutation) {
  Dims real = {0};
  FOR_EACH (axis, *permutation) {
    if (shape->at[axis] != 1) dims_push(&real, axis);
  }
  Dims merged = {0};
  Dims merged_axis = dims_filled(shape->count, -1);
  int previous_place = -2;
  for (int axis = 0; axis < shape->count; axis++) {
    int place = ints_find(VIEW(real), axis);
    if (place < 0) continue;
    if (place == previous_place + 1) {
      merged.at[merged.count - 1] *= shape->at[axis];
    } else {
      merged_axis.at[axis] = merged.count;
      dims_push(&merged, shape->at[axis]);
    }
    previous_place = place;
  }
  *shape = merged;
  permutation->count = 0;
  FOR_EACH (axis, real) {
    if (merged_axis.at[axis] >= 0) dims_push(permutation, merged_axis.at[axis]);
  }
}

QnnTensorId emit_transpose(Emitter *e, QnnTensorId x, Ints shape, Ints permutation) {
  Dims sizes = dims_from(shape);
  Dims order = dims_from(permutation);
  merge_permuted_axes(&sizes, &order);
  if (order.count < 2) return x;
  QnnTensorId shuffled = shuffle_image(e, x, VIEW(sizes), VIEW(order));
  if (shuffled != NO_TENSOR) return shuffled;
  if (order.count <= NPU_RANK) {
    Dims permuted = dims_pick(VIEW(sizes), VIEW(order));
    QnnTensorId input = emit_reshape(e, x, VIEW(sizes));
    return emit(e, "Transpose", IDS(input), PARAMS(list_param(e, "perm", VIEW(order))), tensor_type(e, x),
                VIEW(permuted));
  }
  /* Bring the first misplaced axis to its place, which takes rank 4 at most, and go on with the rest. */
  int place = order.at[0] == 0 ? 1 : 0;
  Dims step = dims_iota(place);
  dims_push(&step, order.at[place]);
  Dims rest = dims_other_axes(order.count, VIEW(step));
  dims_append(&step, VIEW(rest));
  Dims new_sizes = dims_pick(VIEW(sizes), VIEW(step));
  Dims new_places = dims_inverse(VIEW(step));
  Dims remaining = dims_pick(VIEW(new_places), VIEW(order));
  return emit_transpose(e, emit_transpose(e, x, VIEW(sizes), VIEW(step)), VIEW(new_sizes), VIEW(remaining));
}

/* Marks `x` as an output. One that has another role already is copied first. */
static QnnTensorId make_output(Emitter *e, QnnTensorId x) {
  if (e->graph.tensors.at[x].role != QNN_INTERNAL) {
    x = add_node(e, "Reshape", IDS(x), NO_PARAMS, tensor_type(e, x), tensor_shape(e, x));
  }
  e->graph.tensors.at[x].role = QNN_OUTPUT;
  return x;
}

static bool *find_needed(const Emitter *e) {
  bool *is_needed = NEW_ARRAY(e->arena, bool, e->graph.tensors.count);
  for (int i = e->graph.nodes.count - 1; i >= 0; i--) {
    const QnnNode *node = &e->graph.nodes.at[i];
    QnnTensorId output = node->outputs.at[0];
    is_needed[output] |= e->graph.tensors.at[output].role == QNN_OUTPUT;
    FOR_EACH (input, node->inputs) is_needed[input] |= is_needed[output];
  }
  return is_needed;
}

static QnnTensorId copy_tensor(const Emitter *e, QnnGraph *graph, QnnTensorId tensor) {
  PUSH(e->arena, graph->tensors, e->graph.tensors.at[tensor]);
  return graph->tensors.count - 1;
}

QnnGraph emit_finish(Emitter *e, QnnTensorId *inputs, int input_count, Ids outputs) {
  QnnTensorId *marked = NEW_ARRAY(e->arena, QnnTensorId, outputs.count);
  for (int i = 0; i < outputs.count; i++) marked[i] = make_output(e, outputs.at[i]);
  const bool *is_needed = find_needed(e);
  QnnGraph graph = {0};
  QnnTensorId *copies = NEW_ARRAY(e->arena, QnnTensorId, e->graph.tensors.count);
  for (int i = 0; i < input_count; i++) {
    if (is_needed[inputs[i]]) {
      copies[inputs[i]] = copy_tensor(e, &graph, inputs[i]);
    } else {
      inputs[i] = NO_TENSOR;
    }
  }
  for (int i = 0; i < outputs.count; i++) copies[marked[i]] = copy_tensor(e, &graph, marked[i]);
  for (QnnTensorId id = 0; id < e->graph.tensors.count; id++) {
    QnnRole role = e->graph.tensors.at[id].role;
    if (is_needed[id] && (role == QNN_INTERNAL || role == QNN_STATIC)) copies[id] = copy_tensor(e, &graph, id);
  }
  FOR_EACH (node, e->graph.nodes) {
    if (!is_needed[node.outputs.at[0]]) continue;
    node.outputs.at[0] = copies[node.outputs.at[0]];
    for (int i = 0; i < node.inputs.count; i++) node.inputs.at[i] = copies[node.inputs.at[i]];
    for (QnnParam *param = node.params.at; param && param < node.params.at + node.params.count; param++) {
      if (param->tensor != NO_TENSOR) param->tensor = copy_tensor(e, &graph, param->tensor);
    }
    PUSH(e->arena, graph.nodes, node);
  }
  return graph;
}
