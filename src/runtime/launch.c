/* The guards around each call of a graph. What mends a graph that fails them is in repair.c. */
#include <math.h>

#include "host/call.h"
#include "ir/reasons.h"
#include "runtime/verify_file.h"

/* What the values of a later call should stay below, with room for data that differ in more than their size. */
static const float SAFE_PEAK = 32768;

static void destroy_launch(void *object) {
  Launch *launch = object;
  arena_clear(&launch->variant.arena);
  arena_clear(&launch->arena);
  pthread_mutex_destroy(&launch->mutex);
}

Launch *launch_create(Arena *arena, PlanRequest request, const Plan *plan, int index) {
  Launch *launch = NEW(arena, Launch);
  *launch = (Launch){PTHREAD_MUTEX_INITIALIZER, .request = request, .plan = plan, .planned = &plan->graphs[index]};
  launch->variant.candidate = launch->planned;
  arena_defer(arena, destroy_launch, launch);
  return launch;
}

static Status run_on_host(Call *call) {
  Launch *launch = call->launch;
  const Region *region = launch->planned->region;
  if (!launch->on_host) {
    launch->with_peak = with_peak_of_values(&launch->arena, region);
    TRY(host_compile_in(&launch->arena, launch->with_peak, &launch->on_host));
  }
  TRY(host_call(&call->arena, launch->on_host, launch->with_peak, call->inputs, &call->expected));
  call->peak = *(const float *)call->expected[region->results.count]->data;
  if (!call->settled) return OK;
  /* A standalone graph has the parameters and results of the program, so that can be its reference as JAX sent it. */
  call->reference = (Reference){&call->arena, launch->request.module->main, launch->plan->prepared,
                                call->inputs, launch->request.cancelled,    .is_for_file = true};
  TRY(reference_compute(&call->reference));
  call->expected = call->reference.results;
  return OK;
}

/* Quiet rows may underflow beside loud ones, and the largest magnitudes do not tell of those. Rescaling has spent the
 * range that keeps small values exact, so there less of a change counts. */
static bool is_quieter_than_verified(Call *call) {
  static const float QUIET_SLACK = 64;
  const Variant *variant = &call->launch->variant;
  float slack = variant->rescaled.region ? WIDEST_SLACK : QUIET_SLACK;
  if (!variant->quietest) return false;
  FOR_EACH (param, call->launch->planned->region->params) {
    if (is_quieter_than(param->type, call->inputs[param_index], variant->quietest[param_index] / slack)) return true;
  }
  return false;
}

static void record_quiet_levels(const Call *call) {
  Variant *variant = &call->launch->variant;
  if (variant->candidate->schedule.reads_state && !variant->rescaled.region) return; /* no call goes over its caches */
  Values params = call->launch->planned->region->params;
  bool is_first = !variant->quietest || !call->launch->verified;
  if (!variant->quietest) variant->quietest = NEW_ARRAY(&variant->arena, float, params.count);
  FOR_EACH (param, params) {
    float level = quiet_level(param->type, call->inputs[param_index]);
    variant->quietest[param_index] = is_first ? level : MIN(level, variant->quietest[param_index]);
  }
}

static bool needs_verifying(Call *call) {
  const Launch *launch = call->launch;
  const Run *run = &call->run;
  Verify mode = launch->request.options->verify;
  if (launch->planned->standalone) return true; /* its manifest states the error */
  if (mode != VERIFY_FIRST) return mode == VERIFY_ALWAYS;
  for (int i = 0; launch->verified && i < run->magnitudes.count; i++) {
    if (!is_vouched_for(launch->verified[i], run->magnitudes.at[i])) return true;
  }
  return !launch->verified || is_quieter_than_verified(call);
}

/* How many times larger the inputs may get. A value may grow with their square, as a variance or an attention score
 * does, so a call that peaks at 8,192 vouches for inputs twice as large. Rescaling leaves that much room. */
static float headroom(const Call *call) {
  float peak = call->launch->variant.rescaled.region ? SAFE_PEAK / 4 : call->peak;
  float room = peak < SAFE_PEAK ? sqrtf(SAFE_PEAK / MAX(peak, 1)) : 1;
  return call->settled ? room : MIN(room, WIDEST_SLACK); /* a file can only warn, so it does that as late as it may */
}

