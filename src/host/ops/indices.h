/* Turns indices that are known only at run time into offsets. */
#pragma once

#include "host/planner.h"

static inline int64_t read_index(const void *indices, int64_t position, DType dtype) {
  switch (dtype) {
    case DT_I32: return ((const int32_t *)indices)[position];
    case DT_U32: return ((const uint32_t *)indices)[position];
    case DT_U64: return (int64_t)MIN(((const uint64_t *)indices)[position], INT64_MAX);
    default: return ((const int64_t *)indices)[position];
  }
}

/* In one of the types that read_index() knows. */
static inline Array as_indices(Planner *p, Array array) {
  return dtype_size(array.type.dtype) < sizeof(int32_t) ? array_convert(p, array, DT_I32) : array;
}

/* An axis along which an index picks the start of a window. */
typedef struct {
  int64_t last_start, pitch;
} IndexedAxis;

typedef struct {
  DType dtype;
  LIST(IndexedAxis) axes;
} Indexing;

/* The pitch counts `size` for each element. */
static inline IndexedAxis indexed_axis(Array array, int64_t axis, int64_t window, size_t size) {
  return (IndexedAxis){array.type.shape.at[axis] - window, array.strides.at[axis] * (int64_t)size};
}

static inline int64_t clamped_offset(IndexedAxis axis, int64_t start) {
  return MAX(MIN(start, axis.last_start), 0) * axis.pitch;
}
