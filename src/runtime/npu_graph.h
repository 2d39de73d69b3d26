/* A compiled graph, ready to run on the arguments of its region, with the checks that every call gets. */
#pragma once

#include "compiler/candidate.h"

typedef struct NpuGraph NpuGraph;

/* The graph lives as long as `arena`, and the candidate must too. */
MUST_USE Status npu_graph_create(Arena *arena, const Candidate *candidate, NpuGraph **graph);

typedef enum {
  RUN_CLEAN,
  RUN_BAD_INPUT, /* an input held NaN, inf or too large a value, so nothing was launched */
  RUN_OUT_OF_DOMAIN,
  RUN_SATURATED,
} RunOutcome;

typedef struct {
  RunOutcome outcome;
  const DomainCheck *failed_check; /* with RUN_OUT_OF_DOMAIN */
  LIST(float) magnitudes;          /* the largest in each input of the graph */
  Blob **results;                  /* with RUN_CLEAN */
} Run;

/* `result_factors` multiply the results, and may be NULL. All that `run` points to belongs to `arena`. */
MUST_USE Status npu_graph_run(Arena *arena, const NpuGraph *graph, Blob *const *arguments, const double *result_factors,
                              Run *run);
