#include "runtime/host_array.h"

#include <string.h>

#include "ir/numbers.h"

enum { TILE = 32 };

static bool is_narrower_than_a_byte(DType dtype) {
  return dtype_size(dtype) == 1 && dtype_bits(dtype) < 8;
}

static bool is_row_major(HostArray array) {
  int64_t dense_stride = (int64_t)dtype_size(array.type.dtype);
  for (int axis = array.strides.count - 1; axis >= 0; axis--) {
    if (array.type.shape.at[axis] != 1 && array.strides.at[axis] != dense_stride) return false;
    dense_stride *= array.type.shape.at[axis];
  }
  return true;
}

bool host_array_is_dense(HostArray array) {
  return is_row_major(array) && !is_narrower_than_a_byte(array.type.dtype);
}

static inline void copy_elements(char *to, const char *from, int64_t count, int64_t stride, size_t size) {
  for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * stride, size);
}

/* A constant size lets the compiler turn each memcpy into one move. */
static void copy_row(char *to, const char *from, int64_t count, int64_t stride, size_t size) {
  switch (size) {
    case 1: copy_elements(to, from, count, stride, 1); break;
    case 2: copy_elements(to, from, count, stride, 2); break;
    case 4: copy_elements(to, from, count, stride, 4); break;
    case 8: copy_elements(to, from, count, stride, 8); break;
    default: copy_elements(to, from, count, stride, size);
  }
}

/* Goes a few columns at a time, so that a transposed matrix is read from the cache. */
static void copy_matrix(char *to, const char *from, const int64_t *shape, const int64_t *strides, size_t size) {
  for (int64_t column = 0; column < shape[1]; column += TILE) {
    for (int64_t row = 0; row < shape[0]; row++) {
      copy_row(to + (row * shape[1] + column) * size, from + row * strides[0] + column * strides[1],
               MIN(TILE, shape[1] - column), strides[1], size);
    }
  }
}

static void copy_strided(char *to, HostArray from) {
  Ints shape = from.type.shape;
  size_t size = dtype_size(from.type.dtype);
  if (is_row_major(from)) {
    memcpy(to, from.data, type_bytes(from.type));
  } else if (shape.count == 1) {
    copy_row(to, from.data, shape.at[0], from.strides.at[0], size);
  } else if (shape.count == 2 && from.strides.at[1] != (int64_t)size) {
    copy_matrix(to, from.data, shape.at, from.strides.at, size);
  } else {
    HostArray slice = {{from.type.dtype, ints_range(shape, 1, shape.count)},
                       .strides = ints_range(from.strides, 1, shape.count)};
    size_t slice_bytes = type_bytes(slice.type);
    for (int64_t i = 0; i < shape.at[0]; i++) {
      slice.data = (const char *)from.data + i * from.strides.at[0];
      copy_strided(to + i * slice_bytes, slice);
    }
  }
}

Status host_array_copy(HostArray array, Blob **blob) {
  size_t size = type_bytes(array.type);
  TRY(blob_create(size, blob));
  if (size) copy_strided((*blob)->data, array);
  if (is_narrower_than_a_byte(array.type.dtype)) clear_spare_bits(array.type.dtype, (*blob)->data, size);
  return OK;
}
