/* (product(a, b) + bias) * s, where a or b holds small integers  ->  product(a * s_a, b * s_b) + bias * s
 *
 * Sums of products of integers overflow the NPU's floats, and its integer kernels only give results that are scaled
 * back, so each scale goes to the operand that it belongs to. */
#pragma once

#include "ir/rewrite.h"

/* A rule for rewrite_with_views(), for a node that makes a model's floats. */
bool raise_integer_product(Rewriter *rewriter, const Node *node);
