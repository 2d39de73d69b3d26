/* Making arrays, and moving their elements in ways that are known at compile time. */
#include "host/ops/ops.h"

static Status define_result(Planner *p, Array array) {
  define(p, result(p->node, 0), array);
  return OK;
}

Status plan_constant(Planner *p, const Node *node) {
  return define_result(p, array_constant(p, result(node, 0)->type, node_constant(node)));
}

static Status run_count(const void *count, void *const *inputs, void *const *outputs) {
  (void)inputs;
  int64_t *numbers = outputs[0];
  for (int64_t i = 0, end = *(const int64_t *)count; i < end; i++) numbers[i] = i;
  return OK;
}

static Status run_short_count(const void *count, void *const *inputs, void *const *outputs) {
  (void)inputs;
  int32_t *numbers = outputs[0];
  int64_t length = *(const int64_t *)count;
  for (int32_t i = 0, end = (int32_t)length; i < end; i++) numbers[i] = i;
  return OK;
}

Array array_iota(Planner *p, DType dtype, int64_t length) {
  Ints shape = ints_copy(p->arena, INTS(length));
  bool is_short = length <= INT32_MAX && dtype_size(dtype) <= sizeof(int32_t);
  Type counted = {is_short ? DT_I32 : DT_I64, shape};
  if (dtype_is_integer(dtype) && dtype_size(dtype) == dtype_size(counted.dtype)) counted.dtype = dtype;
  return array_convert(p, step_compute(p, is_short ? run_short_count : run_count, shape.at, 0, NULL, counted), dtype);
}

Array array_along(Planner *p, Array vector, Ints shape, int64_t axis) {
  Dims strides = dims_filled(shape.count, 0);
  strides.at[axis] = vector.strides.at[0];
  return array_view(p, vector, shape, VIEW(strides));
}

Status plan_iota(Planner *p, const Node *node) {
  Type type = result(node, 0)->type;
  int64_t axis = node_int(node, ATTR_AXIS);
  return define_result(p, array_along(p, array_iota(p, type.dtype, type.shape.at[axis]), type.shape, axis));
}

/* A bitcast to or from a type that leaves part of its byte unused. The first element takes the lowest bits. */
static Status run_repack(const void *plan, void *const *inputs, void *const *outputs) {
  const Node *node = plan;
  int from_bits = MIN(dtype_bits(dtype_of(operand(node, 0))), 8);
  int to_bits = MIN(dtype_bits(dtype_of(result(node, 0))), 8);
  const uint8_t *from = inputs[0];
  uint8_t *to = outputs[0];
  unsigned queue = 0;
  int queued = 0;
  for (size_t i = 0, count = type_bytes(result(node, 0)->type); i < count; i++) {
    for (; queued < to_bits; queued += from_bits) queue |= (unsigned)*from++ << queued;
    to[i] = (uint8_t)(queue & ((1U << to_bits) - 1));
    queue >>= to_bits;
    queued -= to_bits;
  }
  return OK;
}

Status plan_bitcast(Planner *p, const Node *node) {
  Type type = result(node, 0)->type;
  Array x = dense_of(p, operand(node, 0));
  if (type_bytes(type) != type_bytes(x.type)) return define_result(p, step_compute(p, run_repack, node, 1, &x, type));
  x = whole_of(p, operand(node, 0)); /* a part of an array may not be aligned for the new type */
  x.type.dtype = type.dtype;
  Dims strides = dims_strides(type.shape);
  return define_result(p, array_view(p, x, type.shape, VIEW(strides)));
}

Status plan_broadcast(Planner *p, const Node *node) {
  Array x = array_of(p, operand(node, 0));
  Ints shape = shape_of(result(node, 0));
  Dims strides = dims_filled(shape.count, 0);
  FOR_EACH (axis, node_ints(node, ATTR_AXES)) {
    if (x.type.shape.at[axis_index] != 1) strides.at[axis] = x.strides.at[axis_index];
  }
  return define_result(p, array_view(p, x, shape, VIEW(strides)));
}

Status plan_reshape(Planner *p, const Node *node) {
  return define_result(p, array_reshape(p, array_of(p, operand(node, 0)), shape_of(result(node, 0))));
}

Status plan_reverse(Planner *p, const Node *node) {
  return define_result(p, array_reverse(p, array_of(p, operand(node, 0)), node_ints(node, ATTR_AXES)));
}

Status plan_transpose(Planner *p, const Node *node) {
  return define_result(p, array_transpose(p, array_of(p, operand(node, 0)), node_ints(node, ATTR_PERMUTATION)));
}

