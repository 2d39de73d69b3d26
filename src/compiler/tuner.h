/* Searches for the schedule of a region that Qualcomm's cost model prices lowest. */
#pragma once

#include "compiler/candidate.h"

/* The search is bounded by an estimate of its work, not by the clock, so it always ends on the same schedule.
 * The more graphs a plan has, the less each gets. It sets only the decisions of `best`. */
MUST_USE Status tune(Arena *arena, Toolchain toolchain, Tune effort, int graph_count, const Region *region,
                     Schedule *best);
