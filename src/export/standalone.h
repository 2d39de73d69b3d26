/* A whole program as one QNN graph, with nothing left for a host to do. */
#pragma once

#include "compiler/plan.h"
#include "passes/bounds.h"

/* A range that the user gives for an integer input, in place of the one that would be assumed. */
typedef struct {
  const char *input; /* JAX's name for it, or its port's */
  int64_t low, high;
  bool is_used; /* set once an input has that name */
} GivenRange;

typedef struct {
  PlanRequest plan;
  Blob *const *arguments;
  GivenRange *ranges;
  int range_count;
} StandaloneRequest;

/* The graph's inputs are `inputs`, and its outputs are the program's results, then one for each check. */
typedef struct {
  QnnGraph graph;         /* the origin of a node is the id of a node of `prepared`, or -1 for side work */
  const Region *prepared; /* has the program's parameters and results */
  Blob *const *frozen;    /* for each parameter */
  const Bounds *ranges;   /* the same */
  LIST(int) inputs;       /* the parameters that the graph reads */
  Candidate model;        /* the part that is no side work. It has no session, and no region if there is no such part */
  LIST(DomainCheck) mask_checks; /* that no row is wholly hidden. Those that can fail join the model's checks, */
  int first_mask_check;          /* from here on */
} Standalone;

/* Fails with a list of the ops that the NPU cannot run. */
MUST_USE Status standalone_make(Arena *arena, const StandaloneRequest *request, Standalone *made);

/* "cache[0]['k']" gives "cache_0_k". */
const char *port_name(Arena *arena, const char *name);

/* What it means that one of the checks fails. */
const char *check_failure(const Standalone *standalone, int check);
