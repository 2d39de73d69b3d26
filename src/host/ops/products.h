/* What dot_general and convolution share. */
#pragma once

#include "host/planner.h"

/* The native type in which the node's operands are multiplied, and `depth` such products are summed. */
DType product_dtype(const Node *node, int64_t depth);

/* The sums, in the type of the node's result. */
Array product_result(Planner *p, Array sums);
