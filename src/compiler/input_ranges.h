/* The ranges that the integer inputs of a standalone graph are taken to stay in. Its tables have a row for each number.
 */
#pragma once

#include "compiler/candidate.h"

/* A range that the user gives for an integer input, in place of the one that would be assumed. */
typedef struct {
  const char *input; /* JAX's name for it, or its port's */
  int64_t low, high;
  bool is_used; /* set once an input has that name */
} GivenRange;

typedef LIST(GivenRange) GivenRanges;

/* Fails if one names no input. */
MUST_USE Status check_ranges_are_used(GivenRanges ranges);

/* One for each parameter. Unless it is given, it is the range of the table or cache that the parameter indexes, and
 * always holds the example in `arguments`. Where nothing needs a range, it is the type's. */
const Bounds *choose_ranges(Arena *arena, const Region *region, const Standalone *graph, Blob *const *arguments,
                            GivenRanges given);
