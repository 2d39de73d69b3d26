/* Checks a region against the rules of each op, so that nothing after the reader needs to. */
#pragma once

#include "ir/graph.h"

/* The failure names the op, the rule and the source line. */
MUST_USE Status region_verify(const Region *region);

/* Checks that the rank is at most MAX_RANK, and that no product of sizes overflows, even as bytes. */
MUST_USE Status type_verify(Type type);
