#include <string.h>

#include "lower/fixed/conversion.h"

double node_param(const QnnNode *node, const char *name) {
  return param_named(node, name).scalar;
}

QnnTensor tensor_at(const Conversion *c, QnnTensorId id) {
  return c->graph->tensors.at[id];
}

bool holds_floats(const Conversion *c, QnnTensorId id) {
  return tensor_at(c, id).type == QNN_FLOAT16 || tensor_at(c, id).type == QNN_FLOAT32;
}

bool is_static(const Conversion *c, QnnTensorId id) {
  return tensor_at(c, id).role == QNN_STATIC;
}

bool is_fixed(const Conversion *c, QnnTensorId id) {
  return c->forms[id].fixed != NO_TENSOR;
}

QnnTensorId add_tensor(Conversion *c, QnnTensor tensor) {
  PUSH(c->arena, c->graph->tensors, tensor);
  return c->graph->tensors.count - 1;
}

QnnTensor coded_tensor(Conversion *c, Ints shape, Code code) {
  const float *scale = arena_copy(c->arena, &code.scale, 1, sizeof code.scale);
  return (QnnTensor){QNN_INTERNAL, code.bits == 8 ? QNN_UFIXED8 : QNN_UFIXED16, shape,
                     .encoding = {1, scale, code.offset, .axis = -1}};
}

QnnTensorId add_like(Conversion *c, const QnnNode *like, Ids inputs, QnnTensorId output) {
  QnnNode node = {.op = like->op, .params = like->params, .origin = c->origin};
  FOR_EACH (input, inputs) PUSH(c->arena, node.inputs, input);
  PUSH(c->arena, node.outputs, output);
  PUSH(c->arena, c->graph->nodes, node);
  return output;
}

QnnTensorId add_coded(Conversion *c, const QnnNode *like, Ids inputs, Code code) {
  return add_like(c, like, inputs, add_tensor(c, coded_tensor(c, tensor_at(c, like->outputs.at[0]).shape, code)));
}

bool takes_16_bit_weights(const Conversion *c) {
  return !spelling_has(c->l->chooser.spelling, narrow_weights());
}

QnnTensorId as_floats(Conversion *c, QnnTensorId id) {
  Form *form = &c->forms[id];
  if (form->has_floats || !holds_floats(c, id)) return id;
  form->has_floats = true;
  if (is_static(c, id)) evaluate_as_floats(c, id);
  return is_fixed(c, id) ? add_like(c, &(QnnNode){"Dequantize"}, IDS(form->fixed), id) : id;
}

static QnnTensorId make_fixed(Conversion *c, QnnTensorId id, Code code) {
  const Form *form = &c->forms[id];
  if (is_static(c, id)) return constant_as_fixed(c, id, code);
  if (!is_fixed(c, id) && op_is_named(form->maker, "Cast") && holds_floats(c, form->maker->inputs.at[0])) {
    return as_fixed(c, form->maker->inputs.at[0], code);
  }
  QnnTensorId output = add_tensor(c, coded_tensor(c, tensor_at(c, id).shape, code));
  if (is_fixed(c, id)) return add_like(c, &(QnnNode){"Convert"}, IDS(form->fixed), output);
  if (op_is_named(form->maker, "Reshape")) { /* so that an input never becomes float16, which some chips lack */
    return add_like(c, form->maker, IDS(as_fixed(c, form->maker->inputs.at[0], code)), output);
  }
  return add_like(c, &(QnnNode){"Quantize"}, IDS(id), output);
}

QnnTensorId as_fixed(Conversion *c, QnnTensorId id, Code code) {
  if (is_fixed(c, id) && codes_equal(code_of(c, c->forms[id].fixed), code)) return c->forms[id].fixed;
  uint32_t scale_bits = 0;
  memcpy(&scale_bits, &code.scale, sizeof scale_bits);
  uint64_t key = hash_ints(0, INTS(id, code.bits, scale_bits, code.offset));
  const QnnTensorId *known = map_get(&c->converted, key);
  if (known) return *known;
  QnnTensorId made = make_fixed(c, id, code);
  *map_slot(c->arena, &c->converted, key) = arena_copy(c->arena, &made, 1, sizeof made);
  return made;
}
