/* Checks a region against the rules of each op, so that nothing after the reader needs to. */
#pragma once

#include "ir/graph.h"

/* The failure names the op, the rule and the source line. Call it inside an arena guard. */
MUST_USE Status region_verify(const Region *region);
