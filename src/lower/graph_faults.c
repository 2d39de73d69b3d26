/* The workarounds that depend on the numbers that an op really computes with, and so wait until those are chosen. */
#include <string.h>

#include "base/half.h"
#include "lower/lowering.h"

/* tanh(x) rounds to 1 from well below this. */
static const double TANH_SATURATION = 8;

/* Whether Qualcomm's compiler might fold an op on `x` into a product, past moves, a bias or a scale. */
static bool follows_product(const Emitter *e, QnnTensorId x) {
  for (const QnnNode *node; (node = tensor_maker(e, x)); x = node->inputs.at[0]) {
    if (node_has(node, QOP_IS_PRODUCT)) return true;
    bool moves = node->op == QOP_RESHAPE || node->op == QOP_TRANSPOSE || node->op == QOP_STRIDED_SLICE;
    bool is_affine = node->op == QOP_ADD || node->op == QOP_SUBTRACT || node->op == QOP_MULTIPLY;
    if (!moves && !(is_affine && !tensor_maker(e, node->inputs.at[1]))) break;
  }
  return false;
}

static bool follows_matrix_product(const Emitter *e, QnnTensorId x) {
  const QnnNode *maker = tensor_maker(e, x);
  if (node_is(maker, QOP_RESHAPE) || node_is(maker, QOP_CONVERT)) return follows_matrix_product(e, maker->inputs.at[0]);
  return node_is(maker, QOP_FULLY_CONNECTED) || node_is(maker, QOP_MATMUL);
}

/* Each of the following returns a tensor with the elements of the node's output, or NO_TENSOR if the node will do. */

static QnnTensorId tanh_kept_apart(Emitter *e, const Target *target, const QnnNode *tanh) {
  QnnTensorId x = tanh->inputs.at[0];
  QnnType type = tensor_type(e, x);
  Numbers numbers = qnn_type_is_float(type) ? IN_FLOATS : IN_FIXED_POINT;
  if (must_avoid(target, FAULT_TANH_AFTER_PRODUCT, numbers) && follows_product(e, x)) {
    x = emit_clamp(e, x, -TANH_SATURATION, TANH_SATURATION);
  } else if (must_avoid(target, FAULT_TANH_AFTER_DENSE, numbers) && type == QNN_UFIXED16 &&
             follows_matrix_product(e, x)) {
    x = emit_copy(e, x);
  } else {
    return NO_TENSOR;
  }
  return emit_making(e, QOP_TANH, IDS(x), NO_PARAMS, e->graph.tensors.at[tanh->outputs.at[0]]);
}

/* Whether `x` was converted from 16 bits to another encoding of 16 bits. */
static bool is_requantized(const Emitter *e, QnnTensorId x) {
  const QnnNode *maker = tensor_maker(e, x);
  if (node_is(maker, QOP_RESHAPE)) return is_requantized(e, maker->inputs.at[0]);
  return node_is(maker, QOP_CONVERT) && tensor_type(e, x) == QNN_UFIXED16 &&
         tensor_type(e, maker->inputs.at[0]) == QNN_UFIXED16;
}

static QnnTensorId product_kept_apart(Emitter *e, const Target *target, const QnnNode *product) {
  const QnnTensorId *inputs = product->inputs.at;
  if (product->inputs.count < 3 || !is_requantized(e, inputs[0]) ||
      !must_avoid(target, FAULT_REQUANTIZED_INPUT, IN_FIXED_POINT))
    return NO_TENSOR;
  QnnTensorId copy = emit_copy(e, inputs[0]);
  return emit_making(e, product->op, IDS(copy, inputs[1], inputs[2]), PARAMS_OF(product),
                     e->graph.tensors.at[product->outputs.at[0]]);
}

