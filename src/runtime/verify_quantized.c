#include "runtime/verify_quantized.h"

#include "host/call.h"
#include "passes/quantized.h"

/* Errors by root mean square, which is a cosine that also minds the length: 0.05 is 0.9988, and 0.5 is 0.87. */
static const double ALWAYS_WRONG = 0.5;
/* Two independent roundings are the root of 2 times further from each other than from the truth, and the NPU rounds a
 * few values that the host does not, such as a norm's gains. */
static const double NOISE_FACTOR = 2.5;

Status is_within_rounding(Arena *arena, const Region *region, Blob *const *arguments, const Run *run,
                          Blob *const *expected, bool *is_within) {
  *is_within = false;
  if (!has_quantized_activations(region) || region->has_effects) return OK;
  double error = measure_error(arena, region->results, run, expected).typical;
  *is_within = error <= WRONG_ERROR;
  if (*is_within || error > ALWAYS_WRONG) return OK;
  Run unrounded = {RUN_CLEAN};
  TRY(host_call_once(arena, without_rounding(arena, region), arguments, &unrounded.results));
  *is_within = error <= NOISE_FACTOR * measure_error(arena, region->results, &unrounded, expected).typical;
  return OK;
}
