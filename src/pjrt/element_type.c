#include "pjrt/element_type.h"

static const int ELEMENT_TYPES[DTYPE_COUNT] = {
    [DT_BOOL] = 1,        [DT_I8] = 2,          [DT_I16] = 3,
    [DT_I32] = 4,         [DT_I64] = 5,         [DT_U8] = 6,
    [DT_U16] = 7,         [DT_U32] = 8,         [DT_U64] = 9,
    [DT_F16] = 10,        [DT_F32] = 11,        [DT_F64] = 12,
    [DT_BF16] = 13,       [DT_C64] = 14,        [DT_C128] = 15,
    [DT_F8E5M2] = 16,     [DT_F8E4M3FN] = 17,   [DT_F8E4M3B11FNUZ] = 18,
    [DT_F8E5M2FNUZ] = 19, [DT_F8E4M3FNUZ] = 20, [DT_I4] = 21,
    [DT_U4] = 22,         [DT_TOKEN] = 23,      [DT_I2] = 24,
    [DT_U2] = 25,         [DT_F8E4M3] = 26,     [DT_F8E3M4] = 27,
    [DT_F8E8M0FNU] = 28,  [DT_F4E2M1FN] = 29,   [DT_F6E2M3FN] = 32,
    [DT_F6E3M2FN] = 33,
};

int element_type_of(DType dtype) {
  return ELEMENT_TYPES[dtype];
}

Status element_type_to_dtype(int element_type, DType *dtype) {
  for (*dtype = 0; *dtype < DTYPE_COUNT; ++*dtype) {
    if (ELEMENT_TYPES[*dtype] == element_type) return OK;
  }
  return status_error(STATUS_UNIMPLEMENTED, "the qnn device has no arrays of PJRT element type %d", element_type);
}
