/* Element types and array types. Every array is dense and row-major, with a static shape. */
#pragma once

#include <stddef.h>

#include "base/ints.h"

typedef enum { KIND_BOOL, KIND_SIGNED, KIND_UNSIGNED, KIND_FLOAT, KIND_COMPLEX, KIND_TOKEN } DTypeKind;

typedef enum {
#define DTYPE(id, ...) DT_##id,
#include "ir/dtypes.def"
  DTYPE_COUNT
} DType;

const char *dtype_name(DType dtype);
DTypeKind dtype_kind(DType dtype);
int dtype_bits(DType dtype);
size_t dtype_size(DType dtype);
bool dtype_is_float(DType dtype);
bool dtype_is_integer(DType dtype); /* signed or unsigned, not bool */
DType dtype_real_part(DType dtype); /* of a complex type; any other is its own */

typedef struct {
  DType dtype;
  Ints shape;
} Type;

/* The verifier has checked that neither overflows. */
int64_t type_elements(Type type);
size_t type_bytes(Type type);
bool type_equal(Type a, Type b);
