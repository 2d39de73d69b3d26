/* The yardstick for accuracy is a TPU, which rounds the operands of its products to bfloat16 and computes all else in
 * float32. What rounding moves there, it may move here. */
#pragma once

#include "ir/graph.h"

/* What the rounding error of each operand is multiplied by. {1, 1} is a TPU. An operand that bfloat16 holds exactly,
 * such as a one-hot, stays exact under any factor. */
typedef struct {
  double lhs, rhs;
} RoundingGains;

/* `region` with such errors in each product of default precision. */
const Region *with_rounded_products(Arena *arena, const Region *region, RoundingGains gains);

/* What rounding can do to one result of a program. */
typedef struct {
  bool may_jump;     /* it depends on a comparison, a ranking or a rounding of what a product made */
  double tail_error; /* the absolute error of an activation that ends it, which does not shrink with the result */
  bool fades;        /* that activation is a softmax, or falls to 0 as an exponential does */
  /* It holds many rows of probabilities, or their logarithms or sums. One row is a classifier's, whose losers may be 0.
   */
  bool is_probability;
  /* It is an optimizer's state after a step. A gradient that is 0 by symmetry, as that of a bias before a batch norm
   * is, comes out as noise in any arithmetic, and float16's is louder. */
  bool is_update;
} Sensitivity;

/* One for each result of `region`, whose ops have been raised. */
const Sensitivity *find_sensitivities(Arena *arena, const Region *region);

/* Whether a small error in an operand may give quite another result. */
bool node_jumps(const Node *node);
