/* One NPU graph of a plan at run time. It gives the right answer on every call: from the NPU where its checks and
 * verification hold, and otherwise from the host, while it repairs the graph for the calls to come. */
#pragma once

#include "compiler/plan.h"
#include "npu/vouched.h"

typedef struct Launch Launch;

/* Lives as long as `arena`; so do the plan and what the request points to. */
Launch *launch_create(Arena *arena, PlanRequest request, const Plan *plan, int index);

/* The graph that a launch runs, once it has been verified and perhaps repaired. */
typedef struct {
  const Candidate *graph;
  /* What to multiply each argument by on its way in, and each result on its way out. Each is NULL for all ones. */
  const double *param_factors, *result_factors;
  const Vouched *vouched; /* for each input of the graph; NULL if it was not verified */
  double error;           /* as error_of_results() gives it; NaN if it was not verified */
} Settled;

/* For a launch of a standalone graph: guards, verifies and repairs it as a call on `arguments` would, but fails where a
 * call would turn to the host. `settled` lives as long as the launch. */
MUST_USE Status launch_settle(Launch *launch, Blob *const *arguments, Settled *settled);

/* What one call of a program shares with its launches. */
typedef struct {
  const atomic_bool *cancelled;
  Digest subject; /* what a verdict is about. Once it changes, each launch is verified anew */
  int launch_count;
  bool has_verified; /* some launch was compared with the host */
} Caller;

/* As HostContext.launch. Calls from several threads take turns. */
MUST_USE Status launch_run(Launch *launch, Caller *caller, Blob *const *inputs, Blob **outputs);

/* Forgets the calls that were verified, here and in the cache. */
void launch_withdraw_verdict(Launch *launch);

/* What it means that a standalone graph fails a check, for a message. */
const char *check_failure(CheckKind kind);
