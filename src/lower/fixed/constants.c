/* Computes the data of static tensors, once their type is chosen. */
#include <math.h>

#include "lower/deferred.h"
#include "lower/fixed/conversion.h"
#include "passes/match.h"

enum { DEEPEST_WIDENING = 16 };

void evaluate_as_floats(Conversion *c, QnnTensorId id) {
  QnnTensor *tensor = &c->e->graph.tensors.at[id];
  if (!c->l->defers_weights || !is_worth_deferring(tensor)) tensor->data = evaluate_weights(c->l, tensor->source);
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

const Value *constant_by_channel(Conversion *c, QnnTensorId id, int channel_axis) {
  Builder *b = &c->l->prelude;
  QnnTensor tensor = tensor_at(c, id);
  int64_t count = ints_product(tensor.shape);
  int64_t outer = ints_product(ints_range(tensor.shape, 0, channel_axis));
  int64_t channels = tensor.shape.at[channel_axis];
  const Value *x = build_reshape(b, tensor.source, INTS(outer, channels, count / outer / channels));
  if (outer > 1) x = build_transpose(b, x, INTS(1, 0, 2));
  return build_reshape(b, x, INTS(channels, count / channels));
}

const float *floats_of(Conversion *c, Arena *arena, const Value *constant) {
  const Blob *floats = evaluate_in(c->l, arena, widened(&c->l->prelude, constant, DEEPEST_WIDENING));
  return floats ? floats->data : NULL;
}

const float *constant_floats(Conversion *c, Arena *arena, QnnTensorId id) {
  return floats_of(c, arena, tensor_at(c, id).source);
}

Interval constant_interval(Conversion *c, QnnTensorId id) {
  Arena *scratch = arena_child(c->l->weights);
  const float *values = constant_floats(c, scratch, id);
  Interval interval = {INFINITY, -INFINITY};
  for (int64_t i = 0, count = ints_product(tensor_at(c, id).shape); values && i < count; i++) {
    interval = (Interval){MIN(interval.low, values[i]), isnan(values[i]) ? INFINITY : MAX(interval.high, values[i])};
  }
  arena_clear(scratch);
  return interval;
}

QnnTensorId constant_as_fixed(Conversion *c, QnnTensorId id, QuantParams params) {
  QnnTensor tensor = quantized_tensor(c, tensor_at(c, id).shape, params);
  Blob *data = blob_in_arena(c->l->weights, qnn_tensor_bytes(&tensor));
  Arena *scratch = arena_child(c->l->weights);
  const float *values = constant_floats(c, scratch, id);
  float top = params.bits == 8 ? UINT8_MAX : UINT16_MAX;
  for (int64_t i = 0, count = ints_product(tensor.shape); values && i < count; i++) {
    if (isnan(values[i])) c->l->lowered->op_out_of_range = c->e->origin;
    float level = values[i] / params.scale - (float)params.offset;
    uint16_t rounded = (uint16_t)((level > 0 ? MIN(level, top) : 0) + 0.5F);
    if (params.bits == 8) {
      ((uint8_t *)data->data)[i] = (uint8_t)rounded;
    } else {
      ((uint16_t *)data->data)[i] = rounded;
    }
  }
  arena_clear(scratch);
  tensor.role = QNN_STATIC;
  tensor.data = data;
  return emit_tensor(c->e, tensor);
}

QnnTensorId constant_as_int32(Conversion *c, QnnTensorId id, const float *scales, int count) {
  QnnTensor tensor = {QNN_STATIC, QNN_SFIXED32, tensor_at(c, id).shape,
                      .encoding = {count, scales, 0, count > 1 ? 0 : -1}};
  Blob *data = blob_in_arena(c->l->weights, qnn_tensor_bytes(&tensor));
  const float *values = constant_floats(c, c->l->weights, id);
  for (int64_t i = 0; values && i < ints_product(tensor.shape); i++) {
    double level = nearbyint((double)values[i] / scales[count > 1 ? i : 0]);
    if (!(fabs(level) <= INT32_MAX)) return NO_TENSOR;
    ((int32_t *)data->data)[i] = (int32_t)level;
  }
  tensor.data = data;
  return emit_tensor(c->e, tensor);
}
