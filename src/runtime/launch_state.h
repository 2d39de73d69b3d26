/* What the files that run, verify and repair a launch share. */
#pragma once

#include <pthread.h>

#include "compiler/verified.h"
#include "host/host.h"
#include "passes/rescale.h"
#include "runtime/launch.h"
#include "runtime/reference.h"
#include "runtime/verify.h"

/* One way to run the launch's region on the NPU. */
typedef struct {
  Arena arena; /* holds the rest */
  const Candidate *candidate;
  NpuGraph *graph;
  Rescaled rescaled; /* with no region, unless the graph is rescaled */
  float *quietest;   /* NULL, or by parameter, the lowest quiet_level() that was verified */
} Variant;

struct Launch {
  pthread_mutex_t mutex;
  Arena arena;
  PlanRequest request;
  const Plan *plan;
  const Candidate *planned;
  const Region *with_peak;    /* the planned region, as with_peak_of_values() gives it */
  const HostProgram *on_host; /* that one, compiled at its first use */
  Variant variant;            /* loaded at the first run */
  Vouched *verified;          /* for each input of the variant's graph; NULL before a call is verified */
  Digest subject;             /* of that verdict */
  bool has_tried_exact_curves, has_tried_centred_scores, has_tried_tiny_biases;
  atomic_bool is_retired; /* it stays on the host until there is a new plan */
};

/* One call. All that it makes belongs to its arena. */
typedef struct {
  Arena arena;
  Launch *launch;
  Blob *const *inputs;
  Blob **outputs;
  Run run;
  Blob **expected; /* the host's results, once needed */
  float peak;      /* the largest magnitude of any value on the way to those */
  Caller *caller;

  /* For launch_settle(), in place of `outputs` and `caller` */
  Settled *settled;
  Reference reference;
} Call;

/* ---- variant.c */

/* The call's inputs times their factors, then the graph's own factors, if any. */
MUST_USE Status rescaled_arguments(Call *call, const Rescaled *rescaled, Blob *const **arguments);

MUST_USE Status variant_run(Call *call, const Variant *variant, Run *run);

/* A variant that the call's arena clears, unless variant_adopt() takes it. */
Variant *variant_create(Call *call);

/* Compiles and loads `region`. If QNN refuses it, the variant is left without a graph. */
MUST_USE Status variant_compile(Call *call, Variant *variant, const Region *region, Schedule schedule);
void variant_adopt(Launch *launch, Variant *variant);

/* ---- repair.c */

/* Compares `call->run` with `call->expected`, and repairs the launch if they differ. With `is_sound`, `call->run`
 * holds good results, perhaps those of a rescaled graph. */
MUST_USE Status verify_and_repair(Call *call, bool *is_sound);

/* Retires the launch, keeps the op on the host from now on, and warns. For a standalone graph, it fails instead. */
MUST_USE Status move_to_host(Arena *arena, Launch *launch, int origin, const char *reason);

/* Warns once about an op, whichever plan it is in. */
MUST_USE Status warn_about(Arena *arena, const Launch *launch, int origin, const char *what);

/* The failure of a standalone graph, which has no host to turn to. */
MUST_USE Status refuse_file(const Launch *launch, int origin, const char *reason);

/* The op that stands for the whole launch: its first matmul or convolution. -1 if its region has no node. */
int main_op(const Launch *launch);
