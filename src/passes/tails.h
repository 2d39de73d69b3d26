/* Finds the activations whose small results count.
 *
 * The HTP's sigmoid is within 0.0006 of the curve, and within 0.004 once it is folded into a product, as is its GELU.
 * That suits a signal on its way into another product, but it is exactly 0 for a probability of 0.002. */
#pragma once

#include "ir/graph.h"

/* By node id: the sigmoids that are probabilities or the slow gates of a recurrence, and each GELU or SiLU after the
 * last product that a bias holds in its tail, or that gates another signal. */
const bool *find_exposed_tails(Arena *arena, const Region *region);
