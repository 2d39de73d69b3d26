/* Parts of an NPU graph's region, for tuning on a sample and for finding the op at fault. */
#pragma once

#include "ir/graph.h"

/* The nodes from position `start` up to `stop`. The results are the values that later nodes need. The parameters are
 * the region's own, then the values made before `start`. */
const Region *region_cut(Arena *arena, const Region *region, int start, int stop);

/* Sets `fails` for a region that has the parameters of the whole. */
typedef Status (*Trial)(void *context, const Region *part, bool *fails);

/* Given that the whole region fails the trial, finds by bisection the node with which its beginnings start to. */
MUST_USE Status find_first_failure(Arena *arena, const Region *region, Trial trial, void *context,
                                   const Node **culprit);
