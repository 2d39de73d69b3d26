/* Reads the elements of small arrays as doubles, whatever their type. */
#pragma once

#include "ir/graph.h"

/* Whether number_at() knows the type: bool, the integers of 8 bits and more, and the floats of 16 bits and more. */
bool is_number_type(DType dtype);
double number_at(DType dtype, const void *data, int64_t index);

/* The bytes of a constant value, which `arena` holds. NULL if it cannot be computed. */
const Blob *constant_bytes(Arena *arena, const Value *constant);
