/* Which inputs of a graph the launches that were verified vouch for. */
#pragma once

#include <math.h>

#include "npu/graph.h"

/* How far an input's largest magnitude may move from a verified one, at most. */
#define WIDEST_SLACK 4.0F

/* The largest magnitudes that one input may have. NOTHING_VOUCHED holds none. */
typedef struct {
  float low, high;
  bool holds_zero;
} Vouched;

#define NOTHING_VOUCHED ((Vouched){INFINITY, 0, false})

static inline bool is_vouched_for(Vouched range, float magnitude) {
  return magnitude == 0 ? range.holds_zero : magnitude >= range.low && magnitude <= range.high;
}

/* Widens one range for each input by a run that matched the host. Its inputs may grow `headroom` times. */
static inline void vouch_for(Vouched *ranges, const Run *run, float headroom) {
  FOR_EACH (magnitude, run->magnitudes) {
    Vouched *range = &ranges[magnitude_index];
    range->holds_zero |= magnitude == 0;
    if (magnitude > 0) range->low = MIN(range->low, magnitude / WIDEST_SLACK);
    range->high = MAX(range->high, magnitude * headroom);
  }
}
