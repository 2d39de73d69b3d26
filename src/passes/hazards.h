/* Finds the ops at which float16 would lose what a TPU keeps, whatever the data. Placement leaves them in float32. */
#pragma once

#include "ir/graph.h"

/* The host takes an op after the last product for its accuracy alone, if that costs it less than a launch. */
enum { MOST_ELEMENTS_OF_AN_ENDING = 1 << 17 };

typedef struct {
  const char *reason; /* why it needs float32; NULL if it does not */
  bool is_grave;      /* the loss is certain and large, so a file, which has no float32, gets a warning */
  bool is_repeated;   /* the NPU may compute it for its own use, but the host computes it again for the results */
} Hazard;

/* One for each node of `region`, whose ops have been raised. */
const Hazard *find_hazards(Arena *arena, const Region *region);

/* x * rate, where the rate is one number, and small or not known: the step of an optimizer or a solver. */
bool is_scaled_step(const Node *node);
