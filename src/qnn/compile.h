/* Qualcomm's compiler and cost model, run in worker processes so that their crashes and printing stay there. */
#pragma once

#include "qnn/graph.h"
#include "target/options.h"

typedef struct {
  Backend backend;
  const Chip *chip;
  int vtcm_mb;
  Power power;           /* for launches; it does not change what is compiled */
  bool has_shared_ports; /* set by qnn_compile(): large inputs and outputs will be in shared memory */
} QnnTarget;

/* The on-chip memory that a graph gets; 0 for all of a size that we do not know. */
static inline int qnn_target_vtcm_mb(QnnTarget target) {
  return target.vtcm_mb ? target.vtcm_mb : target.chip->vtcm_mb;
}

/* `target` with the less memory that a graph prefers, unless the user has chosen. A preference of 0 is none. */
static inline QnnTarget qnn_target_preferring(QnnTarget target, int vtcm_mb) {
  if (!target.vtcm_mb && (!target.chip->vtcm_mb || vtcm_mb < target.chip->vtcm_mb)) target.vtcm_mb = vtcm_mb;
  return target;
}

/* Estimates of Qualcomm's compiler for one execution. On a chip with no cost model, only the bytes are known. */
typedef struct {
  int64_t cycles, cycles_low, cycles_high;
  int64_t read_bytes, write_bytes, spill_bytes, fill_bytes;
  int64_t uncosted_kernels;
} QnnCost;

/* A graph's place in an exported file, which may hold several. */
typedef struct {
  int position, count;
  bool shares_weights;     /* the simulator cannot load such a binary */
  const char *name;        /* shorter than QNN_NAME_SIZE */
  const char **port_names; /* of the inputs, then of the outputs */
  const char *dlc_path;    /* where BACKEND_IR writes; otherwise "" */
  void **context;          /* set by whoever compiles: QNN's context, kept from one part to the next */
} QnnPart;

typedef struct {
  const QnnGraph *graph;
  bool wants_binary; /* false to get only the cost */
  QnnPart *part;     /* only for qnn_compile_together() */

  Status status;    /* why this graph failed, with QNN's log lines; the caller destroys it */
  int refused_node; /* the position of the node that QNN refused, or -1 if it named none */
  QnnCost cost;
  Blob *binary; /* what qnn_session_load() takes; the caller releases it */
} QnnJob;

/* Compiles the jobs, several at a time. A graph that QNN refuses, or that kills its worker, fails only its own job. The
 * call itself fails, leaving nothing to release, when there is no usable library or `cancelled` (may be NULL) turns
 * true. Safe from any thread. */
MUST_USE Status qnn_compile(QnnTarget target, QnnJob *jobs, int count, const atomic_bool *cancelled);

/* Compiles the jobs in turn into one context. Each binary has its graph's ports, and only the last has the context.
 * It stops at the first job that fails. The call fails as qnn_compile() does, and also if the context is for a file and
 * this machine cannot compile for the target's chip. */
MUST_USE Status qnn_compile_together(QnnTarget target, QnnJob *jobs, int count, const atomic_bool *cancelled);
