/* Evaluates the constants that a host program reads, whatever their size, so that no run repeats that. */
#pragma once

#include "ir/graph.h"

/* Broadcasts stay, since the host reads through them. */
MUST_USE Status precompute_constants(Arena *arena, const Region *region, const Region **folded);
