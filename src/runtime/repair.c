/* Mends a graph whose results differ from the host's: rescales it, or finds the op to blame and moves it. */
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "compiler/cut.h"
#include "host/call.h"
#include "ir/reasons.h"
#include "passes/passes.h"
#include "runtime/verify_file.h"
#include "runtime/verify_quantized.h"

/* An error that passes, but is worth removing if range or a folded activation is its cause. */
static const double COARSE_ERROR = 0.01;

/* The share of the error that a rescaled graph must get below, to be worth its cycles and a warning. */
static const double REAL_GAIN = 0.75;

int main_op(const Launch *launch) {
  const Region *region = launch->planned->region;
  FOR_EACH (node, region->nodes) {
    if (!result(node, 0)->is_constant && node_multiply_adds(node) > 0) return node->location.origin;
  }
  return region->nodes.count ? region->nodes.at[region->nodes.count - 1]->location.origin : -1;
}

Status warn_about(Arena *arena, const Launch *launch, int origin, const char *what) {
  const Node *node = launch->plan->placed.ops.at[origin].node;
  const char *message = arena_printf(arena, "%s: %s: %s", location_text(node->location).text, op_name(node->op), what);
  return history_warn_once(launch->request.history, hash_string(0, message), message);
}

Status refuse_file(const Launch *launch, int origin, const char *reason) {
  if (origin < 0) return status_error(STATUS_INVALID, "on these arguments, %s, so nothing was written.", reason);
  const Node *node = launch->plan->placed.ops.at[origin].node;
  return status_at(node, status_error(STATUS_INVALID, "%s: on these arguments, %s, so nothing was written.",
                                      op_name(node->op), reason));
}

Status move_to_host(Arena *arena, Launch *launch, int origin, const char *reason) {
  if (launch->planned->standalone) return refuse_file(launch, origin, reason);
  launch->is_retired = true;
  TRY(history_ban(launch->request.history, launch->plan->op_keys[origin], launch->plan->placed.ops.at[origin].node,
                  reason));
  return warn_about(arena, launch, origin,
                    arena_printf(arena, "%s. This call ran on the host, and this op stays there.", reason));
}

static Error error_of(Call *call, const Run *run) {
  return measure_error(&call->arena, call->launch->planned->region->results, run, call->expected);
}

/* A deep model may magnify any rounding in a few elements: Whisper's encoder is 5% off in one, and 0.25% in all. */
static Status is_as_close_as_a_tpu(Call *call, const Run *run, bool *is_close) {
  const Launch *launch = call->launch;
  Arena *scratch = arena_child(&call->arena);
  Reference reference = {scratch, expand_raised(scratch, launch->planned->region), launch->planned->region,
                         call->inputs, launch->request.cancelled};
  Verdict verdict;
  TRY(reference_compute(&reference));
  TRY(reference_judge(&reference, run->results, &verdict));
  *is_close = verdict.wrong_result < 0;
  arena_clear(scratch);
  return OK;
}

/* Once a graph's jumps have been checked one by one, a small typical error puts a large one down to them. */
static Status judge(Call *call, const Variant *variant, const Run *run, bool *is_sound) {
  Error error = error_of(call, run);
  const Launch *launch = call->launch;
  const Candidate *candidate = variant->candidate;
  *is_sound = error.largest <= WRONG_ERROR;
  if (!*is_sound && error.typical <= COARSE_ERROR) TRY(is_as_close_as_a_tpu(call, run, is_sound));
  if (!*is_sound && candidate->standalone) TRY(only_jumps_differ(call, run, is_sound));
  if (*is_sound || !has_jumps(candidate->region)) return OK;
  *is_sound = launch->verified && launch->request.options->verify != VERIFY_ALWAYS && error.typical <= WRONG_ERROR;
  if (*is_sound) return OK;
  Comparison comparison = {toolchain_for(&launch->request), candidate->region, candidate};
  TRY(rescaled_arguments(call, &variant->rescaled, &comparison.arguments));
  return agrees_with_host(&call->arena, comparison, is_sound);
}

