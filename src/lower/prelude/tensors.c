#include "lower/prelude/tensors.h"

#include <math.h>

#include "base/half.h"
#include "lower/lowering.h"
#include "passes/numbers.h"

/* What stands for the infinite fill of a mask. It leaves room to subtract. */
static const double HUGE_FILL = 30000;

QnnTensorId new_static(Emitter *e, QnnType type, Ints shape) {
  QnnTensor tensor = {QNN_STATIC, type, shape};
  tensor.data = blob_in_arena(e->arena, qnn_tensor_bytes(&tensor));
  return emit_tensor(e, tensor);
}

void set_entry(Emitter *e, QnnTensorId id, int64_t index, double number) {
  const QnnTensor *tensor = &e->graph.tensors.at[id];
  void *data = tensor->data->data;
  if (tensor->type == QNN_BOOL) {
    ((uint8_t *)data)[index] = number != 0;
  } else if (tensor->type == QNN_INT32) {
    ((int32_t *)data)[index] = (int32_t)MAX(MIN(number, INT32_MAX), INT32_MIN);
  } else {
    float single = (float)(fabs(number) > NPU_LARGEST ? copysign(HUGE_FILL, number) : number);
    if (tensor->type == QNN_FLOAT32) ((float *)data)[index] = single;
    if (tensor->type == QNN_FLOAT16) halves_from_floats((Half *)data + index, &single, 1);
  }
}

QnnTensorId static_scalar(Emitter *e, QnnType type, int rank, double number) {
  Dims ones = dims_filled(rank, 1);
  QnnTensorId id = new_static(e, type, VIEW(ones));
  set_entry(e, id, 0, number);
  return id;
}

/* QNN refuses to reshape one row of integers into 2 or 4 rows of whole blocks, such as [1, 256] into [2, 128]. */
static QnnTensorId reshape_any_type(Emitter *e, QnnTensorId x, Ints shape) {
  enum { MOST_REFUSED_ROWS = 4 };
  int64_t count = ints_product(shape);
  int64_t width = shape.count ? shape.at[shape.count - 1] : 1;
  bool is_one_row = tensor_type(e, x) == QNN_INT32 && rows_of(e, before_reshapes(e, x)) == 1;
  if (!is_one_row || width == count || width % BLOCK_DEPTH || count > MOST_REFUSED_ROWS * width)
    return emit_reshape(e, x, shape);
  QnnTensorId places = new_static(e, QNN_INT32, shape);
  for (int64_t i = 0; i < count; i++) set_entry(e, places, i, (double)i);
  return emit(e, QOP_GATHER, IDS(emit_reshape(e, x, INTS(count)), places), PARAMS(scalar_param("axis", QNN_INT32, 0)),
              QNN_INT32, shape);
}

QnnTensorId emit_as(Emitter *e, QnnTensorId x, QnnType type, Ints shape) {
  QnnType from = tensor_type(e, x);
  if (from == QNN_BOOL && type == QNN_FLOAT16 && ints_product(shape) >= LONG_MASK) /* while it is still an image */
    return emit_reshape(e, emit(e, QOP_CAST, IDS(x), NO_PARAMS, type, tensor_shape(e, x)), shape);
  x = reshape_any_type(e, x, shape);
  if (from == type) return x;
  if (type != QNN_BOOL) return emit(e, QOP_CAST, IDS(x), NO_PARAMS, type, shape);
  return emit(e, QOP_NOT_EQUAL, IDS(x, static_scalar(e, from, shape.count, 0)), NO_PARAMS, type, shape);
}

QnnType tensor_type_of(const Value *value) {
  if (dtype_of(value) == DT_BOOL) return QNN_BOOL;
  return dtype_is_integer(dtype_of(value)) ? QNN_INT32 : QNN_FLOAT16;
}

QnnType number_type_of(const Prelude *p, const Value *value) {
  if (tensor_type_of(value) != QNN_BOOL) return tensor_type_of(value);
  return p->has_floats && elements_of(value) >= LONG_MASK ? QNN_FLOAT16 : QNN_INT32;
}

Dims elementwise_shape(Ints shape) {
  enum { PIECE = 64 };
  int64_t count = ints_product(shape);
  int64_t line = shape.count ? shape.at[shape.count - 1] : 1;
  if (line == count) line = PIECE;
  if (count < LONG_MASK || count % (BLOCK_HEIGHT * line)) return shape_within_rank(shape, NPU_RANK);
  return dims_from(INTS(1, BLOCK_HEIGHT, count / line / BLOCK_HEIGHT, line));
}

QnnTensorId give_up(Prelude *p, const Value *value, const char *reason) {
  obstacles_add(p->obstacles, value->node, reason);
  return emit_tensor(p->emitter, (QnnTensor){QNN_INTERNAL, tensor_type_of(value), INTS(elements_of(value))});
}

QnnTensorId constant_as(Prelude *p, const Value *value, QnnType type, Ints shape) {
  const Blob *bytes = is_number_type(dtype_of(value)) ? constant_bytes(p->emitter->arena, value) : NULL;
  if (!bytes) return give_up(p, value, "the NPU has no such type");
  QnnTensorId id = new_static(p->emitter, type, shape);
  for (int64_t i = 0; i < elements_of(value); i++)
    set_entry(p->emitter, id, i, number_at(dtype_of(value), bytes->data, i));
  return id;
}

QnnTensorId value_as(Prelude *p, const Value *value, QnnType type, Ints shape) {
  return value->is_constant ? constant_as(p, value, type, shape)
                            : emit_as(p->emitter, prelude_tensor(p, value), type, shape);
}
