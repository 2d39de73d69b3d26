#include "ir/numbers.h"

#include "base/cpu.h"
#include "base/half.h"

bool is_number_type(DType dtype) {
  return dtype == DT_BOOL || (dtype_is_integer(dtype) && dtype_bits(dtype) >= 8) ||
         (dtype_is_float(dtype) && dtype_bits(dtype) >= 16);
}

double number_at(DType dtype, const void *data, int64_t index) {
  float widened = 0;
  switch (dtype) {
    case DT_I8: return ((const int8_t *)data)[index];
    case DT_I16: return ((const int16_t *)data)[index];
    case DT_I32: return ((const int32_t *)data)[index];
    case DT_I64: return (double)((const int64_t *)data)[index];
    case DT_U16: return ((const uint16_t *)data)[index];
    case DT_U32: return ((const uint32_t *)data)[index];
    case DT_U64: return (double)((const uint64_t *)data)[index];
    case DT_F32: return ((const float *)data)[index];
    case DT_F64: return ((const double *)data)[index];
    case DT_BF16: return float_from_bfloat16(((const uint16_t *)data)[index]);
    case DT_F16: floats_from_halves(&widened, (const Half *)data + index, 1); return widened;
    default: return ((const uint8_t *)data)[index];
  }
}

void clear_spare_bits(DType dtype, uint8_t *bytes, size_t count) {
  if (dtype == DT_BOOL) {
    for (size_t i = 0; i < count; i++) bytes[i] = bytes[i] != 0;
  } else {
    uint8_t mask = (uint8_t)((1U << (unsigned)dtype_bits(dtype)) - 1);
    for (size_t i = 0; i < count; i++) bytes[i] &= mask;
  }
}