static Status find_magnitudes(Call *call, const float **magnitudes) {
  const Region *region = call->launch->planned->region;
  Blob **blobs = NULL;
  TRY(host_call_once(&call->arena, measure_magnitudes(&call->arena, region), call->inputs, &blobs));
  float *numbers = NEW_ARRAY(&call->arena, float, region->value_count);
  for (int i = 0; i < region->value_count; i++) numbers[i] = *(const float *)blobs[i]->data;
  *magnitudes = numbers;
  return OK;
}

static bool has_same_graph(const Rescaled *a, const Rescaled *b) {
  return a->region && ints_equal(VIEW(a->sites), VIEW(b->sites)) &&
         ints_equal(VIEW(a->norm_exponents), VIEW(b->norm_exponents));
}

static bool has_far_other_factors(const Launch *launch, const Rescaled *rescaled) {
  enum { MOST_OCTAVES = 5 };
  const Rescaled *kept = &launch->variant.rescaled;
  bool is_far = false;
  FOR_EACH (factor, rescaled->factors) is_far |= fabs(log2(factor / kept->factors.at[factor_index])) > MOST_OCTAVES;
  for (int i = 0; i < launch->planned->region->params.count; i++)
    is_far |= fabs(log2(rescaled->param_factors[i] / kept->param_factors[i])) > MOST_OCTAVES;
  return is_far;
}

/* Keeps the launch's graph, and gives it the factors of `rescaled`. */
static void adopt_factors(Launch *launch, const Rescaled *rescaled) {
  Rescaled *kept = &launch->variant.rescaled;
  FOR_EACH (factor, rescaled->factors) kept->factors.at[factor_index] = factor;
  memcpy(kept->param_factors, rescaled->param_factors, (size_t)launch->planned->region->params.count * sizeof(double));
  memcpy(kept->result_factors, rescaled->result_factors, (size_t)kept->region->results.count * sizeof(double));
  launch->verified = NULL;
}

/* If some value is out of the comfortable range, tries a rescaled graph, and adopts it if it is sound and better. */
static Status try_rescaling(Call *call, FactorForm form, Error before, bool *is_adopted) {
  Launch *launch = call->launch;
  const Variant *current = &launch->variant;
  const float *magnitudes = NULL;
  TRY(find_magnitudes(call, &magnitudes));
  Variant *variant = variant_create(call);
  Rescaled *rescaled = &variant->rescaled;
  if (!rescale(&variant->arena, launch->planned->region, magnitudes, &current->rescaled, form, rescaled) ||
      !rescaled->changes_anything)
    return OK;
  bool keeps_graph = has_same_graph(&current->rescaled, rescaled);
  if (keeps_graph && before.largest <= COARSE_ERROR && !has_far_other_factors(launch, rescaled)) return OK;
  if (keeps_graph) {
    variant->candidate = current->candidate;
    variant->graph = current->graph;
  } else {
    Schedule schedule = schedule_copy(&variant->arena, current->candidate->schedule);
    TRY(variant_compile(call, variant, rescaled->region, schedule));
  }
  if (!variant->graph) return OK;
  Run run;
  TRY(variant_run(call, variant, &run));
  Error after = error_of(call, &run);
  bool is_news = !current->rescaled.region; /* otherwise the cycles and the warning are spent already */
  double worthwhile = is_news ? REAL_GAIN * before.typical : before.typical;
  if (after.typical < worthwhile || (!is_news && before.largest <= COARSE_ERROR))
    TRY(judge(call, variant, &run, is_adopted));
  if (!*is_adopted) return OK;
  call->run = run;
  int origin = rescaled->first_rescaled ? rescaled->first_rescaled->location.origin : main_op(launch);
  if (keeps_graph) {
    adopt_factors(launch, rescaled);
  } else {
    variant_adopt(launch, variant);
  }
  if (!is_news) return history_record(launch->request.history, "an NPU graph was given new scale factors");
  return warn_about(
      &call->arena, call->launch, origin,
      form == FACTORS_AT_PORTS
          ? "values here leave float16's range, so the file holds them rescaled by powers of two. Whoever runs it must "
            "apply the \"factor\" that the manifest gives some of its tensors, as jax-qnn-run does."
          : "values here leave float16's range, so the NPU now holds them rescaled by powers of two.");
}

