/* A compiled graph, ready to run on the arguments of its region, with the checks that every call gets. */
#pragma once

#include "compiler/candidate.h"

typedef struct NpuGraph NpuGraph;

/* The graph lives as long as `arena`, and the candidate must too. */
MUST_USE Status npu_graph_create(Arena *arena, const Candidate *candidate, NpuGraph **graph);

typedef enum {
  RUN_CLEAN,
  RUN_BAD_INPUT, /* an input held NaN, inf or too large a value, so nothing was launched */
  RUN_CHECK_FAILED,
  RUN_SATURATED,
} RunOutcome;

typedef struct {
  RunOutcome outcome;
  const Check *failed_check; /* with RUN_CHECK_FAILED */
  LIST(float) magnitudes;    /* the largest in each input of the graph */
  Blob **results;            /* with RUN_CLEAN */
} Run;

/* Whether the run failed a check of that kind. */
static inline bool run_failed(const Run *run, CheckKind kind) {
  return run->outcome == RUN_CHECK_FAILED && run->failed_check->kind == kind;
}

/* `result_factors` multiply the results, and may be NULL. All that `run` points to belongs to `arena`. */
MUST_USE Status npu_graph_run(Arena *arena, const NpuGraph *graph, Blob *const *arguments, const double *result_factors,
                              Run *run);
