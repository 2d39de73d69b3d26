/* The inputs and outputs of a standalone graph. */
#pragma once

#include "compiler/candidate.h"

/* "cache[0]['k']" gives "cache_0_k". */
const char *port_name(Arena *arena, const char *name);

/* `wanted`, with a suffix if it is among the `count` names that are `taken`. */
const char *unique_name(Arena *arena, const char *wanted, const char *const *taken, int count);

/* As PortRules.updated_params. To those that are `declared`, it adds each result that is a parameter with some of its
 * elements replaced, such as a KV cache. */
Ints find_updated_params(Arena *arena, const Region *region, Ints declared);

/* One for each input of the lowered candidate, then for each output. No two are equal. */
const char **name_ports(Arena *arena, const Candidate *candidate);

/* Fails if the lowered candidate has no input, has a port that the NPU cannot hold, or gets `arguments` out of range.
 */
MUST_USE Status check_ports(Arena *arena, const Candidate *graph, Blob *const *arguments);