/* The host rounds such a graph after every op, so its results say nothing of the NPU's last bits. */
static bool has_bfloat16(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (dtype_of(result(node, 0)) == DT_BF16 && !result(node, 0)->is_constant) return true;
  }
  return false;
}

static double typical_error(Call *call, const Run *run) {
  return error_of(call, run).typical;
}

/* The count of all misses in the graph's outputs, with no allowance for tails. */
static double miss_count(Call *call, const Run *run) {
  if (run->outcome != RUN_CLEAN) return INFINITY;
  double count = 0;
  FOR_EACH (value, call->launch->planned->region->results) {
    Misses misses = count_misses(&call->arena, value->type, run->results[value_index], call->expected[value_index], 0);
    count += (double)(misses.misplaced + misses.far + misses.in_slices);
  }
  return count;
}

/* Adopts the current graph under another schedule, if that is sound and leaves at most `share` of what `measure` finds.
 */
static Status try_schedule(Call *call, Schedule schedule, double (*measure)(Call *, const Run *), double share,
                           bool *is_adopted) {
  Launch *launch = call->launch;
  Variant *variant = variant_create(call);
  TRY(variant_compile(call, variant, launch->variant.candidate->region, schedule_copy(&variant->arena, schedule)));
  if (!variant->graph) return OK;
  Run run;
  TRY(variant_run(call, variant, &run));
  if (measure(call, &run) <= share * measure(call, &call->run)) TRY(judge(call, variant, &run, is_adopted));
  if (!*is_adopted) return OK;
  call->run = run;
  variant_adopt(launch, variant);
  return OK;
}

static bool may_change_schedule(const Call *call) {
  return !call->launch->variant.rescaled.region && call->run.outcome == RUN_CLEAN;
}

static bool has_quiet_input(const Call *call) {
  static const float QUIET = 0x1p-10F;
  FOR_EACH (param, call->launch->planned->region->params) {
    if (is_quieter_than(param->type, call->inputs[param_index], QUIET)) return true;
  }
  return false;
}

static double tiny_miss_count(Call *call, const Run *run) {
  if (run->outcome != RUN_CLEAN) return INFINITY;
  double count = 0;
  FOR_EACH (value, call->launch->planned->region->results)
    count +=
        (double)count_tiny_misses(&call->arena, value->type, run->results[value_index], call->expected[value_index]);
  return count;
}

/* A bias that the NPU drops may be much of what a quiet row holds. Most trained layers have a tiny entry or two, so
 * those count only if results of their size are wrong. */
static Status try_tiny_biases(Call *call) {
  enum { FEW_MISSES = 4 };
  Launch *launch = call->launch;
  const Candidate *current = launch->variant.candidate;
  if (!current->lowered.drops_tiny_entries || launch->has_tried_tiny_biases || !may_change_schedule(call)) return OK;
  bool is_whole = current->lowered.drops_tiny_biases;
  bool may_show = is_whole ? has_quiet_input(call) || miss_count(call, &call->run) > 0
                           : has_quiet_input(call) && tiny_miss_count(call, &call->run) >= FEW_MISSES;
  if (!may_show) return OK;
  launch->has_tried_tiny_biases = true;
  Schedule schedule = current->schedule;
  schedule.keeps_tiny_biases = true;
  bool is_adopted = false;
  TRY(try_schedule(call, schedule, is_whole ? miss_count : tiny_miss_count, 0.5, &is_adopted));
  if (!is_adopted) return OK;
  return history_record(launch->request.history, "an NPU graph now adds its tiny biases apart from its products");
}

/* Large attention scores may defeat a bias or a mask in a few rows. The measure would excuse that, since a TPU's
 * rounding spoils as many others. */
