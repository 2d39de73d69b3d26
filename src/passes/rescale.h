/* Keeps a graph's values within float16's range by storing them multiplied by powers of two, which loses no bits. */
#pragma once

#include "ir/graph.h"

/* A region with the parameters of `region`, whose i-th result is the largest magnitude of its value with id i, as a
 * float32; 0 for a value that is no float. */
const Region *measure_magnitudes(Arena *arena, const Region *region);

typedef struct {
  /* Takes the original's parameters, then the factors, so that other factors need no other graph. */
  const Region *region;
  LIST(double) factors;   /* each parameter has the type of its scalar, float32 or float64 */
  double *result_factors; /* undo the scaling of each result */
  LIST(uint64_t) sites;   /* where the factors apply; with `baked`, they identify the region */
  uint64_t baked;
  const Node *first_rescaled; /* NULL if every value was in range */
} Rescaled;

/* `magnitudes` are the results of measure_magnitudes(). The sites of `previous`, which may be NULL, are kept. Returns
 * false if a value that must be scaled meets an op that does not commute with that. */
bool rescale(Arena *arena, const Region *region, const float *magnitudes, const Rescaled *previous, Rescaled *rescaled);
