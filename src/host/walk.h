/* Strided access to memory: every transpose, slice and broadcast that really moves bytes does so here. */
#pragma once

#include <string.h>

#include "base/ints.h"

/* The strides are in bytes, and may be zero or negative. */
typedef struct {
  int64_t size, from, to;
} WalkAxis;

/* A visit of each index of a shape, in two arrays at once. Axes that can be walked as one are merged. */
typedef struct {
  int rank; /* at least 1 */
  const WalkAxis *axes;
  int64_t count;
  int64_t element_size;
} Walk;

typedef struct {
  int64_t from, to;
} Offsets;

/* Visits in row-major order. The strides are in elements; NO_INTS stands for row-major ones. */
Walk walk_plan(Arena *arena, Ints shape, Ints from_strides, Ints to_strides, size_t element_size);

/* The same, in whichever order copies quickest. */
Walk walk_plan_copy(Arena *arena, Ints shape, Ints from_strides, Ints to_strides, size_t element_size);

/* The byte offsets of the `index`th visit. */
static inline Offsets walk_offsets(const Walk *walk, int64_t index) {
  Offsets offsets = {0, 0};
  for (int axis = walk->rank - 1; axis > 0; axis--) {
    int64_t position = index % walk->axes[axis].size;
    index /= walk->axes[axis].size;
    offsets.from += position * walk->axes[axis].from;
    offsets.to += position * walk->axes[axis].to;
  }
  return (Offsets){offsets.from + index * walk->axes[0].from, offsets.to + index * walk->axes[0].to};
}

/* Whether every visit reads the same element. */
static inline bool walk_is_uniform(const Walk *walk) {
  return walk->rank == 1 && walk->axes[0].from == 0;
}

/* Uses threads for a large copy. */
void walk_copy(const Walk *walk, void *to, const void *from);

/* The `count` elements from the `start`th on, in a row: where they lie if they are adjacent, or else in `room`. */
const void *walk_read(const Walk *walk, const void *from, int64_t start, int64_t count, void *room);

/* Avoids a call for the common sizes. */
static inline void copy_element(void *to, const void *from, int64_t size) {
  switch (size) {
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    default: memcpy(to, from, (size_t)size); break;
  }
}

/* Writes `count` copies of `element`. */
void fill_row(void *to, const void *element, int64_t count, int64_t element_size);