static Status try_centred_scores(Call *call) {
  static const float WHOLE_NUMBERS = 1024; /* from here on, float16 holds nothing finer */
  Launch *launch = call->launch;
  const Candidate *current = launch->variant.candidate;
  if (!current->lowered.assumes_small_scores || launch->has_tried_centred_scores || call->peak < WHOLE_NUMBERS ||
      !may_change_schedule(call) || miss_count(call, &call->run) == 0)
    return OK;
  launch->has_tried_centred_scores = true;
  Schedule schedule = current->schedule;
  schedule.has_centred_scores = true;
  bool is_adopted = false;
  TRY(try_schedule(call, schedule, typical_error, REAL_GAIN, &is_adopted));
  if (!is_adopted) return OK;
  return history_record(launch->request.history, "an NPU graph now centres its large attention scores");
}

/* Tries the graph with no activation folded into a product, and adopts that if it halves the error. */
static Status try_exact_curves(Call *call, Error before, bool *is_adopted) {
  Launch *launch = call->launch;
  const Candidate *current = launch->variant.candidate;
  if (!current->lowered.has_folded_curves || launch->has_tried_exact_curves || launch->variant.rescaled.region ||
      isinf(before.typical) || has_bfloat16(current->region))
    return OK;
  launch->has_tried_exact_curves = true;
  Schedule schedule = current->schedule;
  schedule.has_exact_curves = true;
  TRY(try_schedule(call, schedule, typical_error, 0.5, is_adopted));
  if (!*is_adopted) return OK;
  return history_record(
      launch->request.history,
      arena_printf(&call->arena,
                   "an NPU graph was %.1f%% off, and now computes its activations apart from its products",
                   100 * before.largest));
}

static Status diverges(void *context, const Region *part, const Region *rest, bool *fails) {
  Call *call = context;
  const Launch *launch = call->launch;
  bool agrees = false;
  Comparison comparison = {toolchain_for(&launch->request), part, launch->variant.candidate, call->inputs, rest};
  TRY(agrees_with_host(&call->arena, comparison, &agrees));
  *fails = !agrees;
  return OK;
}

Status verify_and_repair(Call *call, bool *is_sound) {
  Launch *launch = call->launch;
  TRY(try_centred_scores(call));
  Error error = error_of(call, &call->run);
  bool overflows = call->peak > NPU_LARGEST && !launch->variant.rescaled.region; /* a mask may hide what that did */
  /* Factors that suit larger inputs lose the small elements first, which that error does not show. */
  *is_sound = error.largest <= COARSE_ERROR && !overflows && !launch->variant.rescaled.region;
  if (!*is_sound)
    TRY(is_within_rounding(&call->arena, launch->planned->region, call->inputs, &call->run, call->expected, is_sound));
  bool is_standalone = launch->planned->standalone != NULL;
  if (!*is_sound) TRY(try_rescaling(call, is_standalone ? FACTORS_WITHIN : FACTORS_AS_PARAMS, error, is_sound));
  TRY(try_tiny_biases(call)); /* after rescaling, which would keep more of their bits */
  if (!*is_sound) TRY(try_exact_curves(call, error, is_sound));
  if (!*is_sound && call->run.outcome == RUN_CLEAN) TRY(judge(call, &launch->variant, &call->run, is_sound));
  /* Factors at the ports burden every client of the file, so they come last. */
  if (!*is_sound && is_standalone) TRY(try_rescaling(call, FACTORS_AT_PORTS, error, is_sound));
  if (*is_sound) return OK;
  if (main_op(launch) < 0) return refuse_file(launch, -1, "a result is out of the NPU's range");
  const Node *culprit = NULL;
  TRY(find_first_failure(&call->arena, launch->planned->region, diverges, call, &culprit));
  const char *reason = isinf(error.largest) ? WHY_RESULT_RANGE
                                            : arena_printf(&call->arena, "%s %.0f%% off the host's", WHY_WRONG_RESULT,
                                                           100 * error.largest);
  return move_to_host(&call->arena, call->launch, culprit->location.origin, reason);
}
