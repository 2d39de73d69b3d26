/* Counts the wrong elements of a result, in a way that its large elements cannot blind.
 *
 * Logits beside a mask of -10,000, scores beside boxes in pixels, and a quiet row beside a loud one all vanish in a
 * share of the array's largest magnitude. So each element is also held to the size of those that it belongs with. */
#pragma once

#include "ir/graph.h"

/* The error at which an element is wrong, as a share of the size that it is held to. */
#define WRONG_ERROR 0.05

/* The NPU's activations come from tables, which are within this of the true curve. */
#define CURVE_ERROR 0.02

typedef struct {
  /* NaN or infinite on one side and not the same on the other. */
  int64_t misplaced;
  /* Far off, beside the largest of its cluster. Magnitudes form a new cluster below each wide gap in them, so logits do
   * not share one with their mask. An integer is far off unless it is equal. */
  int64_t far;
  /* Off beside the root mean square of a slice, such as a row or a channel, in which many others are too. */
  int64_t in_slices;
  /* Off beside its own magnitude. Any arithmetic has many of these near 0, so count_misses leaves them out. */
  int64_t relative;
} Misses;

/* `tail_error` is an absolute error that is no miss, provided that it is tiny beside the largest element. */
Misses count_misses(Arena *arena, Type type, const Blob *got, const Blob *want, double tail_error);

/* An error up to `floor` times the largest magnitude is no miss. */
int64_t count_relative_misses(Arena *arena, Type type, const Blob *got, const Blob *want, double floor);

/* The same among the elements that are no larger than a bias which the NPU misreads, but not 0. */
int64_t count_tiny_misses(Arena *arena, Type type, const Blob *got, const Blob *want);

/* The channels, along the last axis of an array of floats, that lie wholly below float16's range and are missed. */
int64_t count_lost_channels(Arena *arena, Type type, const Blob *got, const Blob *want);

static inline bool has_misses(Misses misses) {
  return misses.misplaced || misses.far || misses.in_slices;
}

/* The elements of an array of bool, or of floats of 16 bits or more. A complex number gives two. */
const float *elements_as_floats(Arena *arena, Type type, const Blob *blob);

/* One figure for people, of the worst result: the largest difference between finite elements over the largest finite
 * magnitude, or the share of integers or booleans that differ. Infinite if a NaN or an infinity is misplaced. */
double error_of_results(Arena *arena, Values results, Blob *const *got, Blob *const *want);
