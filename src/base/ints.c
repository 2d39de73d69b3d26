/* Short lists of integers, such as shapes and axes. */
#include "base/ints.h"

Ints ints_copy(Arena *arena, Ints ints) {
  return (Ints){ints.count, arena_copy(arena, ints.at, (size_t)ints.count, sizeof(int64_t))};
}

Ints ints_range(Ints ints, int start, int stop) {
  return start < stop ? (Ints){stop - start, ints.at + start} : NO_INTS;
}

bool ints_equal(Ints a, Ints b) {
  if (a.count != b.count) return false;
  for (int i = 0; i < a.count; i++) {
    if (a.at[i] != b.at[i]) return false;
  }
  return true;
}

bool ints_all_are(Ints ints, int64_t value) {
  for (int i = 0; i < ints.count; i++) {
    if (ints.at[i] != value) return false;
  }
  return true;
}

bool ints_are_iota(Ints ints) {
  for (int i = 0; i < ints.count; i++) {
    if (ints.at[i] != i) return false;
  }
  return true;
}

int ints_find(Ints ints, int64_t value) {
  for (int i = 0; i < ints.count; i++) {
    if (ints.at[i] == value) return i;
  }
  return -1;
}

bool ints_contain(Ints ints, int64_t value) {
  return ints_find(ints, value) >= 0;
}

int64_t ints_product(Ints ints) {
  uint64_t product = 1; /* unsigned, since the axes of an empty array may multiply past the range */
  for (int i = 0; i < ints.count; i++) product *= (uint64_t)ints.at[i];
  return (int64_t)product;
}

void dims_push(Dims *dims, int64_t value) {
  dims->at[dims->count++] = value;
}

void dims_append(Dims *dims, Ints more) {
  for (int i = 0; i < more.count; i++) dims_push(dims, more.at[i]);
}

Dims dims_from(Ints ints) {
  Dims dims = {0};
  dims_append(&dims, ints);
  return dims;
}

Dims dims_filled(int count, int64_t value) {
  Dims dims = {0};
  for (int i = 0; i < count; i++) dims_push(&dims, value);
  return dims;
}

Dims dims_iota(int count) {
  return dims_other_axes(count, NO_INTS);
}

Dims dims_pick(Ints ints, Ints positions) {
  Dims dims = {0};
  for (int i = 0; i < positions.count; i++) dims_push(&dims, ints.at[positions.at[i]]);
  return dims;
}

Dims dims_inverse(Ints permutation) {
  Dims dims = {.count = permutation.count};
  for (int i = 0; i < permutation.count; i++) dims.at[permutation.at[i]] = i;
  return dims;
}

Dims dims_other_axes(int rank, Ints axes) {
  Dims dims = {0};
  for (int axis = 0; axis < rank; axis++) {
    if (!ints_contain(axes, axis)) dims_push(&dims, axis);
  }
  return dims;
}

Dims dims_strides(Ints shape) {
  Dims strides = {.count = shape.count};
  uint64_t stride = 1;
  for (int axis = shape.count - 1; axis >= 0; axis--) {
    strides.at[axis] = (int64_t)stride;
    stride *= (uint64_t)shape.at[axis];
  }
  return strides;
}

int64_t ints_gcd(int64_t a, int64_t b) {
  return b ? ints_gcd(b, a % b) : a;
}
