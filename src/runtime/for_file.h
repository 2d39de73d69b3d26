/* Takes a program through all that its first call would, but as one standalone graph: it freezes the weights, plans,
 * verifies and repairs. An export then has only to write the outcome. */
#pragma once

#include "runtime/launch.h"

typedef struct {
  PlanRequest request;
  Blob *const *frozen; /* for each parameter */
  Plan plan;
  Settled settled;
} FileGraph;

/* All of `made` lives in `arena`, and so must `request.file`. Fails with a list of the ops that the NPU cannot run, or
 * with the op that it gets wrong. */
MUST_USE Status compile_for_file(Arena *arena, PlanRequest request, FileGraph *made);
