/* Parts of an NPU graph's region, for tuning on a sample and for finding the op at fault. */
#pragma once

#include "ir/graph.h"

/* The nodes from position `start` up to `stop`. The results are the values that later nodes need. The parameters are
 * the region's own, then the results of the cut that ends at `start`. */
const Region *region_cut(Arena *arena, const Region *region, int start, int stop);

/* Sets `fails` for the `part` before a cut, which has the parameters of the whole. `rest` takes those and then the
 * part's results, and has the results of the whole. */
typedef Status (*PartTest)(void *context, const Region *part, const Region *rest, bool *fails);

/* Given that the whole region fails the test, finds by bisection the node with which its beginnings start to. */
MUST_USE Status find_first_failure(Arena *arena, const Region *region, PartTest test, void *context,
                                   const Node **culprit);
