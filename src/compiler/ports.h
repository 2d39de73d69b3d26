/* The inputs and outputs of a standalone graph. */
#pragma once

#include "compiler/candidate.h"

/* "cache[0]['k']" gives "cache_0_k". */
const char *port_name(Arena *arena, const char *name);

/* One for each input of the lowered candidate, then for each output. No two are equal. */
const char **name_ports(Arena *arena, const Candidate *candidate);

/* Fails if the lowered candidate has no input, has a port that the NPU cannot hold, or gets `arguments` out of range.
 */
MUST_USE Status check_ports(Arena *arena, const Candidate *graph, Blob *const *arguments);
