/* The first half of placement: which ops should run on the NPU. */
#pragma once

#include "passes/place.h"

typedef struct {
  const char *reason;   /* why it stays on the host; NULL if it goes to the NPU */
  int stage;            /* how many launches must come before it */
  bool can_be_copied;   /* a host op that a graph repeats for itself, rather than take its result as an input */
  bool host_repeats_it; /* an NPU op that the host computes again if it needs the result */
} Assignment;

/* One for each node of `region`. */
const Assignment *decide_places(Arena *arena, const Region *region, PlacementRules rules);
