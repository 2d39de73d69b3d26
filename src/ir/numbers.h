/* Reads the elements of arrays as doubles, whatever their type. */
#pragma once

#include "ir/type.h"

/* Whether number_at() knows the type: bool, the integers of 8 bits and more, and the floats of 16 bits and more. */
bool is_number_type(DType dtype);
double number_at(DType dtype, const void *data, int64_t index);

/* For a type narrower than a byte. Kernels rely on the spare bits being zero, and on a bool being 0 or 1, which arrays
 * from outside do not promise. */
void clear_spare_bits(DType dtype, uint8_t *bytes, size_t count);