static void record_verified(const Call *call) {
  Launch *launch = call->launch;
  record_quiet_levels(call);
  if (!launch->verified) {
    launch->verified = NEW_ARRAY(&launch->variant.arena, Vouched, call->run.magnitudes.count);
    for (int i = 0; i < call->run.magnitudes.count; i++) launch->verified[i] = NOTHING_VOUCHED;
  }
  vouch_for(launch->verified, &call->run, headroom(call));
}

/* Only the ranges of the planned graph are stored, since every process starts from that one. */
static void share_verified_ranges(const Launch *launch, bool is_sound) {
  bool holds = is_sound && launch->variant.candidate == launch->planned;
  if (holds && launch->request.options->verify == VERIFY_ALWAYS) return;
  verified_ranges_store(launch->subject, launch->planned, holds ? launch->verified : NULL);
}

static void turn_to_subject(Launch *launch, Digest subject) {
  if (digest_equal(launch->subject, subject)) return;
  Variant *variant = &launch->variant;
  bool is_shared = launch->request.options->verify == VERIFY_FIRST && variant->candidate == launch->planned;
  launch->subject = subject;
  launch->verified = is_shared ? verified_ranges_load(&variant->arena, subject, launch->planned) : NULL;
}

void launch_withdraw_verdict(Launch *launch) {
  pthread_mutex_lock(&launch->mutex);
  launch->verified = NULL;
  share_verified_ranges(launch, /*is_sound=*/false);
  pthread_mutex_unlock(&launch->mutex);
}

/* The quick form of a mask fails its check on a row that is all hidden. Tries the exact one on such a call. */
static Status try_exact_masks(Call *call) {
  Launch *launch = call->launch;
  Variant *variant = variant_create(call);
  Schedule schedule = schedule_copy(&variant->arena, launch->variant.candidate->schedule);
  schedule.has_exact_masks = true;
  TRY(variant_compile(call, variant, launch->planned->region, schedule));
  if (!variant->graph) return OK;
  variant_adopt(launch, variant);
  TRY(history_record(launch->request.history, "an NPU graph now allows for masks that hide a whole row"));
  return variant_run(call, &launch->variant, &call->run);
}

static Status run_on_npu(Call *call) {
  Launch *launch = call->launch;
  Variant *variant = &launch->variant;
  if (call->caller) turn_to_subject(launch, call->caller->subject);
  if (!variant->graph) TRY(npu_graph_create(&variant->arena, launch->planned, &variant->graph));
  TRY(variant_run(call, variant, &call->run));
  bool may_be_masks = run_failed(&call->run, CHECK_VISIBLE_ROWS) && variant->candidate->lowered.assumes_visible_rows;
  return may_be_masks ? try_exact_masks(call) : OK;
}

/* A rescaled graph refuses inputs that its old factors push out of range, and new factors cure that. */
static bool is_repairable(Call *call) {
  const Launch *launch = call->launch;
  if (launch->request.options->verify == VERIFY_OFF) return false;
  if (call->run.outcome == RUN_CHECK_FAILED && !run_failed(&call->run, CHECK_OVERFLOW)) return false;
  if (call->run.outcome == RUN_BAD_INPUT && !launch->variant.rescaled.region) return false;
  return all_finite(&call->arena, launch->planned->region->results, call->expected);
}

const char *check_failure(CheckKind kind) {
  if (kind == CHECK_DOMAIN) return "its operand is outside the range in which the NPU computes it correctly";
  if (kind == CHECK_OVERFLOW) return "its result is beyond 65504, where float16 ends. Export with data of this size";
  return "its mask hides a whole row. To allow that, mask with jnp.where and a finite number, and export with such a "
         "row in the arguments";
}

