/* Qualcomm's compiler and cost model, run in worker processes so that their crashes and printing stay there. */
#pragma once

#include "qnn/graph.h"
#include "target/options.h"

typedef struct {
  Backend backend;
  const Chip *chip;
  int vtcm_mb;
} QnnTarget;

/* Estimates of Qualcomm's cost model for one execution. `cycles` is 0 on a chip that has none. */
typedef struct {
  int64_t cycles, cycles_low, cycles_high;
  int64_t read_bytes, write_bytes, spill_bytes, fill_bytes;
  int64_t uncosted_kernels;
} QnnCost;

typedef struct {
  const QnnGraph *graph;
  bool wants_binary; /* false to get only the cost */

  Status status;    /* why this graph failed, with QNN's log lines; the caller destroys it */
  int refused_node; /* the position of the node that QNN refused, or -1 if it named none */
  QnnCost cost;
  Blob *binary; /* what qnn_session_load() takes; the caller releases it */
} QnnJob;

/* Compiles the jobs, several at a time. A graph that QNN refuses, or that kills its worker, fails only its own job. The
 * call itself fails, leaving nothing to release, when there is no usable library or `cancelled` (may be NULL) turns
 * true. Safe from any thread. */
MUST_USE Status qnn_compile(QnnTarget target, QnnJob *jobs, int count, const atomic_bool *cancelled);
