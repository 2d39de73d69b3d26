/* The host executor: runs any region on the CPU, with XLA:CPU's results. */
#pragma once

#include "ir/graph.h"

typedef struct HostProgram HostProgram;

/* What a run needs from its caller. Every member may be NULL. */
typedef struct {
  /* Runs an OP_LAUNCH: reads `inputs`, and sets each of `outputs` to a new reference. Without it, the host runs the
   * node's region itself. */
  Status (*launch)(void *launcher, const Node *node, Blob *const *inputs, Blob **outputs);
  void *launcher;
  /* Runs a custom call that calls back into the user's program, under the same contract. */
  Status (*callback)(void *caller, const Node *node, Blob *const *inputs, Blob **outputs);
  void *caller;
  /* Once it is true, the run stops before its next step, with STATUS_CANCELLED. */
  const atomic_bool *cancelled;
  /* Hears of each step that has run, with its start by trace_clock(). A fused step goes by its last node. */
  void (*after_step)(void *observer, const Node *node, int64_t start);
  void *observer;
  bool polls_interrupts; /* see base/interrupt.h */
} HostContext;

/* Whether a run may need HostContext.callback. */
bool region_has_callbacks(const Region *region);

/* `region` is verified, and outlives the program. An op that cannot run is an error here, with its source line. */
MUST_USE Status host_compile(const Region *region, HostProgram **program);
void host_program_destroy(HostProgram *program);

/* Consumes one reference to each of `arguments`, even on failure, and may overwrite those that are writable. On success
 * sets each of `results` to a new reference, which may be an argument's blob, a constant's, or another result's.
 * `context` may be NULL. Several threads may run one program at once. */
MUST_USE Status host_run(const HostProgram *program, const HostContext *context, Blob **arguments, Blob **results);

/* Computes a constant value (see Value.is_constant), and sets `blob` to a new reference. */
MUST_USE Status host_evaluate(const Value *constant, Blob **blob);

/* The most bytes of intermediate values that are alive at once, by the plan. */
size_t host_program_temporary_bytes(const HostProgram *program);

/* Names the OpenBLAS library that GEMM and LAPACK come from. It is opened at its first use. Process-wide. */
MUST_USE Status host_set_blas_library(const char *path);
bool host_has_blas_library(void); /* whether one has been named */

/* Names the LAPACK inside SciPy, which XLA:CPU calls. The order of eig's and schur's eigenvalues, and the signs of
 * eigh's vectors, hang on the last bits of the arithmetic, so they use that very build where there is one.
 * Process-wide. */
MUST_USE Status host_set_scipy_lapack(const char *path);

/* From 0.12.2 on, jaxlib has a LAPACK of its own. This names its XLA FFI handler for one custom call, such as
 * lapack_sgeev_ffi, which then comes before SciPy's. Process-wide. */
MUST_USE Status host_set_jaxlib_kernel(const char *target, void *(*kernel)(void *frame));

/* XLA:CPU's float32 logarithm, on which jax.random.normal depends, changed in JAX 0.12. Programs compiled from now on
 * give the last bits of this version, rather than of the newest. Process-wide. */
void host_follow_jax_version(int major, int minor);
