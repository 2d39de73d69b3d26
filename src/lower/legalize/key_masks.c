/* A mask that the graph computes costs a product and a sum on all scores: the product makes a row uniform if all of it
 * is hidden. Where the mask hides whole keys, as one of padding does, that product can be on the keys, which are fewer.
 */
#include <math.h>

#include "lower/legalize/legalize.h"

enum { ROW_AXIS = 1, FEATURE_AXIS = 3 };

void mask_the_keys(Legalizer *z, Attention *a) {
  Builder *b = z->builder;
  Logits *logits = &a->logits;
  if (!logits->mask || is_known_to_prelude(logits->mask) || logits->bias || isinf(logits->fill)) return;
  Ints mask = shape_of(logits->mask); /* [batch, heads, queries, keys] */
  Ints keys = shape_of(a->keys);
  bool hides_whole_keys = mask.at[1] == 1 && mask.at[2] == 1;
  bool has_many_queries = shape_of(a->queries).at[ROW_AXIS] >= 2 * keys.at[FEATURE_AXIS];
  bool is_plain = logits->scale >= SMALLEST_BETA && logits->scale <= 1 && !z->scheduler->schedule.has_centred_scores;
  if (!hides_whole_keys || !has_many_queries || !is_plain) return;
  if (!choose_whether(z->scheduler, "masked keys", keys, /*guess=*/true)) return;
  Type type = {dtype_of(a->keys), mask};
  const Value *zeros = build_splat(b, type, 0);
  const Value *factors = build_select(b, logits->mask, build_splat(b, type, 1), zeros);
  factors = build_reshape(b, factors, INTS(mask.at[0], mask.at[3]));
  a->keys = build_binary(b, OP_MULTIPLY, a->keys, build_broadcast(b, factors, INTS(0, ROW_AXIS), keys));
  logits->bias = build_select(b, logits->mask, zeros, build_splat(b, type, -HUGE_LOGIT * logits->scale));
  logits->mask = NULL;
}
