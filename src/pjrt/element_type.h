/* PJRT's numbers for element types. */
#pragma once

#include "ir/type.h"

int element_type_of(DType dtype);
MUST_USE Status element_type_to_dtype(int element_type, DType *dtype);
