/* The general way to reduce: take a block of results, and feed the body their first elements, then their second, and
 * so on. It keeps the order, so it suits any body, and it is quick when there are many results. */
#pragma once

#include "host/planner.h"

/* Each of `inputs` has the axes of the node's results, and then the axes to reduce. The initial values are the
 * node's. If there is a `mask`, a bool array of the same shape, elements where it is false are skipped. */
MUST_USE Status plan_sweep(Planner *p, const Node *node, const Array *inputs, const Array *mask);

/* The node's `index`th initial value, and operand, in the type of its body. */
Array reduction_initial(Planner *p, const Node *node, int index);
Array reduction_input(Planner *p, const Node *node, int index);

/* An array whose first `rank` axes pick a result, and whose others pick one of the elements that make it. */
typedef struct {
  Walk results, elements;
} Swept;

Swept swept_plan(Planner *p, Array array, int rank);

/* As walk_read(): one element for each of `n` results. */
const void *swept_read(const Swept *swept, const void *data, int64_t element, int64_t start, int64_t n, void *room);
