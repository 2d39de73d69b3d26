#include "ir/type.h"

static const struct {
  const char *name;
  DTypeKind kind;
  int bits;
  size_t size;
} DTYPES[DTYPE_COUNT] = {
#define DTYPE(id, name, kind, bits, size) {name, kind, bits, size},
#include "ir/dtypes.def"
};

const char *dtype_name(DType dtype) {
  return DTYPES[dtype].name;
}

DTypeKind dtype_kind(DType dtype) {
  return DTYPES[dtype].kind;
}

int dtype_bits(DType dtype) {
  return DTYPES[dtype].bits;
}

size_t dtype_size(DType dtype) {
  return DTYPES[dtype].size;
}

bool dtype_is_float(DType dtype) {
  return dtype_kind(dtype) == KIND_FLOAT;
}

bool dtype_is_integer(DType dtype) {
  return dtype_kind(dtype) == KIND_SIGNED || dtype_kind(dtype) == KIND_UNSIGNED;
}

DType dtype_real_part(DType dtype) {
  if (dtype == DT_C64) return DT_F32;
  return dtype == DT_C128 ? DT_F64 : dtype;
}

int64_t type_elements(Type type) {
  return ints_product(type.shape);
}

size_t type_bytes(Type type) {
  return (size_t)type_elements(type) * dtype_size(type.dtype);
}

bool type_equal(Type a, Type b) {
  return a.dtype == b.dtype && ints_equal(a.shape, b.shape);
}
