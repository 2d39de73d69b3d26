/* Lets small changes to a large array stay small. In a loop, a copy of the array would make the time quadratic. */
#pragma once

#include "ir/graph.h"

/* x + (zeros with a few elements set)  ->  x with those few added to. The gradient of indexing has this form. */
const Region *accumulate_in_place(Arena *arena, const Region *region);

typedef LIST(const Node *) NodeOrder;

/* The nodes of a pruned region, in an order in which an update waits for the other readers of its operand. */
NodeOrder order_updates_last(Arena *arena, const Region *region);
