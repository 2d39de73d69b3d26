/* The workarounds that depend on the numbers that an op really computes with, and so wait until those are chosen. */
#include <string.h>

#include "base/half.h"
#include "lower/legalize/legalize.h"
#include "lower/lowering.h"

/* tanh(x) rounds to 1 from well below this. */
static const double TANH_SATURATION = 8;

/* Whether Qualcomm's compiler might fold an op on `x` into a product, past moves, a bias or a scale. */
static bool follows_product(const Emitter *e, QnnTensorId x) {
  for (const QnnNode *node; (node = tensor_maker(e, x)); x = node->inputs.at[0]) {
    if (node_has(node, QOP_IS_PRODUCT)) return true;
    bool is_float_sum = node->op == QOP_ADD && qnn_type_is_float(tensor_type(e, x));
    if (is_float_sum && tensor_maker(e, node->inputs.at[1])) return true; /* which the matrix unit does */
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

/* Folded into a product, a GELU or a sigmoid comes from a table that is up to 0.004 off, and to one side over long
 * stretches. Few models mind, but DINOv2 ends 3% off. Apart, they are 3 to 6 times closer, and an MLP costs a fifth
 * more. Two kinds are always kept apart. A gate of a few channels scales whole rows, so its errors do not average out.
 * And in a decode step, the curve hides behind the reading of the weights. */
static QnnTensorId curve_kept_apart(Emitter *e, Lowering *l, const QnnNode *curve) {
  enum { FEW_TOKENS = 4, WIDE_LAYER = 1024 };
  QnnTensorId x = curve->inputs.at[0];
  if (!qnn_type_is_float(tensor_type(e, x)) || !follows_product(e, x)) return NO_TENSOR;
  Ints shape = tensor_shape(e, x);
  int64_t channels = shape.at[shape.count - 1];
  bool is_free = channels >= WIDE_LAYER && ints_product(shape) <= FEW_TOKENS * channels;
  if (!l->scheduler.schedule.has_exact_curves && channels > FEW_CHANNELS && !is_free) {
    l->lowered->has_folded_curves = true;
    return NO_TENSOR;
  }
  QnnTensorId copy = emit_clamp(e, x, -NPU_NEXT_TO_LARGEST, NPU_NEXT_TO_LARGEST); /* see FAULT_WIDE_CLAMP */
  return emit_making(e, curve->op, IDS(copy), NO_PARAMS, e->graph.tensors.at[curve->outputs.at[0]]);
}

/* Whether `x` was converted from 16 bits to another encoding of 16 bits. */
static bool is_requantized(const Emitter *e, QnnTensorId x) {
  const QnnNode *maker = tensor_maker(e, x);
  if (node_is(maker, QOP_RESHAPE)) return is_requantized(e, maker->inputs.at[0]);
  return node_is(maker, QOP_CONVERT) && tensor_type(e, x) == QNN_UFIXED16 &&
         tensor_type(e, maker->inputs.at[0]) == QNN_UFIXED16;
}

/* Whether `x` is a slice that leaves out the first rows. */
static bool is_sliced(const Emitter *e, QnnTensorId x) {
  enum { NUMBERS_OF_A_RANGE = 3 };
  const QnnNode *maker = tensor_maker(e, x);
  if (node_is(maker, QOP_RESHAPE)) return is_sliced(e, maker->inputs.at[0]);
  if (!node_is(maker, QOP_STRIDED_SLICE)) return false;
  Dims ranges = list_named(e, maker, "ranges");
  for (int start = 0; start + NUMBERS_OF_A_RANGE < ranges.count; start += NUMBERS_OF_A_RANGE) {
    if (ranges.at[start]) return true;
  }
  return false;
}

static bool misreads_its_input(const Emitter *e, const Target *target, const QnnNode *product) {
  QnnTensorId x = product->inputs.at[0];
  if (product->inputs.count > 2 && is_requantized(e, x) && must_avoid(target, FAULT_REQUANTIZED_INPUT, IN_FIXED_POINT))
    return true;
  return tensor_type(e, product->inputs.at[1]) == QNN_SFIXED4 && tensor_type(e, x) == QNN_UFIXED16 && is_sliced(e, x) &&
         must_avoid(target, FAULT_SLICED_ROWS, IN_FIXED_POINT);
}

/* `bias` without the entries that are nearer to 0 than to what the HTP would make of them. */
static QnnTensorId without_tiny_entries(Emitter *e, QnnTensorId bias) {
  enum { SIGN_BIT = 0x8000, SMALLEST_KEPT = 341 }; /* as bits: a third of the smallest normal float16 */
  QnnTensor tensor = e->graph.tensors.at[bias];
  if (tensor.type != QNN_FLOAT16 || !tensor.data) return bias;
  Blob *flushed = blob_in_arena(e->arena, tensor.data->size);
  const uint16_t *from = tensor.data->data;
  uint16_t *to = flushed->data;
  bool has_changed = false;
  for (int64_t i = 0; i < ints_product(tensor.shape); i++) {
    unsigned magnitude = from[i] & ~(unsigned)SIGN_BIT;
    to[i] = magnitude < SMALLEST_KEPT ? 0 : from[i];
    has_changed |= magnitude != 0 && magnitude < SMALLEST_KEPT;
  }
  tensor.data = flushed;
  return has_changed ? emit_tensor(e, tensor) : bias;
}

static bool has_tiny_entries(const Emitter *e, QnnTensorId bias) {
  enum { EXPONENT = 0x7C00, FRACTION = 0x3FF };
  QnnTensor tensor = e->graph.tensors.at[bias];
  if (tensor.type != QNN_FLOAT16 || !tensor.data) return false;
  const uint16_t *bits = tensor.data->data;
  for (int64_t i = 0; i < ints_product(tensor.shape); i++) {
    if (!(bits[i] & (unsigned)EXPONENT) && bits[i] & (unsigned)FRACTION) return true;
  }
  return false;
}

static bool is_wholly_tiny(const Emitter *e, QnnTensorId bias) {
  QnnTensor tensor = e->graph.tensors.at[bias];
  if (tensor.type != QNN_FLOAT16 || !tensor.data) return false;
  float peak = halves_peak(tensor.data->data, (size_t)ints_product(tensor.shape));
  return peak > 0 && peak < NPU_SMALLEST_NORMAL;
}

/* The vector unit reads such a bias rightly. */
static QnnTensorId bias_kept_apart(Emitter *e, const QnnNode *product) {
  QnnTensorId y = emit_making(e, product->op, IDS(product->inputs.at[0], product->inputs.at[1]), PARAMS_OF(product),
                              e->graph.tensors.at[product->outputs.at[0]]);
  y = emit_clamp(e, y, -NPU_NEXT_TO_LARGEST, NPU_NEXT_TO_LARGEST);
  return emit_like(e, QOP_ADD, IDS(y, product->inputs.at[2]), NO_PARAMS);
}

static QnnTensorId product_with_sound_operands(Emitter *e, Lowering *l, const QnnNode *product) {
  const Target *target = l->target;
  int count = product->inputs.count;
  QnnTensorId inputs[] = {product->inputs.at[0], product->inputs.at[1], count > 2 ? product->inputs.at[2] : NO_TENSOR};
  if (misreads_its_input(e, target, product)) inputs[0] = emit_copy(e, inputs[0]);
  if (count > 2 && must_avoid(target, FAULT_TINY_BIAS, IN_FLOATS)) {
    bool loses_entries = has_tiny_entries(e, inputs[2]);
    if (loses_entries && l->scheduler.schedule.keeps_tiny_biases) return bias_kept_apart(e, product);
    l->lowered->drops_tiny_biases |= is_wholly_tiny(e, inputs[2]);
    l->lowered->drops_tiny_entries |= loses_entries;
    inputs[2] = without_tiny_entries(e, inputs[2]);
  }
  if (!memcmp(inputs, product->inputs.at, (size_t)count * sizeof *inputs)) return NO_TENSOR;
  return emit_making(e, product->op, (Ids){count, inputs}, PARAMS_OF(product),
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

static QnnTensorId clamp_kept_apart(Emitter *e, const Target *target, const QnnNode *clamp) {
  QnnTensorId x = clamp->inputs.at[0];
  if (qnn_type_is_float(tensor_type(e, x)) || !follows_product(e, x) ||
      !must_avoid(target, FAULT_CLAMP_AFTER_PRODUCT, IN_FIXED_POINT))
    return NO_TENSOR;
  QnnTensorId copy = emit_copy(e, x);
  return emit_making(e, QOP_CLAMP, IDS(copy), PARAMS_OF(clamp), e->graph.tensors.at[clamp->outputs.at[0]]);
}

static Dims without_ones(Ints shape) {
  Dims sizes = {0};
  FOR_EACH (size, shape) {
    if (size != 1) dims_push(&sizes, size);
  }
  return sizes;
}

/* [16, 64, 1] times [16, 1, 64]  ->  the second is repeated to [16, 64, 64] first */
static QnnTensorId outer_product_with_a_full_operand(Emitter *e, const Target *target, const QnnNode *multiply) {
  QnnTensorId inputs[] = {multiply->inputs.at[0], multiply->inputs.at[1]};
  QnnTensor output = e->graph.tensors.at[multiply->outputs.at[0]];
  Dims first = without_ones(tensor_shape(e, inputs[0]));
  Dims second = without_ones(tensor_shape(e, inputs[1]));
  Numbers numbers = qnn_type_is_float(output.type) ? IN_FLOATS : IN_FIXED_POINT;
  if (!ints_equal(VIEW(first), VIEW(second)) || ints_product(VIEW(first)) == ints_product(output.shape) ||
      !must_avoid(target, FAULT_SQUARE_OUTER_PRODUCT, numbers))
    return NO_TENSOR;
  int repeated = tensor_shape(e, inputs[1]).at[output.shape.count - 1] == 1 ? 0 : 1; /* whole rows copy fastest */
  QnnTensor full = e->graph.tensors.at[inputs[repeated]];
  Dims multiples = {0};
  FOR_EACH (size, full.shape) dims_push(&multiples, output.shape.at[size_index] / size);
  full = (QnnTensor){QNN_INTERNAL, full.type, output.shape, .encoding = full.encoding};
  inputs[repeated] =
      emit_making(e, QOP_TILE, IDS(inputs[repeated]), PARAMS(list_param(e, "multiples", VIEW(multiples))), full);
  return emit_making(e, QOP_MULTIPLY, IDS(inputs[0], inputs[1]), NO_PARAMS, output);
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

static QnnTensorId worked_around(Emitter *e, Lowering *l, const QnnNode *node) {
  const Target *target = l->target;
  switch (node->op) {
    case QOP_GELU:
    case QOP_SIGMOID: return curve_kept_apart(e, l, node);
    case QOP_TANH: return tanh_kept_apart(e, target, node);
    case QOP_CONV:
    case QOP_FULLY_CONNECTED: return product_with_sound_operands(e, l, node);
    case QOP_GATHER: return gather_with_a_spare_row(e, target, node);
    case QOP_MULTIPLY: return outer_product_with_a_full_operand(e, target, node);
    case QOP_CLAMP:
      if (!is_float_copy(node)) return clamp_kept_apart(e, target, node);
      return must_avoid(target, FAULT_WIDE_CLAMP, IN_FLOATS) ? copy_as_maximum(e, node) : NO_TENSOR;
    case QOP_EQUAL:
    case QOP_NOT_EQUAL:
    case QOP_GREATER_EQUAL:
    case QOP_LESS_EQUAL:
      return must_avoid(target, FAULT_SIGNED_ZEROS, IN_FLOATS) ? by_strict_comparisons(e, node) : NO_TENSOR;
    default: return NO_TENSOR;
  }
}

static bool avoid_fault(GraphRewriter *r, const QnnNode *node) {
  return graph_replace(r, node->outputs.at[0], worked_around(&r->emitter, r->context, node));
}

void avoid_faults(Lowering *l) {
  if (!is_for_htp(l->target)) return;
  l->lowered->graph = rewrite_graph(l->emitter.arena, &l->lowered->graph, avoid_fault, l);
}
