/* Judges one graph's results against the host's. */
#pragma once

#include "npu/misses.h"
#include "runtime/npu_graph.h"

/* Of the worst result. Infinite unless the run was clean and the host's results are finite. */
typedef struct {
  double largest; /* the largest difference over the largest magnitude */
  double typical; /* the same by root mean square */
} Error;

Error measure_error(Arena *arena, Values values, const Run *run, Blob *const *expected);

bool all_finite(Arena *arena, Values values, Blob *const *blobs);

/* Whether the region has an op, such as a comparison, whose result may jump when its operand is rounded. */
bool has_jumps(const Region *region);

/* The `arguments` of `region`, then `more`, as many as `taker` has parameters. */
Blob **extended_arguments(Arena *arena, const Region *taker, const Region *region, Blob *const *arguments, Blob **more);

typedef struct {
  Toolchain toolchain;
  const Region *region;
  const Candidate *like; /* gives the schedule, and says whether the graph is standalone */
  Blob *const *arguments;
  const Region *rest; /* what follows the region, as a PartTest gets it; may be NULL */
} Comparison;

/* Compiles the region and compares it with the host. The host follows the NPU through each jump that rounding could
 * have flipped, so that is no failure. A region that QNN refuses does not agree, nor does one whose rounding the rest
 * magnifies into a wrong result. */
MUST_USE Status agrees_with_host(Arena *arena, Comparison comparison, bool *agrees);

/* A magnitude that about a quarter of the array's floats are below, zeros aside, from a sample. Infinite if it has
 * none. */
float quiet_level(Type type, const Blob *blob);

/* Whether that is below `level`. It is quick enough for each call. */
bool is_quieter_than(Type type, const Blob *blob, float level);
