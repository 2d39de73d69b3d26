#include "export/numbers.h"

#include "base/half.h"

double tensor_number_at(const QnnTensor *tensor, const void *data, int64_t index) {
  switch (tensor->type) {
    case QNN_FLOAT32: return number_at(DT_F32, data, index);
    case QNN_FLOAT16: return number_at(DT_F16, data, index);
    case QNN_BOOL: return number_at(DT_BOOL, data, index) != 0;
    default: return number_at(DT_I32, data, index);
  }
}

void tensor_set_number(const QnnTensor *tensor, void *data, int64_t index, double number) {
  switch (tensor->type) {
    case QNN_FLOAT32: ((float *)data)[index] = (float)number; break;
    case QNN_FLOAT16: halves_from_floats((Half *)data + index, &(float){(float)number}, 1); break;
    case QNN_BOOL: ((uint8_t *)data)[index] = number != 0; break;
    default: ((int32_t *)data)[index] = (int32_t)MAX(MIN(number, INT32_MAX), INT32_MIN);
  }
}
