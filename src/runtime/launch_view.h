/* What a launch would run on its next call, after any repairs, for a bundle to store. */
#pragma once

#include "compiler/verified.h"
#include "runtime/launch.h"

typedef struct {
  const Candidate *graph;
  const Region *prelude;        /* takes the launch's own operands, and applies any factors to them */
  const double *result_factors; /* may be NULL */
  const Vouched *verified;      /* for each input of the graph; NULL if no call was verified */
  int main_op;                  /* a position in the plan's placed ops, or -1 */
} LaunchView;

/* No call of the launch may run meanwhile. The view lasts until the next, or until `arena` is cleared. */
LaunchView launch_view(Arena *arena, const Launch *launch);