Status plan_slice(Planner *p, const Node *node) {
  Array x = array_of(p, operand(node, 0));
  Ints shape = shape_of(result(node, 0));
  Dims strides = dims_from(x.strides);
  FOR_EACH (start, node_ints(node, ATTR_STARTS)) x.offset += start * strides.at[start_index];
  FOR_EACH (stride, node_ints(node, ATTR_STRIDES)) strides.at[stride_index] *= shape.at[stride_index] > 1 ? stride : 1;
  Array slice = array_view(p, x, shape, VIEW(strides));
  /* A view would keep the operand alive, and so stop an update in place. */
  return define_result(p, p->values[operand(node, 0)->id].is_updated ? array_copy(p, slice) : slice);
}

/* Copies one input into a part of the output. */
typedef struct {
  Walk walk;
  int64_t offset; /* in bytes */
} Part;

typedef LIST(Part) Parts;

static Status run_assemble(const void *plan, void *const *inputs, void *const *outputs) {
  FOR_EACH (part, *(const Parts *)plan) walk_copy(&part.walk, (char *)outputs[0] + part.offset, inputs[part_index]);
  return OK;
}

static void add_part(Planner *p, Step *step, Array part, Ints to_strides, int64_t to_offset) {
  if (type_elements(part.type) == 0) return;
  size_t size = dtype_size(part.type.dtype);
  Walk walk = walk_plan_copy(p->arena, part.type.shape, part.strides, to_strides, size);
  PUSH(p->arena, *(Parts *)step->plan, (Part){walk, to_offset * (int64_t)size});
  step_read(p, step, part);
}

Status plan_concatenate(Planner *p, const Node *node) {
  int64_t axis = node_int(node, ATTR_AXIS);
  Step *step = step_add(p, run_assemble, NEW(p->arena, Parts));
  Array joined = step_write(p, step, result(node, 0)->type);
  int64_t position = 0;
  FOR_EACH (value, node->operands) {
    add_part(p, step, array_of(p, value), joined.strides, position * joined.strides.at[axis]);
    position += shape_of(value).at[axis];
  }
  return define_result(p, joined);
}

Array array_interleave(Planner *p, const Array *parts, int count, int axis, Ints shape) {
  Step *step = step_add(p, run_assemble, NEW(p->arena, Parts));
  Array joined = step_write(p, step, (Type){parts[0].type.dtype, shape});
  for (int i = 0; i < count; i++) {
    Array place = array_every(p, joined, axis, i, count);
    add_part(p, step, parts[i], place.strides, place.offset);
  }
  return joined;
}

/* How many elements, `pitch` apart, a negative `padding` cuts off. */
static int64_t cropped(int64_t padding, int64_t pitch) {
  return padding < 0 ? (pitch - 1 - padding) / pitch : 0;
}

Array array_pad(Planner *p, Array array, Array filler, Ints low, Ints high, Ints interior) {
  if (ints_all_are(low, 0) && ints_all_are(high, 0) && ints_all_are(interior, 0)) return array;
  Dims shape = {0};
  FOR_EACH (size, array.type.shape) {
    int64_t gaps = MAX(size - 1, 0) * interior.at[size_index];
    dims_push(&shape, MAX(low.at[size_index] + size + gaps + high.at[size_index], 0));
  }
  Dims to_strides = dims_strides(VIEW(shape));
  Dims kept = dims_from(array.type.shape);
  int64_t to_offset = 0;
  for (int axis = 0; axis < shape.count; axis++) {
    int64_t pitch = interior.at[axis] + 1;
    int64_t first = cropped(low.at[axis], pitch);
    kept.at[axis] = MAX(kept.at[axis] - first - cropped(high.at[axis], pitch), 0);
    array.offset += first * array.strides.at[axis];
    to_offset += (low.at[axis] + first * pitch) * to_strides.at[axis];
    to_strides.at[axis] *= pitch;
  }
  Dims still = dims_filled(shape.count, 0);
  Step *step = step_add(p, run_assemble, NEW(p->arena, Parts));
  add_part(p, step, array_view(p, filler, VIEW(shape), VIEW(still)), NO_INTS, 0);
  add_part(p, step, array_view(p, array, VIEW(kept), array.strides), VIEW(to_strides), to_offset);
  return step_write(p, step, (Type){array.type.dtype, VIEW(shape)});
}

Status plan_pad(Planner *p, const Node *node) {
  return define_result(
      p, array_pad(p, array_of(p, operand(node, 0)), array_of(p, operand(node, 1)), node_ints(node, ATTR_LOW),
                   node_ints(node, ATTR_HIGH), node_ints(node, ATTR_INTERIOR)));
}
