/* The steps of raise_rankings(). An argmax or a top-k in the middle of a model, as in the router of a mixture of
 * experts or in a vector quantizer, yields integers, which would split the graph. But float16 holds small positions. */
#pragma once

#include "ir/rewrite.h"

/* Every whole number up to this is a float16. */
enum { MOST_POSITIONS = 2048 };
/* Up to so many entries from one row are found in rounds of elementwise ops. QNN's own ops find more. */
enum { MOST_RANKED = 8 };

/* The limit of coordinates, which are whole numbers that were converted from floats, and may be anything. */
static const int64_t NO_LIMIT = INT64_MAX;

/* What is known of a value of the source region. */
typedef struct {
  int64_t limit;       /* it holds only positions that a ranking found, all below this; 0 if not */
  const Value *floats; /* then, the same in the new region: as float32, or beyond MOST_POSITIONS as int32 */
  bool is_chosen;      /* it is a boolean that depends on such positions */
} Positions;

/* Has the users of rankings work on floats, and those of the casts to integers that `is_marked` by node id. Bounds must
 * have been folded, so that no arithmetic on a ranking's positions is left. */
const Region *keep_positions_in_floats(Arena *arena, const Region *region, const bool *is_marked);

/* `x`, rounded toward zero. */
const Value *build_truncated(Builder *b, const Value *x);

/* Whether `node` converts floats of a model's type to integers. */
bool casts_to_integers(const Node *node);

/* The rule for a gather, a dynamic_slice or a scatter. `known` is by value id. */
bool index_by_positions(Rewriter *rewriter, const Node *node, const Positions *known);

/* Whether the constant holds each element's own index along `axis`. */
bool counts_along(Arena *arena, const Value *constant, int axis);
