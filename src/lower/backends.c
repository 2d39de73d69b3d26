/* The GPU and QnnCpu get float32 graphs: QnnCpu has no other floats, and the GPU narrows them itself. The GPU also
 * lacks some forms of our ops, which are said here in other words. Its limits are those of Qualcomm's "GPU Backend Op
 * Definition Supplement". What its validator still refuses moves to the host, as on the NPU. Older releases of
 * the HTP library get their comparisons and copies reworded in the same way. */
#include "lower/backends.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "lower/emit.h"
#include "qnn/session.h"

Decision float32_weights(void) {
  return (Decision){hash_string(0, "float32 weights"), true};
}

static void widen(Arena *weights, QnnGraph *graph) {
  for (QnnTensor *tensor = graph->tensors.at; tensor < graph->tensors.at + graph->tensors.count; tensor++) {
    if (tensor->type != QNN_FLOAT16) continue;
    tensor->type = QNN_FLOAT32;
    if (!tensor->data || tensor->data->size == qnn_tensor_bytes(tensor)) continue;
    Blob *floats = blob_in_arena(weights, qnn_tensor_bytes(tensor));
    floats_from_halves(floats->data, tensor->data->data, floats->size / sizeof(float));
    tensor->data = floats;
  }
  for (QnnNode *node = graph->nodes.at; node && node < graph->nodes.at + graph->nodes.count; node++) {
    bool keeps_type = graph->tensors.at[node->inputs.at[0]].type == graph->tensors.at[node->outputs.at[0]].type;
    if (op_is_named(node, "Cast") && keeps_type) node->op = "Reshape";
  }
}

static Dims list_named(const Emitter *e, const QnnNode *node, const char *name) {
  QnnTensorId id = param_named(node, name).tensor;
  Dims list = {0};
  if (id == NO_TENSOR || !e->graph.tensors.at) return list;
  const Blob *data = e->graph.tensors.at[id].data;
  for (size_t i = 0; i < data->size / sizeof(int32_t); i++) dims_push(&list, ((const int32_t *)data->data)[i]);
  return list;
}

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

/* QAIRT 2.47's QnnCpu does not add RmsNorm's epsilon under the root, and the GPU may not either. So each row gets one
 * more element, whose square adds it to the mean. */
static QnnTensorId epsilon_as_a_column(Emitter *e, const QnnNode *node) {
  int64_t width = tensor_shape(e, node->inputs.at[1]).at[0];
  int64_t rows = ints_product(output_shape(e, node)) / width;
  double extra = sqrt((double)width * param_named(node, "epsilon").scalar);
  QnnTensorId x =
      emit(e, "Pad", IDS(emit_reshape(e, node->inputs.at[0], INTS(rows, width))),
           PARAMS(scalar_param("scheme", QNN_UINT32, 0), table_param(e, "pad_amount", QNN_UINT32, INTS(0, 0, 0, 1), 2),
                  scalar_param("pad_constant_value", QNN_FLOAT32, extra)),
           QNN_FLOAT32, INTS(rows, width + 1));
  QnnTensorId scale = one_longer(e, node->inputs.at[1], sqrt((double)width / (double)(width + 1)));
  x = emit_like(e, "RmsNorm", IDS(x, scale, one_longer(e, node->inputs.at[2], 1)),
                PARAMS(scalar_param("epsilon", QNN_FLOAT32, 0), list_param(e, "axes", INTS(1))));
  return emit(e, "StridedSlice", IDS(x), PARAMS(table_param(e, "ranges", QNN_INT32, INTS(0, rows, 1, 0, width, 1), 3)),
              QNN_FLOAT32, INTS(rows, width));
}

