/* Verifies what the user gets: the results of a whole call, against the program as JAX sent it.
 *
 * Each launch has compared its graph with the host already. That cannot see a pass that rewrote the program wrongly,
 * nor a logarithm on the host that turns a harmless rounding into -inf. */
#pragma once

#include "runtime/launch.h"
#include "runtime/replay.h"

/* A call that has run to its end. */
typedef struct {
  PlanRequest request;
  const Plan *plan;
  Launch **launches;
  Caller caller;
  Blob *const *frozen;
  Blob *const *arguments; /* as they were before the call */
  Replay *replay;
  Blob **results;
} FinishedCall;

/* If the results are wrong, replaces them with the right ones, mends the plan for later calls, and warns. */
MUST_USE Status verify_call(FinishedCall *call);
