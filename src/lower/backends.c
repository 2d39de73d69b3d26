/* The GPU and QnnCpu get float32 graphs: QnnCpu has no other floats, and the GPU narrows them itself. The GPU also
 * lacks some forms of our ops, which are replaced here. Its limits are those of Qualcomm's "GPU Backend Op
 * Definition Supplement". What its validator still refuses moves to the host, as on the NPU. */
#include <math.h>

#include "lower/lowering.h"

static Ints output_shape(const Emitter *e, const QnnNode *node) {
  return tensor_shape(e, node->outputs.at[0]);
}

/* Each of the following returns a tensor with the elements of the node's output, or NO_TENSOR if the node will do. */

static QnnTensorId one_longer(Emitter *e, QnnTensorId coefficients, double factor) {
  int64_t width = tensor_shape(e, coefficients).at[0];
  Blob *data = blob_in_arena(e->arena, (size_t)(width + 1) * sizeof(float));
  const float *from = e->graph.tensors.at[coefficients].data->data;
  for (int64_t i = 0; i <= width; i++) ((float *)data->data)[i] = i < width ? (float)(from[i] * factor) : 0;
  return emit_tensor(e, (QnnTensor){QNN_STATIC, QNN_FLOAT32, INTS(width + 1), data});
}

/* QAIRT 2.47's QnnCpu does not add an RMS norm's epsilon under the root, and the GPU may not either. So each row gets
 * one more element, whose square adds it to the mean. */
static QnnTensorId epsilon_as_a_column(Emitter *e, const QnnNode *node) {
  int64_t width = tensor_shape(e, node->inputs.at[1]).at[0];
  int64_t rows = ints_product(output_shape(e, node)) / width;
  double extra = sqrt((double)width * param_named(node, "epsilon").scalar);
  QnnTensorId x =
      emit(e, QOP_PAD, IDS(emit_reshape(e, node->inputs.at[0], INTS(rows, width))),
           PARAMS(scalar_param("scheme", QNN_UINT32, 0), table_param(e, "pad_amount", QNN_UINT32, INTS(0, 0, 0, 1), 2),
                  scalar_param("pad_constant_value", QNN_FLOAT32, extra)),
           QNN_FLOAT32, INTS(rows, width + 1));
  QnnTensorId scale = one_longer(e, node->inputs.at[1], sqrt((double)width / (double)(width + 1)));
  x = emit_like(e, QOP_RMS_NORM, IDS(x, scale, one_longer(e, node->inputs.at[2], 1)),
                PARAMS(scalar_param("epsilon", QNN_FLOAT32, 0), list_param(e, "axes", INTS(1))));
  return emit(e, QOP_STRIDED_SLICE, IDS(x),
              PARAMS(table_param(e, "ranges", QNN_INT32, INTS(0, rows, 1, 0, width, 1), 3)), QNN_FLOAT32,
              INTS(rows, width));
}

/* ceil(x) -> -floor(-x) */
static QnnTensorId without_ceil(Emitter *e, const QnnNode *node) {
  QnnTensorId negated = emit_like(e, QOP_NEGATE, IDS(node->inputs.at[0]), NO_PARAMS);
  return emit_like(e, QOP_NEGATE, IDS(emit_like(e, QOP_FLOOR, IDS(negated), NO_PARAMS)), NO_PARAMS);
}

/* The first axis is reduced only by itself. */
static QnnTensorId first_axis_apart(Emitter *e, const QnnNode *node) {
  Dims axes = list_named(e, node, "axes");
  if (axes.count < 2 || !ints_contain(VIEW(axes), 0)) return NO_TENSOR;
  QnnTensorId x = node->inputs.at[0];
  Dims shape = dims_from(tensor_shape(e, x));
  Dims later = {0};
  FOR_EACH (axis, axes) {
    if (axis == 0) continue;
    dims_push(&later, axis);
    shape.at[axis] = 1;
  }
  QnnParam keeps = scalar_param("keep_dims", QNN_BOOL, true);
  x = emit(e, node->op, IDS(x), PARAMS(list_param(e, "axes", VIEW(later)), keeps), QNN_FLOAT32, VIEW(shape));
  shape.at[0] = 1;
  return emit(e, node->op, IDS(x), PARAMS(list_param(e, "axes", INTS(0)), keeps), QNN_FLOAT32, VIEW(shape));
}

/* Repeats `x` along each of its batch axes that `shape` has longer. */
static QnnTensorId with_batch_of(Emitter *e, QnnTensorId x, Ints shape) {
  Dims full = dims_filled(shape.count - tensor_shape(e, x).count, 1);
  dims_append(&full, tensor_shape(e, x));
  for (int axis = 0; axis < shape.count - 2; axis++) {
    if (full.at[axis] == shape.at[axis]) continue;
    int64_t outer = ints_product(ints_range(VIEW(full), 0, axis));
    int64_t inner = ints_product(VIEW(full)) / outer;
    x = emit(e, QOP_TILE, IDS(emit_reshape(e, x, INTS(outer, 1, inner))),
             PARAMS(list_param(e, "multiples", INTS(1, shape.at[axis], 1))), QNN_FLOAT32,
             INTS(outer, shape.at[axis], inner));
    full.at[axis] = shape.at[axis];
  }
  return emit_reshape(e, x, VIEW(full));
}

