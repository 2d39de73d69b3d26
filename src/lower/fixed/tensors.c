/* The forms of each tensor, and the conversions between them. */
#include <string.h>

#include "lower/fixed/conversion.h"
#include "lower/tiling.h"

double node_param(const QnnNode *node, const char *name) {
  return param_named(node, name).scalar;
}

QnnTensor tensor_at(const Conversion *c, QnnTensorId id) {
  return c->e->graph.tensors.at[id];
}

bool holds_floats(const Conversion *c, QnnTensorId id) {
  return qnn_type_is_float(tensor_at(c, id).type);
}

bool is_static(const Conversion *c, QnnTensorId id) {
  return tensor_at(c, id).role == QNN_STATIC;
}

bool is_fixed(const Conversion *c, QnnTensorId id) {
  return c->forms[id].fixed != NO_TENSOR;
}

const QnnNode *maker_of(const Conversion *c, QnnTensorId id) {
  return c->rewriter->links.makers[id];
}

QnnTensor quantized_tensor(Conversion *c, Ints shape, QuantParams params) {
  const float *scale = arena_copy(c->arena, &params.scale, 1, sizeof params.scale);
  return (QnnTensor){QNN_INTERNAL, params.bits == 8 ? QNN_UFIXED8 : QNN_UFIXED16, shape,
                     .encoding = {1, scale, params.offset, .axis = -1}};
}

QnnTensorId add_quantized(Conversion *c, const QnnNode *like, Ids inputs, QuantParams params) {
  QnnTensor output = quantized_tensor(c, tensor_at(c, like->outputs.at[0]).shape, params);
  return emit_making(c->e, like->op, inputs, PARAMS_OF(like), output);
}

static QnnTensorId converted(Conversion *c, QnnTensorId x, QuantParams params) {
  return emit_making(c->e, QOP_CONVERT, IDS(x), NO_PARAMS, quantized_tensor(c, tensor_at(c, x).shape, params));
}

/* A Dequantize of 16 bits on many rows takes about 10 cycles an element, and one of 8 bits next to nothing. So this
 * rounds `x` to 8 bits, rounds what that loses to 8 bits as well, and adds the two as floats. */
static void dequantize_in_halves(Conversion *c, QnnTensorId x, QnnTensorId floats) {
  static const double REACH_OF_THE_REST = 0.6; /* in coarse steps. Exact rounding would need 0.5 */
  Ints shape = tensor_at(c, x).shape;
  QuantParams coarse = params_covering(params_interval(params_of(c, x)), 8);
  QuantParams fine =
      params_covering((Interval){-REACH_OF_THE_REST * coarse.scale, REACH_OF_THE_REST * coarse.scale}, 8);
  QnnTensorId high = converted(c, x, coarse);
  QnnTensorId rest = emit_making(c->e, QOP_SUBTRACT, IDS(x, converted(c, high, widened_params(coarse, 16))), NO_PARAMS,
                                 quantized_tensor(c, shape, widened_params(fine, 16)));
  QnnTensorId halves[] = {high, converted(c, rest, fine)};
  for (int i = 0; i < COUNT_OF(halves); i++)
    halves[i] = emit(c->e, QOP_DEQUANTIZE, IDS(halves[i]), NO_PARAMS, QNN_FLOAT16, shape);
  emit_node(c->e, QOP_ADD, IDS(halves[0], halves[1]), NO_PARAMS, IDS(floats));
}

/* One long row, such as a vocabulary's logits, takes 60 cycles an element as it is, and a tenth of that folded. */
static void dequantize_folded(Conversion *c, QnnTensorId x, Ints folded, QnnTensorId floats) {
  QnnTensorId y = emit(c->e, QOP_DEQUANTIZE, IDS(emit_reshape(c->e, x, folded)), NO_PARAMS, QNN_FLOAT16, folded);
  emit_node(c->e, QOP_RESHAPE, IDS(y), NO_PARAMS, IDS(floats));
}

/* At an output, the host does it for free. */
static void dequantize(Conversion *c, QnnTensorId x, QnnTensorId floats) {
  enum { FEWEST_ELEMENTS = 8192 };
  QnnTensor tensor = tensor_at(c, floats);
  int64_t count = ints_product(tensor.shape);
  bool is_inner = tensor.role != QNN_OUTPUT && tensor.type == QNN_FLOAT16;
  Dims folded = folded_row(tensor.shape);
  bool is_slow = params_of(c, x).bits == 16 && is_inner && count >= FEWEST_ELEMENTS &&
                 count / tensor.shape.at[tensor.shape.count - 1] >= FEWEST_ROWS;
  if (is_slow && choose_whether(&c->l->scheduler, "dequantize", NO_INTS, true)) {
    dequantize_in_halves(c, x, floats);
  } else if (is_inner && folded.count) {
    dequantize_folded(c, x, VIEW(folded), floats);
  } else {
    emit_node(c->e, QOP_DEQUANTIZE, IDS(x), NO_PARAMS, IDS(floats));
  }
}

QnnTensorId as_floats(Conversion *c, QnnTensorId id) {
  Form *form = &c->forms[id];
  if (form->has_floats || !holds_floats(c, id)) return id;
  form->has_floats = true;
  if (is_static(c, id)) evaluate_as_floats(c, id);
  if (is_fixed(c, id)) dequantize(c, form->fixed, id);
  return id;
}

/* It rounds before a cast or a reshape, so that an input never becomes float16, which some chips lack. */
static QnnTensorId make_fixed(Conversion *c, QnnTensorId id, QuantParams params) {
  if (is_static(c, id)) return constant_as_fixed(c, id, params);
  if (is_fixed(c, id)) return converted(c, c->forms[id].fixed, params);
  const QnnNode *maker = maker_of(c, id);
  if (node_is(maker, QOP_CAST) && holds_floats(c, maker->inputs.at[0])) return as_fixed(c, maker->inputs.at[0], params);
  if (node_is(maker, QOP_RESHAPE))
    return add_quantized(c, maker, IDS(as_fixed(c, maker->inputs.at[0], params)), params);
  return emit_making(c->e, QOP_QUANTIZE, IDS(id), NO_PARAMS, quantized_tensor(c, tensor_at(c, id).shape, params));
}

QnnTensorId as_fixed(Conversion *c, QnnTensorId id, QuantParams params) {
  if (is_fixed(c, id) && params_equal(params_of(c, c->forms[id].fixed), params)) return c->forms[id].fixed;
  uint32_t scale_bits = 0;
  memcpy(&scale_bits, &params.scale, sizeof scale_bits);
  QnnTensorId *made = emit_memo(c->e, INTS(MEMO_CONVERSION, id, params.bits, scale_bits, params.offset));
  if (*made == NO_TENSOR) *made = make_fixed(c, id, params);
  return *made;
}
