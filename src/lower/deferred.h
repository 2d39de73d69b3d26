/* Large float weights that the lowering has left as expressions. A graph that is found in the cache never needs their
 * bytes, and transposing and narrowing them would be most of a warm start. */
#pragma once

#include "base/digest.h"
#include "lower/lower.h"

/* Whether a static float16 tensor is worth leaving so. No later pass reads the data of such a one. */
bool is_worth_deferring(const QnnTensor *tensor);

/* Of all that those weights are computed from. */
Digest deferred_weights_digest(Arena *scratch, const QnnGraph *graph);

/* Gives them their data, in `weights`. It may set `op_out_of_range`. */
MUST_USE Status compute_deferred_weights(Arena *weights, Lowered *lowered);
