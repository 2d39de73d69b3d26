/* Short lists of integers: shapes, axes, strides. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

enum { MAX_RANK = 64 };

/* A view of integers that live elsewhere. */
typedef struct {
  int count;
  const int64_t *at;
} Ints;

/* Up to one integer an axis, built on the stack. VIEW gives its Ints. */
typedef struct {
  int count;
  int64_t at[MAX_RANK];
} Dims;

#define VIEW(list) ((Ints){(list).count, (list).at})
#define INTS(...) ((Ints){COUNT_OF(((const int64_t[]){__VA_ARGS__})), (const int64_t[]){__VA_ARGS__}})
#define NO_INTS ((Ints){0})

Ints ints_copy(Arena *arena, Ints ints);
Ints ints_range(Ints ints, int start, int stop);
bool ints_equal(Ints a, Ints b);
bool ints_all_are(Ints ints, int64_t value);
bool ints_are_iota(Ints ints); /* 0, 1, 2, ... */
bool ints_contain(Ints ints, int64_t value);
int ints_find(Ints ints, int64_t value); /* -1 if absent */
int64_t ints_gcd(int64_t a, int64_t b);
int64_t ints_product(Ints ints);

/* The caller keeps every Dims within MAX_RANK; the verifier holds every type to it. */
void dims_push(Dims *dims, int64_t value);
void dims_append(Dims *dims, Ints more);
Dims dims_from(Ints ints);
Dims dims_filled(int count, int64_t value);
Dims dims_iota(int count);
Dims dims_pick(Ints ints, Ints positions); /* ints[positions[0]], ints[positions[1]], ... */
Dims dims_inverse(Ints permutation);
Dims dims_other_axes(int rank, Ints axes); /* those below `rank` that are not in `axes`, in order */
Dims dims_strides(Ints shape);             /* row-major, in elements */