/* The first operand is neither transposed nor broadcast. */
static QnnTensorId plain_first_operand(Emitter *e, const QnnNode *node) {
  QnnTensorId rows = node->inputs.at[0];
  if (param_named(node, "transpose_in0").scalar != 0) {
    Dims shape = dims_from(tensor_shape(e, rows));
    Dims order = dims_iota(shape.count - 2);
    dims_append(&order, INTS(shape.count - 1, shape.count - 2));
    Dims turned = dims_pick(VIEW(shape), VIEW(order));
    rows = emit_reshape(e, emit_transpose(e, rows, VIEW(shape), VIEW(order)), VIEW(turned));
  }
  Ints shape = output_shape(e, node);
  if (!ints_equal(ints_range(tensor_shape(e, rows), 0, tensor_shape(e, rows).count - 2),
                  ints_range(shape, 0, shape.count - 2))) {
    rows = with_batch_of(e, rows, shape);
  } else if (param_named(node, "transpose_in0").scalar == 0) {
    return NO_TENSOR;
  }
  return emit(e, QOP_MATMUL, IDS(rows, node->inputs.at[1]), PARAMS(param_named(node, "transpose_in1")), QNN_FLOAT32,
              shape);
}

/* Large arrays of rank 4 are not joined along their first axis, but matrices are. */
static QnnTensorId joined_as_matrices(Emitter *e, const QnnNode *node) {
  Ints shape = output_shape(e, node);
  if (shape.count < 4 || param_named(node, "axis").scalar != 0) return NO_TENSOR;
  int64_t width = ints_product(shape) / shape.at[0];
  QnnTensorId *parts = NEW_ARRAY(e->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (part, node->inputs) parts[part_index] = emit_reshape(e, part, INTS(tensor_shape(e, part).at[0], width));
  return emit(e, QOP_CONCAT, (Ids){node->inputs.count, parts}, PARAMS(param_named(node, "axis")),
              tensor_type(e, parts[0]), INTS(shape.at[0], width));
}

static QnnTensorId as_it_is(Emitter *e, const QnnNode *node) {
  return emit(e, node->op, IDS_OF(node->inputs), PARAMS_OF(node), tensor_type(e, node->inputs.at[0]),
              output_shape(e, node));
}

static QnnTensorId cast_to(Emitter *e, QnnTensorId x, QnnType type) {
  return emit(e, QOP_CAST, IDS(x), NO_PARAMS, type, tensor_shape(e, x));
}

/* Booleans travel as floats. */
static QnnTensorId moved_as_floats(Emitter *e, const QnnNode *node) {
  QnnNode on_floats = *node;
  on_floats.inputs.at = NEW_ARRAY(e->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (input, node->inputs) {
    on_floats.inputs.at[input_index] = tensor_type(e, input) == QNN_BOOL ? cast_to(e, input, QNN_FLOAT32) : input;
  }
  QnnTensorId moved = node_is(node, QOP_CONCAT) ? joined_as_matrices(e, &on_floats) : NO_TENSOR;
  return cast_to(e, moved == NO_TENSOR ? as_it_is(e, &on_floats) : moved, QNN_BOOL);
}

static QnnTensorId adapted(Emitter *e, Backend backend, const QnnNode *node) {
  QnnType input = tensor_type(e, node->inputs.at[0]);
  QnnType output = tensor_type(e, node->outputs.at[0]);
  if (node->op == QOP_CAST && input == output) return node->inputs.at[0];
  if (input != QNN_FLOAT32 && input != QNN_BOOL) return NO_TENSOR;
  if (node->op == QOP_RMS_NORM) return epsilon_as_a_column(e, node);
  if (backend != BACKEND_GPU) return NO_TENSOR;
  if (node_has(node, QOP_MOVES) && output == QNN_BOOL) return moved_as_floats(e, node);
  if (node_has(node, QOP_IS_REDUCTION)) return first_axis_apart(e, node);
  switch (node->op) {
    case QOP_CONCAT: return joined_as_matrices(e, node);
    case QOP_CEIL: return without_ceil(e, node);
    case QOP_MATMUL: return plain_first_operand(e, node);
    default: return NO_TENSOR;
  }
}

static bool adapt(GraphRewriter *r, const QnnNode *node) {
  const Target *target = r->context;
  return graph_replace(r, node->outputs.at[0], adapted(&r->emitter, target->backend, node));
}

void adapt_to_backend(Lowering *l) {
  if (is_for_htp(l->target)) return;
  QnnGraph *graph = &l->lowered->graph;
  FOR_EACH (tensor, graph->tensors) { /* evaluate_weights() has left the static ones in float32 */
    if (tensor.type == QNN_FLOAT16) graph->tensors.at[tensor_index].type = QNN_FLOAT32;
  }
  *graph = rewrite_graph(l->emitter.arena, graph, adapt, (void *)l->target);
}
