/* The forms of each tensor, and the conversions between them. */
#include <string.h>

#include "lower/fixed/conversion.h"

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

QnnTensorId as_floats(Conversion *c, QnnTensorId id) {
  Form *form = &c->forms[id];
  if (form->has_floats || !holds_floats(c, id)) return id;
  form->has_floats = true;
  if (is_static(c, id)) evaluate_as_floats(c, id);
  if (is_fixed(c, id)) emit_node(c->e, QOP_DEQUANTIZE, IDS(form->fixed), NO_PARAMS, IDS(id));
  return id;
}

/* It rounds before a cast or a reshape, so that an input never becomes float16, which some chips lack. */
static QnnTensorId make_fixed(Conversion *c, QnnTensorId id, QuantParams params) {
  if (is_static(c, id)) return constant_as_fixed(c, id, params);
  QnnTensor output = quantized_tensor(c, tensor_at(c, id).shape, params);
  if (is_fixed(c, id)) return emit_making(c->e, QOP_CONVERT, IDS(c->forms[id].fixed), NO_PARAMS, output);
  const QnnNode *maker = maker_of(c, id);
  if (node_is(maker, QOP_CAST) && holds_floats(c, maker->inputs.at[0])) return as_fixed(c, maker->inputs.at[0], params);
  if (node_is(maker, QOP_RESHAPE))
    return add_quantized(c, maker, IDS(as_fixed(c, maker->inputs.at[0], params)), params);
  return emit_making(c->e, QOP_QUANTIZE, IDS(id), NO_PARAMS, output);
}

QnnTensorId as_fixed(Conversion *c, QnnTensorId id, QuantParams params) {
  if (is_fixed(c, id) && params_equal(params_of(c, c->forms[id].fixed), params)) return c->forms[id].fixed;
  uint32_t scale_bits = 0;
  memcpy(&scale_bits, &params.scale, sizeof scale_bits);
  QnnTensorId *made = emit_memo(c->e, INTS(MEMO_CONVERSION, id, params.bits, scale_bits, params.offset));
  if (*made == NO_TENSOR) *made = make_fixed(c, id, params);
  return *made;
}
