/* Arrays, and views of them. */
#include "host/planner.h"

Array new_array(Planner *p, Type type) {
  Dims strides = dims_strides(type.shape);
  PUSH(p->arena, p->slots, (SlotInfo){type_bytes(type)});
  type.shape = ints_copy(p->arena, type.shape);
  return (Array){type, p->slots.count - 1, 0, ints_copy(p->arena, VIEW(strides))};
}

Array array_constant(Planner *p, Type type, Blob *blob) {
  Array array = new_array(p, type);
  PUSH(p->arena, p->routine->constants, (Constant){array.slot, blob});
  return array;
}

static const char *constant_data(const Planner *p, Array array) {
  int low = 0;
  int high = p->routine->constants.count;
  while (low < high) { /* they are in the order of their slots */
    int middle = low + (high - low) / 2;
    Constant constant = p->routine->constants.at[middle];
    if (constant.slot == array.slot) return (const char *)constant.blob->data + input_of(array).offset;
    if (constant.slot < array.slot) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return NULL;
}

bool array_is_constant_zero(const Planner *p, Array scalar) {
  static const uint64_t ZERO[2] = {0};
  const char *bytes = constant_data(p, scalar);
  return bytes && memcmp(bytes, ZERO, dtype_size(scalar.type.dtype)) == 0;
}

bool array_merges(Array array, Ints axes, int64_t *stride) {
  int64_t span = 1;
  *stride = 1;
  for (int i = axes.count - 1; i >= 0; i--) {
    int64_t size = array.type.shape.at[axes.at[i]];
    if (size == 1) continue;
    if (span == 1) *stride = array.strides.at[axes.at[i]];
    if (array.strides.at[axes.at[i]] != *stride * span) return false;
    span *= size;
  }
  return true;
}

bool array_is_dense(Array array) {
  if (type_elements(array.type) <= 1) return true;
  int64_t span = 1;
  for (int axis = array.strides.count - 1; axis >= 0; span *= array.type.shape.at[axis--]) {
    if (array.type.shape.at[axis] != 1 && array.strides.at[axis] != span) return false;
  }
  return true;
}

bool array_is_whole(const Planner *p, Array array) {
  SlotInfo slot = p->slots.at[array.slot];
  return !slot.is_window && array.offset == 0 && slot.bytes == type_bytes(array.type) && array_is_dense(array);
}

Walk array_walk(Planner *p, Array array) {
  return walk_plan(p->arena, array.type.shape, array.strides, NO_INTS, dtype_size(array.type.dtype));
}

static Status run_copy(const void *walk, void *const *inputs, void *const *outputs) {
  walk_copy(walk, outputs[0], inputs[0]);
  return OK;
}

Array array_copy(Planner *p, Array array) {
  Walk *walk = NEW(p->arena, Walk);
  *walk = walk_plan_copy(p->arena, array.type.shape, array.strides, NO_INTS, dtype_size(array.type.dtype));
  return step_compute(p, run_copy, walk, 1, &array, array.type);
}

Array array_dense(Planner *p, Array array) {
  return array_is_dense(array) ? array : array_copy(p, array);
}

Array array_view(Planner *p, Array array, Ints shape, Ints strides) {
  array.type.shape = ints_copy(p->arena, shape);
  array.strides = ints_copy(p->arena, strides);
  return array;
}

Array array_transpose(Planner *p, Array array, Ints permutation) {
  Dims shape = dims_pick(array.type.shape, permutation);
  Dims strides = dims_pick(array.strides, permutation);
  return array_view(p, array, VIEW(shape), VIEW(strides));
}

Array array_reverse(Planner *p, Array array, Ints axes) {
  Dims strides = dims_from(array.strides);
  FOR_EACH (axis, axes) {
    array.offset += MAX(array.type.shape.at[axis] - 1, 0) * strides.at[axis];
    strides.at[axis] = -strides.at[axis];
  }
  return array_view(p, array, array.type.shape, VIEW(strides));
}

Array array_every(Planner *p, Array array, int axis, int64_t first, int64_t step) {
  Dims shape = dims_from(array.type.shape);
  Dims strides = dims_from(array.strides);
  shape.at[axis] = MAX(shape.at[axis] - first + step - 1, 0) / step;
  if (shape.at[axis] > 0) array.offset += first * strides.at[axis];
  strides.at[axis] *= step;
  return array_view(p, array, VIEW(shape), VIEW(strides));
}

/* Finds strides for `shape`, if each of its axes lies within one axis of `walk`. */
static bool restride(Walk walk, Ints shape, Dims *strides) {
  const WalkAxis *within = &walk.axes[walk.rank - 1];
  int64_t span = 1;
  for (int axis = shape.count - 1; axis >= 0; axis--) {
    if (span == within->size && within != walk.axes) {
      within--;
      span = 1;
    }
    strides->at[axis] = within->from * span;
    span *= shape.at[axis];
    if (within->size % span != 0) return false;
  }
  return true;
}

Array array_reshape(Planner *p, Array array, Ints shape) {
  Dims strides = dims_strides(shape);
  if (!array_is_dense(array) &&
      !restride(walk_plan(p->arena, array.type.shape, array.strides, NO_INTS, 1), shape, &strides)) {
    array = array_copy(p, array);
    strides = dims_strides(shape);
  }
  return array_view(p, array, shape, VIEW(strides));
}