static Status explain_retreat(Call *call) {
  const Launch *launch = call->launch;
  const Run *run = &call->run;
  bool is_standalone = launch->planned->standalone != NULL;
  int origin = run->outcome == RUN_CHECK_FAILED ? run->failed_check->origin : main_op(launch);
  const char *reason = "a result of this NPU graph is NaN, inf or beyond 65504";
  if (run->outcome == RUN_BAD_INPUT) reason = "an input of this NPU graph holds NaN, inf or a value beyond 65504";
  if (run_failed(run, CHECK_VISIBLE_ROWS)) reason = "its mask or bias hides a whole row, or holds NaN or inf";
  if (run_failed(run, CHECK_DOMAIN)) reason = WHY_OPERAND_RANGE;
  if (run_failed(run, CHECK_OVERFLOW)) reason = "its result is beyond 65504";
  if (is_standalone)
    return refuse_file(launch, origin,
                       run->outcome == RUN_CHECK_FAILED ? check_failure(run->failed_check->kind) : reason);
  if (run_failed(run, CHECK_DOMAIN) && launch->request.options->placement != PLACEMENT_STRICT)
    return move_to_host(&call->arena, call->launch, origin, reason);
  return warn_about(&call->arena, call->launch, origin,
                    arena_printf(&call->arena, "%s. Such calls run on the host.", reason));
}

static void destroy_failure(void *failure) {
  status_destroy(failure);
}

/* Consumes a failure of the NPU. Returns OK, with a warning, if the host may run the call instead. */
static Status survive(Call *call, Status failure) {
  StatusCode code = status_code(failure);
  if (code == STATUS_CANCELLED || code == STATUS_EXHAUSTED || call->launch->planned->standalone ||
      call->launch->request.options->placement == PLACEMENT_STRICT)
    return failure;
  arena_defer(&call->arena, destroy_failure, failure);
  return warn_about(
      &call->arena, call->launch, main_op(call->launch),
      arena_printf(&call->arena, "the NPU failed, so this call ran on the host: %s", status_message(failure)));
}

/* Leaves `is_sound` false if the host's results are the ones to return. */
static Status run_guarded(Call *call, bool *is_sound) {
  Launch *launch = call->launch;
  if (launch->is_retired) return run_on_host(call);
  Status failure = run_on_npu(call);
  if (failure) {
    TRY(survive(call, failure));
    return run_on_host(call);
  }
  *is_sound = call->run.outcome == RUN_CLEAN && !needs_verifying(call);
  if (*is_sound && launch->verified && !launch->variant.quietest) record_quiet_levels(call); /* the cache has none */
  if (*is_sound) return OK;
  TRY(run_on_host(call));
  if (!is_repairable(call)) return explain_retreat(call);
  TRY(verify_and_repair(call, is_sound));
  if (*is_sound) record_verified(call);
  if (!call->caller) return OK;
  call->caller->has_verified = true;
  share_verified_ranges(launch, *is_sound);
  return OK;
}

static Status run_call(void *context) {
  Call *call = context;
  bool is_sound = false;
  TRY(run_guarded(call, &is_sound));
  const Variant *variant = &call->launch->variant;
  if (call->settled) {
    *call->settled = (Settled){variant->candidate, variant->rescaled.param_factors, variant->rescaled.result_factors};
    return conclude_for_file(call);
  }
  Blob **results = is_sound ? call->run.results : call->expected;
  for (int i = 0; i < call->launch->planned->region->results.count; i++) call->outputs[i] = blob_retain(results[i]);
  return OK;
}

Status launch_settle(Launch *launch, Blob *const *arguments, Settled *settled) {
  *settled = (Settled){launch->planned, .error = NAN};
  if (!launch->planned->session) return OK;
  Call call = {.launch = launch, .inputs = arguments, .settled = settled};
  Status status = arena_guard(run_call, &call);
  arena_clear(&call.arena);
  return status;
}

Status launch_run(Launch *launch, Caller *caller, Blob *const *inputs, Blob **outputs) {
  Call call = {.launch = launch, .inputs = inputs, .outputs = outputs, .caller = caller};
  caller->launch_count++;
  pthread_mutex_lock(&launch->mutex);
  launch->request.cancelled = caller->cancelled;
  Status status = arena_guard(run_call, &call);
  arena_clear(&call.arena);
  pthread_mutex_unlock(&launch->mutex);
  return status;
}
