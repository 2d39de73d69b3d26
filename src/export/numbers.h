/* Reads and writes the elements of QNN's float32, float16, int32 and bool tensors as doubles. */
#pragma once

#include "passes/numbers.h"
#include "qnn/graph.h"

double tensor_number_at(const QnnTensor *tensor, const void *data, int64_t index);
void tensor_set_number(const QnnTensor *tensor, void *data, int64_t index, double number);
