/* The scalar region of a reduce, scatter or sort, applied to many elements at a time. */
#pragma once

#include "host/elementwise/formula.h"
#include "host/routine.h"

typedef struct {
  const Region *region;
  Op op;             /* the one binary op that it consists of, or else OP_COUNT */
  LaneKernel kernel; /* of that op, if its type is native */
  Formula formula;   /* its inputs are the parameters, then the constants */
  LIST(const void *) constants;
  const Routine *routine; /* set if it is more than a formula can hold; this runs once for each element */
} Body;

MUST_USE Status body_compile(Arena *arena, const Region *region, Body *body);

/* One thread's use of a body. It must not be moved while open. */
typedef struct {
  const Body *body;
  Status status;   /* the first failure */
  void **pointers; /* room for the caller to list the arguments, and then the results */
  Scratch scratch;
} BodyRun;

/* No call on it takes more than `lanes` elements, unless it says so. */
MUST_USE Status body_open(BodyRun *run, const Body *body, int64_t lanes);
MUST_USE Status body_close(BodyRun *run);

/* The results may overwrite the arguments. */
void body_apply(BodyRun *run, int64_t n, void *const *arguments, void *const *results);

/* For a body with two parameters: out = body(x, y), on any number of elements. */
void body_combine(BodyRun *run, int64_t n, void *out, const void *x, const void *y);