/* ceil(x) -> -floor(-x) */
static QnnTensorId without_ceil(Emitter *e, const QnnNode *node) {
  QnnTensorId negated = emit_like(e, "ElementWiseNeg", IDS(node->inputs.at[0]), NO_PARAMS);
  return emit_like(e, "ElementWiseNeg", IDS(emit_like(e, "ElementWiseFloor", IDS(negated), NO_PARAMS)), NO_PARAMS);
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
    x = emit(e, "Tile", IDS(emit_reshape(e, x, INTS(outer, 1, inner))),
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
  return emit(e, "MatMul", IDS(rows, node->inputs.at[1]), PARAMS(param_named(node, "transpose_in1")), QNN_FLOAT32,
              shape);
}

/* Large arrays of rank 4 are not joined along their first axis, but matrices are. */
static QnnTensorId joined_as_matrices(Emitter *e, const QnnNode *node) {
  Ints shape = output_shape(e, node);
  if (shape.count < 4 || param_named(node, "axis").scalar != 0) return NO_TENSOR;
  int64_t width = ints_product(shape) / shape.at[0];
  QnnTensorId *parts = NEW_ARRAY(e->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (part, node->inputs) parts[part_index] = emit_reshape(e, part, INTS(tensor_shape(e, part).at[0], width));
  return emit(e, "Concat", (Ids){node->inputs.count, parts}, PARAMS(param_named(node, "axis")),
              tensor_type(e, parts[0]), INTS(shape.at[0], width));
}

static QnnTensorId as_it_is(Emitter *e, const QnnNode *node) {
  return emit(e, node->op, (Ids){node->inputs.count, node->inputs.at}, (Params){node->params.count, node->params.at},
              tensor_type(e, node->inputs.at[0]), output_shape(e, node));
}

static QnnTensorId cast_to(Emitter *e, QnnTensorId x, QnnType type) {
  return emit(e, "Cast", IDS(x), NO_PARAMS, type, tensor_shape(e, x));
}

/* Booleans travel as floats. */
static QnnTensorId moved_as_floats(Emitter *e, const QnnNode *node) {
  QnnNode on_floats = *node;
  on_floats.inputs.at = NEW_ARRAY(e->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (input, node->inputs) {
    on_floats.inputs.at[input_index] = tensor_type(e, input) == QNN_BOOL ? cast_to(e, input, QNN_FLOAT32) : input;
  }
  QnnTensorId moved = op_is_named(node, "Concat") ? joined_as_matrices(e, &on_floats) : NO_TENSOR;
  return cast_to(e, moved == NO_TENSOR ? as_it_is(e, &on_floats) : moved, QNN_BOOL);
}

/* Before QAIRT 2.51 the HTP tells -0 from +0, except in < and >. It also turns not(a < b) back into a >= b. */
static QnnTensorId by_strict_comparisons(Emitter *e, const QnnNode *node) {
  QnnType type = tensor_type(e, node->inputs.at[0]);
  bool is_at_least = op_is_named(node, "ElementWiseGreaterEqual");
  bool is_at_most = op_is_named(node, "ElementWiseLessEqual");
  bool is_affected =
      is_at_least || is_at_most || op_is_named(node, "ElementWiseEqual") || op_is_named(node, "ElementWiseNotEqual");
  if (!is_affected || (type != QNN_FLOAT16 && type != QNN_FLOAT32)) return NO_TENSOR;
  Ids operands = {node->inputs.count, node->inputs.at};
  QnnTensorId less = emit(e, "ElementWiseLess", operands, NO_PARAMS, QNN_BOOL, output_shape(e, node));
  QnnTensorId greater = emit(e, "ElementWiseGreater", operands, NO_PARAMS, QNN_BOOL, output_shape(e, node));
  QnnTensorId differs = emit_like(e, "ElementWiseOr", IDS(less, greater), NO_PARAMS);
  if (op_is_named(node, "ElementWiseNotEqual")) return differs;
  QnnTensorId equal = emit_like(e, "ElementWiseNot", IDS(differs), NO_PARAMS);
  if (!is_at_least && !is_at_most) return equal;
  return emit_like(e, "ElementWiseOr", IDS(equal, is_at_least ? greater : less), NO_PARAMS);
}

/* Before QAIRT 2.51 the HTP loses the bias of a convolution into which it fuses so wide a clamp. */
static QnnTensorId copy_as_maximum(Emitter *e, const QnnNode *node) {
  Blob *lowest = blob_in_arena(e->arena, sizeof(Half));
  halves_from_floats(lowest->data, &(float){(float)-NPU_LARGEST}, 1);
  return emit_like(e, "ElementWiseMaximum",
                   IDS(node->inputs.at[0], emit_tensor(e, (QnnTensor){QNN_STATIC, QNN_FLOAT16, INTS(1), lowest})),
                   NO_PARAMS);
}

static bool has_older_htp(void) {
  enum { FIRST_WITH_EQUAL_ZEROS = 51 };
  QnnLibraryInfo library = {.release = FIRST_WITH_EQUAL_ZEROS};
  status_destroy(qnn_library_probe(BACKEND_HTP, &library));
  return library.release < FIRST_WITH_EQUAL_ZEROS;
}

static QnnTensorId reword(Emitter *e, Backend backend, const QnnNode *node) {
  if (backend == BACKEND_HTP) return (is_copy(node) ? copy_as_maximum : by_strict_comparisons)(e, node);
  if (tensor_type(e, node->inputs.at[0]) != QNN_FLOAT32 && tensor_type(e, node->inputs.at[0]) != QNN_BOOL)
    return NO_TENSOR;
  if (op_is_named(node, "RmsNorm")) return epsilon_as_a_column(e, node);
  if (backend != BACKEND_GPU) return NO_TENSOR;
  bool moves = op_is_named(node, "Concat") || op_is_named(node, "Tile") || op_is_named(node, "Transpose") ||
               op_is_named(node, "Gather") || op_is_named(node, "StridedSlice");
  if (moves && tensor_type(e, node->outputs.at[0]) == QNN_BOOL) return moved_as_floats(e, node);
  if (op_is_named(node, "Concat")) return joined_as_matrices(e, node);
  if (op_is_named(node, "ElementWiseCeil")) return without_ceil(e, node);
  if (op_is_named(node, "MatMul")) return plain_first_operand(e, node);
  return strncmp(node->op, "Reduce", strlen("Reduce")) == 0 ? first_axis_apart(e, node) : NO_TENSOR;
}

static void reword_all(Arena *arena, Backend backend, QnnGraph *graph) {
  Emitter e = {arena};
  FOR_EACH (tensor, graph->tensors) emit_tensor(&e, tensor);
  FOR_EACH (node, graph->nodes) {
    e.origin = node.origin;
    QnnTensorId other = reword(&e, backend, &node);
    if (other != NO_TENSOR) {
      node = (QnnNode){"Reshape", .outputs = node.outputs, .origin = node.origin};
      PUSH(arena, node.inputs, other);
    }
    PUSH(arena, e.graph.nodes, node);
  }
  *graph = e.graph;
}

Status lower_for(Backend backend, Arena *arena, Arena *weights, const Region *region, Spelling spelling,
                 Lowered *lowered) {
  if (backend != BACKEND_GPU && backend != BACKEND_CPU) {
    TRY(lower(arena, weights, region, spelling, lowered));
    if (backend == BACKEND_HTP && has_older_htp()) reword_all(arena, backend, &lowered->graph);
    return OK;
  }
  TRY(lower(arena, weights, region, spelling_with(arena, spelling, float32_weights()), lowered));
  widen(weights, &lowered->graph);
  reword_all(arena, backend, &lowered->graph);
  return OK;
}
