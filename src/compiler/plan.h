/* The compiler's driver: from a program and its frozen weights to NPU graphs and the host program around them. */
#pragma once

#include "compiler/candidate.h"
#include "compiler/history.h"
#include "passes/place.h"

typedef struct {
  Placed placed;
  const Region *host_region; /* what the host runs, with a launch for each graph */
  Candidate *graphs;         /* one for each of placed.graphs */
  uint64_t *layer_keys;      /* for each of placed.layers, its key in the history */
  int ban_count;             /* of the history, when the plan was made */
} Plan;

typedef struct {
  const Module *module;
  const Options *options;
  History *history;
  const atomic_bool *cancelled;
} PlanRequest;

/* Whether any plan for the program could have a graph. It costs little beside planning. */
bool may_use_npu(const Module *module, const Options *options);

Toolchain toolchain_for(const PlanRequest *request);

/* The passes before placement. `frozen` is as below. */
const Region *plan_prepare(Arena *arena, const Region *region, Blob *const *frozen);

/* `frozen` has a blob or NULL for each argument, and outlives the plan. An op that QNN refuses is banned and left to
 * the host; with placement=strict, any op on the host is an error. */
MUST_USE Status plan_make(Arena *arena, const PlanRequest *request, Blob *const *frozen, Plan *plan);

/* Whether the report lists a layer: all but views on the host and cheap constants. */
bool layer_is_reported(Layer layer);
