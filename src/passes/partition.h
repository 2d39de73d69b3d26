/* Cuts a graph with too many weights into several, each of which gets a QNN context of its own. Qualcomm's compiler
 * needs several times a graph's weights in memory, and the NPU maps a context whole or not at all. */
#pragma once

#include "passes/place_policy.h"

/* The id of the node that should start a new graph, in the first graph whose weights exceed `most_bytes`; or -1. A
 * product is never cut, so one whose own weights exceed that gets a graph to itself. */
int find_cut(Arena *arena, const Region *region, const Assignment *assignments, double most_bytes);
