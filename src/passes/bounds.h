/* What the integers of a program can be, once its inputs are known to stay in a range. */
#pragma once

#include "ir/graph.h"

typedef struct {
  bool is_whole; /* an integer or a bool, also in a ranking. Nothing is known of other values */
  double low, high;
  bool may_wrap; /* its op may overflow a type of fewer than 32 bits, where the NPU's int32 would not */
} Bounds;

/* All that the type can hold. */
Bounds bounds_of_type(DType dtype);

/* The smallest that hold an array. */
Bounds bounds_of_array(Type type, const Blob *blob);
Bounds bounds_of_constant(Arena *arena, const Value *constant);

/* By value id, for the values that are not constant. `of_params` has an entry for each parameter, or is NULL. */
const Bounds *find_bounds(Arena *arena, const Region *region, const Bounds *of_params);

/* Removes what the bounds decide: the wrapping of negative indices, clamps, and the masks of those out of range. */
const Region *fold_bounds(Arena *arena, const Region *region, const Bounds *of_params);
