/* Judges the NPU's results against the host's. */
#pragma once

#include "runtime/npu_graph.h"

/* The error at which a result is wrong, as a share of its largest magnitude. */
#define WRONG_ERROR 0.05

/* Of the worst result. Infinite unless the run was clean and the host's results are finite. */
typedef struct {
  double largest; /* the largest difference over the largest magnitude */
  double typical; /* the same by root mean square */
} Error;

Error measure_error(Arena *arena, Values values, const Run *run, Blob *const *expected);

bool all_finite(Arena *arena, Values values, Blob *const *blobs);

/* Whether the region has an op, such as a comparison, whose result may jump when its operand is rounded. */
bool has_jumps(const Region *region);

typedef struct {
  Toolchain toolchain;
  const Region *region;
  const Candidate *like; /* gives the schedule, and says whether the graph is standalone */
  Blob *const *arguments;
  const Region *rest; /* what follows the region, as region_cut() gives it; may be NULL */
} Comparison;

/* Compiles the region and compares it with the host. The host follows the NPU through each jump that rounding could
 * have flipped, so that is no failure. A region that QNN refuses does not agree, nor does one whose rounding the rest
 * magnifies into a wrong result. */
MUST_USE Status agrees_with_host(Arena *arena, Comparison comparison, bool *agrees);
