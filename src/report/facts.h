/* What the files of this folder find out about one plan. A layer is the report's name for one of the plan's placed ops.
 * A double that is not known is NaN. */
#pragma once

#include "runtime/program.h"

typedef struct {
  LIST(const char *) qnn_ops;
  const char *used_type, *weight_type;
  bool has_kernel, is_depthwise;               /* a reshape or a cast counts as no kernel */
  bool has_widened_weights;                    /* the program holds integers, and the graph float16 */
  double weight_peak;                          /* the largest magnitude, of float16 weights */
  int64_t weight_bytes, compiled_weight_bytes; /* as given to Qualcomm's compiler, and as its graph reads them */
  double cycles;                               /* estimated, of the layer as a graph of its own */
  int64_t uncosted_kernels;
  bool is_fused; /* priced with the layer before it */

  double microseconds; /* on the host */
  double npu_cycles;   /* measured on a device */

  double error, own_error; /* from the graph's inputs on, and given the NPU's own operands */
  double peak;             /* of the host's result */
} LayerFacts;

typedef struct {
  QnnCost cost; /* the bytes are the target's own, and the cycles may be the proxy's */
  int64_t weight_bytes;
  double launches, launch_microseconds; /* in one call */
  double npu_cycles, npu_microseconds;  /* of one launch, measured on a device */
  double error;
} GraphFacts;

typedef struct {
  Arena *arena;
  Program *program;
  PlanRequest request;
  const Plan *plan;
  HostContext context;
  Blob *const *arguments;

  LayerFacts *layers; /* for each of the plan's placed ops */
  GraphFacts *graphs;
  double host_microseconds;
  double error; /* of the function's worst result, against the program as JAX sent it */
  bool prices_only_graphs;
} Report;

/* ---- costs.c */

/* The types, the weights and the estimates. */
MUST_USE Status report_add_costs(Report *report);

/* ---- times.c */

/* Runs the program a few times, and keeps the least that each step took. Meaningless if that made the plan stale. */
MUST_USE Status report_add_times(Report *report);

/* Has QNN measure each graph and its layers. Only a device gives figures that mean anything. */
MUST_USE Status report_add_npu_times(Report *report);

/* ---- errors.c */

/* Compares the results, each graph, and each of its layers with the host. */
MUST_USE Status report_add_errors(Report *report);

/* Runs the program on the host alone, and calls `visit` at the first launch of each graph. */
typedef Status (*LaunchVisitor)(Report *report, Arena *scratch, int graph, Blob *const *inputs);
MUST_USE Status visit_launches(Report *report, LaunchVisitor visit);
