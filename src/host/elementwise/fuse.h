/* Fusion. An elementwise op waits until something else needs its result in memory. Then it runs in one formula with
 * every waiting op that feeds it, and only the values that are needed again are stored. */
#pragma once

#include "host/planner.h"

/* Whether formula_apply() takes the node. */
bool is_fusible(const Node *node);

MUST_USE Status plan_elementwise(Planner *p, const Node *node);

/* Applies a scalar region of constants and fusible ops to arrays of one shape. Its one result comes out dense. */
MUST_USE Status array_map(Planner *p, const Region *region, const Array *arguments, Array *mapped);