static QnnTensorId gather_with_a_spare_row(Emitter *e, const Target *target, const QnnNode *gather) {
  enum { LONGEST_ROW_BYTES = 32 };
  QnnTensor table = e->graph.tensors.at[gather->inputs.at[0]];
  if (table.encoding.count != 1 || param_named(gather, "axis").scalar != 0 ||
      !must_avoid(target, FAULT_GATHER_LAST_ROW, IN_FIXED_POINT))
    return NO_TENSOR;
  Dims shape = dims_from(table.shape);
  shape.at[0] = 1;
  QnnTensor row = {QNN_STATIC, table.type, VIEW(shape), .encoding = table.encoding};
  if (qnn_tensor_bytes(&row) > LONGEST_ROW_BYTES) return NO_TENSOR;
  Blob *zeros = blob_in_arena(e->arena, qnn_tensor_bytes(&row));
  memset(zeros->data, 0, zeros->size);
  row.data = zeros;
  QnnTensorId spare = emit_tensor(e, row);
  shape.at[0] += table.shape.at[0];
  QnnTensorId longer =
      emit_making(e, QOP_CONCAT, IDS(gather->inputs.at[0], spare), PARAMS(scalar_param("axis", QNN_UINT32, 0)),
                  (QnnTensor){QNN_INTERNAL, table.type, VIEW(shape), .encoding = table.encoding});
  return emit_making(e, QOP_GATHER, IDS(longer, gather->inputs.at[1]), PARAMS_OF(gather),
                     e->graph.tensors.at[gather->outputs.at[0]]);
}

/* Qualcomm's compiler would turn not(a < b) back into a >= b, so this goes by way of both strict comparisons. */
static QnnTensorId by_strict_comparisons(Emitter *e, const QnnNode *node) {
  if (!qnn_type_is_float(tensor_type(e, node->inputs.at[0]))) return NO_TENSOR;
  Ints shape = tensor_shape(e, node->outputs.at[0]);
  QnnTensorId less = emit(e, QOP_LESS, IDS_OF(node->inputs), NO_PARAMS, QNN_BOOL, shape);
  QnnTensorId greater = emit(e, QOP_GREATER, IDS_OF(node->inputs), NO_PARAMS, QNN_BOOL, shape);
  QnnTensorId differs = emit_like(e, QOP_OR, IDS(less, greater), NO_PARAMS);
  if (node->op == QOP_NOT_EQUAL) return differs;
  QnnTensorId equal = emit_like(e, QOP_NOT, IDS(differs), NO_PARAMS);
  if (node->op == QOP_EQUAL) return equal;
  return emit_like(e, QOP_OR, IDS(equal, node->op == QOP_GREATER_EQUAL ? greater : less), NO_PARAMS);
}

static QnnTensorId copy_as_maximum(Emitter *e, const QnnNode *node) {
  Blob *lowest = blob_in_arena(e->arena, sizeof(Half));
  halves_from_floats(lowest->data, &(float){(float)-NPU_LARGEST}, 1);
  return emit_like(e, QOP_MAXIMUM,
                   IDS(node->inputs.at[0], emit_tensor(e, (QnnTensor){QNN_STATIC, QNN_FLOAT16, INTS(1), lowest})),
                   NO_PARAMS);
}

static QnnTensorId worked_around(Emitter *e, const Target *target, const QnnNode *node) {
  switch (node->op) {
    case QOP_TANH: return tanh_kept_apart(e, target, node);
    case QOP_CONV:
    case QOP_FULLY_CONNECTED: return product_kept_apart(e, target, node);
    case QOP_GATHER: return gather_with_a_spare_row(e, target, node);
    case QOP_EQUAL:
    case QOP_NOT_EQUAL:
    case QOP_GREATER_EQUAL:
    case QOP_LESS_EQUAL:
      return must_avoid(target, FAULT_SIGNED_ZEROS, IN_FLOATS) ? by_strict_comparisons(e, node) : NO_TENSOR;
    default:
      return is_float_copy(node) && must_avoid(target, FAULT_WIDE_CLAMP, IN_FLOATS) ? copy_as_maximum(e, node)
                                                                                    : NO_TENSOR;
  }
}

static bool avoid_fault(GraphRewriter *r, const QnnNode *node) {
  return graph_replace(r, node->outputs.at[0], worked_around(&r->emitter, r->context, node));
}

void avoid_faults(Lowering *l) {
  if (!is_for_htp(l->target)) return;
  l->lowered->graph = rewrite_graph(l->emitter.arena, &l->lowered->graph, avoid_fault, (void *)l->target);
}
