/* The compiler's driver: from a program and its frozen weights to NPU graphs and the host program around them. */
#pragma once

#include "compiler/candidate.h"
#include "compiler/history.h"
#include "compiler/input_ranges.h"
#include "passes/place.h"

typedef struct {
  const Region *prepared; /* the program after its passes */
  Placed placed;
  const Region *host_region; /* what the host runs, with a launch for each graph; NULL in a plan for a file */
  Candidate *graphs;         /* one for each of placed.graphs */
  uint64_t *op_keys;         /* for each of placed.ops, its key in the history */
  int ban_count;             /* of the history, when the plan was made */
} Plan;

/* Asks for a plan that will go into a file, where there is no host. It has one graph, whatever the option placement
 * says. */
typedef struct {
  Standalone standalone;  /* without its ranges and parameters' names, which the planner fills in */
  Blob *const *arguments; /* an example */
  GivenRanges ranges;
} FileRequest;

typedef struct {
  const Module *module;
  const Options *options;
  History *history;
  const atomic_bool *cancelled;
  const FileRequest *file; /* NULL for a call */
} PlanRequest;

/* Whether any plan for the program could have a graph. It costs little beside planning. */
bool may_use_npu(const Module *module, const Options *options);

Toolchain toolchain_for(const PlanRequest *request);

/* `frozen` has a blob or NULL for each argument, and outlives the plan. An op that QNN refuses is banned and left to
 * the host; with placement=strict, or for a file, any op on the host is an error. */
MUST_USE Status plan_make(Arena *arena, const PlanRequest *request, Blob *const *frozen, Plan *plan);

/* Whether the report lists an op: all but views on the host and cheap constants. */
bool placed_op_is_reported(PlacedOp op);
