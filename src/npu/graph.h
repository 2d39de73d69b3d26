/* Runs a compiled graph, with the conversions and the guards that every launch gets. The plugin and libjaxqnn both
 * launch through it, so it knows nothing of the compiler. */
#pragma once

#include "host/host.h"
#include "ir/build.h"
#include "npu/check.h"
#include "qnn/session.h"

typedef struct CompiledPrelude CompiledPrelude;

/* All that it points to outlives it. */
typedef struct {
  /* From the arguments to the graph's inputs, then to one boolean for each of `prelude_checks`. A float input is
   * float32 or float16, and any other has the type of its port. */
  const Region *prelude;
  const CompiledPrelude *compiled_prelude;
  Checks prelude_checks, checks;
  Types results;
  const QnnTensor *ports; /* the inputs, the results, then one float for each of `checks` */
  QnnSession *session;
  int position;         /* among the graphs of the session */
  bool takes_any_input; /* even NaN, inf, or a value beyond float16 */
  bool is_unguarded;    /* every run counts as clean */
} NpuGraph;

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
  int failed_port;           /* the input, with RUN_BAD_INPUT; the result, with RUN_SATURATED */
} Run;

/* Whether the run failed a check of that kind. */
static inline bool run_failed(const Run *run, CheckKind kind) {
  return run->outcome == RUN_CHECK_FAILED && run->failed_check->kind == kind;
}

static inline int npu_graph_input_count(const NpuGraph *graph) {
  return graph->prelude->results.count - graph->prelude_checks.count;
}

/* Sets `compiled_prelude`, which lives as long as `arena`. */
MUST_USE Status npu_graph_compile_prelude(Arena *arena, NpuGraph *graph);

/* `result_factors` multiply the results, and may be NULL. All that `run` points to belongs to `arena`. Several threads
 * may run one graph at once. */
MUST_USE Status npu_graph_run(Arena *arena, const NpuGraph *graph, Blob *const *arguments, const double *result_factors,
                              Run *run);
