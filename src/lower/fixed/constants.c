#include <math.h>

#include "lower/fixed/conversion.h"
#include "passes/match.h"

enum { DEEPEST_WIDENING = 12 };

const Blob *defer_constant(Lowering *l, const Value *in_prelude) {
  const Blob *placeholder = blob_in_arena(l->emitter.arena, 0);
  (void)shared_in_prelude(l, (uintptr_t)placeholder, in_prelude);
  return placeholder;
}

static const Value *deferred_value(Conversion *c, QnnTensorId id) {
  return c->forms[id].constant;
}

void find_constants(Conversion *c) {
  FOR_EACH (tensor, c->graph->tensors) {
    if (tensor.role != QNN_STATIC || !holds_floats(c, tensor_index)) continue;
    c->forms[tensor_index].constant = shared_in_prelude(c->l, (uintptr_t)tensor.data, NULL);
  }
}

void evaluate_as_floats(Conversion *c, QnnTensorId id) {
  c->l->emitter.origin = c->origin;
  c->graph->tensors.at[id].data = evaluate_weights(c->l, deferred_value(c, id));
}

/* `x` in float32, without the roundings to 16 bits on the way, which would take weights off their grid. */
static const Value *widened(Builder *b, const Value *x, int depth) {
  const Node *node = x->node;
  bool is_arithmetic = node->op == OP_MULTIPLY || node->op == OP_DIVIDE || node->op == OP_SUBTRACT;
  bool is_plain = is_arithmetic || node->op == OP_CONVERT || op_is(node->op, OP_MOVES);
  if (!depth || !is_plain || !is_model_float(dtype_of(x))) return build_convert(b, x, DT_F32);
  if (node->op == OP_CONVERT) return widened(b, operand(node, 0), depth - 1);
  Values operands = {0};
  FOR_EACH (value, node->operands) {
    PUSH(b->arena, operands, dtype_is_float(dtype_of(value)) ? widened(b, value, depth - 1) : value);
  }
  return build_op(b, node->op, operands, node->attrs, (Type){DT_F32, shape_of(x)});
}

const float *constant_rows(Conversion *c, Arena *arena, QnnTensorId id, int64_t outer, int64_t rows) {
  Builder *b = &c->l->prelude;
  const Value *x = widened(b, deferred_value(c, id), DEEPEST_WIDENING);
  if (outer > 1) {
    x = build_transpose(b, build_reshape(b, x, INTS(outer, rows, elements_of(x) / outer / rows)), INTS(1, 0, 2));
  }
  const Blob *floats = evaluate_in(c->l, arena, x);
  return floats ? floats->data : NULL;
}

Interval constant_interval(Conversion *c, QnnTensorId id) {
  Arena *scratch = arena_child(c->l->weights);
  const float *values = constant_rows(c, scratch, id, 1, 1);
  Interval interval = {INFINITY, -INFINITY};
  for (int64_t i = 0, count = ints_product(tensor_at(c, id).shape); values && i < count; i++) {
    interval = (Interval){MIN(interval.low, values[i]), isnan(values[i]) ? INFINITY : MAX(interval.high, values[i])};
  }
  arena_clear(scratch);
  return interval;
}

QnnTensorId constant_as_fixed(Conversion *c, QnnTensorId id, Code code) {
  QnnTensor tensor = coded_tensor(c, tensor_at(c, id).shape, code);
  Blob *data = blob_in_arena(c->l->weights, qnn_tensor_bytes(&tensor));
  Arena *scratch = arena_child(c->l->weights);
  const float *values = constant_rows(c, scratch, id, 1, 1);
  float top = code.bits == 8 ? UINT8_MAX : UINT16_MAX;
  for (int64_t i = 0, count = ints_product(tensor.shape); values && i < count; i++) {
    if (isnan(values[i])) c->l->lowered->layer_out_of_range = c->origin;
    float level = values[i] / code.scale - (float)code.offset;
    uint16_t rounded = (uint16_t)((level > 0 ? MIN(level, top) : 0) + 0.5F);
    if (code.bits == 8) {
      ((uint8_t *)data->data)[i] = (uint8_t)rounded;
    } else {
      ((uint16_t *)data->data)[i] = rounded;
    }
  }
  arena_clear(scratch);
  tensor.role = QNN_STATIC;
  tensor.data = data;
  return add_tensor(c, tensor);
}

QnnTensorId constant_as_int32(Conversion *c, QnnTensorId id, const float *scales, int count) {
  QnnTensor tensor = {QNN_STATIC, QNN_SFIXED32, tensor_at(c, id).shape,
                      .encoding = {count, scales, 0, count > 1 ? 0 : -1}};
  Blob *data = blob_in_arena(c->l->weights, qnn_tensor_bytes(&tensor));
  const float *values = constant_rows(c, c->l->weights, id, 1, 1);
  for (int64_t i = 0; values && i < ints_product(tensor.shape); i++) {
    double level = nearbyint((double)values[i] / scales[count > 1 ? i : 0]);
    if (!(fabs(level) <= INT32_MAX)) return NO_TENSOR;
    ((int32_t *)data->data)[i] = (int32_t)level;
  }
  tensor.data = data;
  return add_tensor(c, tensor);
}
