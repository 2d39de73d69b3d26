/* Keeps a graph's values within float16's range by storing them multiplied by powers of two, which loses no bits. */
#pragma once

#include "ir/graph.h"

/* A region with the parameters of `region`, whose i-th result is the largest magnitude of its value with id i, as a
 * float32; 0 for a value that is no float, and for an unused parameter. */
const Region *measure_magnitudes(Arena *arena, const Region *region);

/* `region` with one more result: the largest magnitude in any of its sums and products, as a float32. For an attention,
 * that counts an estimate of its scores. */
const Region *with_peak_of_values(Arena *arena, const Region *region);

typedef enum {
  FACTORS_AS_PARAMS, /* so that other factors need no other graph */
  /* For an export, they are constants, */
  FACTORS_WITHIN,  /* and either the arguments and results keep their true scale, */
  FACTORS_AT_PORTS /* or the caller must apply some. */
} FactorForm;

typedef struct {
  const Region *region; /* takes the original's parameters, then any `factors` as float32 scalars */
  LIST(double) factors;
  double *param_factors;  /* whoever runs it multiplies each argument by one of these, before float16 rounds it, */
  double *result_factors; /* and each result by one of these */
  /* Where the factors apply, and the exponents that are built into norms. The two identify the region. */
  LIST(int64_t) sites, norm_exponents;
  bool changes_anything;
  const Node *first_rescaled; /* the first node that meets a rescaled value; may be NULL */
} Rescaled;

/* `magnitudes` are the results of measure_magnitudes(). The sites of `previous`, which may be NULL, are kept. Returns
 * false if a value that must be scaled meets an op that does not commute with that. */
bool rescale(Arena *arena, const Region *region, const float *magnitudes, const Rescaled *previous, FactorForm form,
             Rescaled *rescaled);
