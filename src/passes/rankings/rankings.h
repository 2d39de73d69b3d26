/* The steps of raise_rankings(). An argmax or a top-k in the middle of a model, as in the router of a mixture of
 * experts or in a vector quantizer, yields integers, which would split the graph. But float16 holds small positions. */
#pragma once

#include "ir/rewrite.h"

/* Every whole number up to this is a float16. */
enum { MOST_POSITIONS = 2048 };
/* The largest k of a top-k. Each further entry from one row costs a round of ops. */
enum { MOST_RANKED = 8 };

/* What is known of a value of the source region. */
typedef struct {
  int64_t limit;       /* it holds only positions that a ranking found, all below this; 0 if not */
  const Value *floats; /* then, the same as float32 in the new region */
  bool is_chosen;      /* it is a boolean that depends on such positions */
} Positions;

/* Has the users of rankings work on floats. Bounds must have been folded, so that no index arithmetic is left. */
const Region *keep_positions_in_floats(Arena *arena, const Region *region);

/* The rule for a gather, a dynamic_slice or a scatter. `known` is by value id. */
bool index_by_positions(Rewriter *rewriter, const Node *node, const Positions *known);

/* Whether the constant holds each element's own index along `axis`. */
bool counts_along(Arena *arena, const Value *constant, int axis);
