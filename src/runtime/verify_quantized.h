/* Judges a quantized graph. An element that the NPU and the host round to different levels moves all that follows, so
 * in a deep model the two honestly differ by about as much as rounding has moved either. */
#pragma once

#include "runtime/verify.h"

/* Whether `run` is that close to `expected`, the host's results for `arguments`. False for a region of floats. */
MUST_USE Status is_within_rounding(Arena *arena, const Region *region, Blob *const *arguments, const Run *run,
                                   Blob *const *expected, bool *is_within);
