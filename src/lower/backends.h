/* The lowering for what is not the newest NPU library: the Adreno GPU, QnnCpu, and older releases of QAIRT. */
#pragma once

#include "lower/lower.h"
#include "target/options.h"

/* As lower(), and then fits the graph to what `backend` can do. */
MUST_USE Status lower_for(Backend backend, Arena *arena, Arena *weights, const Region *region, Spelling spelling,
                          Lowered *lowered);

/* With this decision, a static tensor that calls itself float16 holds float32 data, for lower_for() to relabel. */
Decision float32_weights(void);
