/* Reads the elements of constants. */
#pragma once

#include "ir/graph.h"
#include "ir/numbers.h"

/* The bytes of a constant value, which `arena` holds. NULL if it cannot be computed. */
const Blob *constant_bytes(Arena *arena, const Value *constant);
