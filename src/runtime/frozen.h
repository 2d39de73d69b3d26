/* Tracks which arguments are frozen into a function's graphs. A weight that changes is thawed. One that then stays the
 * same is frozen again, after a wait that grows each time. One thread at a time. */
#pragma once

#include "compiler/plan.h"

/* Zero-initialise to make an empty one. */
typedef struct {
  Arena arena;
  int count;
  struct ArgumentState *slots; /* NULL before the first call */
  Blob **blobs;                /* for each argument, its frozen bytes or NULL */
  int generation;              /* grows whenever `blobs` changes */
} Frozen;

void frozen_clear(Frozen *frozen);

/* Brings the frozen arguments in line with those of a call. Call it inside an arena guard. */
MUST_USE Status frozen_update(Frozen *frozen, const PlanRequest *request, Blob *const *arguments);
