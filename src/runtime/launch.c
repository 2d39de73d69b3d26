/* The guards around each call of a graph. What mends a graph that fails them is in repair.c. */
#include <math.h>

#include "host/call.h"
#include "runtime/launch_state.h"

/* How far an input's largest magnitude may move outside the verified range. */
static const float RANGE_SLACK = 4;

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
  /* A standalone graph has the parameters and results of the program, so that can be its reference as JAX sent it. */
  const Region *region = launch->planned->standalone ? launch->request.module->main : launch->planned->region;
  if (!launch->on_host) TRY(host_compile_in(&launch->arena, region, &launch->on_host));
  return host_call(&call->arena, launch->on_host, region, call->inputs, &call->expected);
}

static bool needs_verifying(const Launch *launch, const Run *run) {
  Verify mode = launch->request.options->verify;
  if (launch->planned->standalone) return true; /* its manifest states the error */
  if (mode != VERIFY_FIRST) return mode == VERIFY_ALWAYS;
  for (int i = 0; launch->verified && i < run->magnitudes.count; i++) {
    float magnitude = run->magnitudes.at[i];
    Magnitudes range = launch->verified[i];
    if (magnitude > range.high * RANGE_SLACK || (magnitude > 0 && magnitude < range.low / RANGE_SLACK)) return true;
  }
  return !launch->verified;
}

static void record_verified(Launch *launch, const Run *run) {
  bool is_first = !launch->verified;
  if (is_first) launch->verified = NEW_ARRAY(&launch->variant.arena, Magnitudes, run->magnitudes.count);
  for (int i = 0; i < run->magnitudes.count; i++) {
    float magnitude = run->magnitudes.at[i];
    Magnitudes *range = &launch->verified[i];
    if (is_first) range->low = INFINITY;
    if (magnitude > 0) *range = (Magnitudes){MIN(range->low, magnitude), MAX(range->high, magnitude)};
  }
}

/* Only the ranges of the planned graph are stored, since every process starts from that one. */
static void share_verified_ranges(Call *call, bool is_sound) {
  const Launch *launch = call->launch;
  bool holds = is_sound && launch->variant.candidate == launch->planned;
  if (holds && launch->request.options->verify == VERIFY_ALWAYS) return;
  verified_ranges_store(&call->arena, launch->planned, holds ? launch->verified : NULL);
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
  if (!variant->graph) {
    if (launch->request.options->verify == VERIFY_FIRST)
      launch->verified = verified_ranges_load(&variant->arena, launch->planned);
    TRY(npu_graph_create(&variant->arena, launch->planned, &variant->graph));
  }
  TRY(variant_run(call, variant, &call->run));
  bool may_be_masks = run_failed(&call->run, CHECK_VISIBLE_ROWS) && variant->candidate->lowered.assumes_visible_rows;
  return may_be_masks ? try_exact_masks(call) : OK;
}

/* A rescaled graph refuses inputs that its old factors push out of range, and new factors cure that. */
static bool is_repairable(Call *call) {
  const Launch *launch = call->launch;
  if (launch->request.options->verify == VERIFY_OFF || call->run.outcome == RUN_CHECK_FAILED) return false;
  if (call->run.outcome == RUN_BAD_INPUT && !launch->variant.rescaled.region) return false;
  return all_finite(&call->arena, launch->planned->region->results, call->expected);
}

const char *check_failure(CheckKind kind) {
  if (kind == CHECK_DOMAIN) return "its operand is outside the range in which the NPU computes it correctly";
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
  if (run_failed(run, CHECK_DOMAIN)) reason = "its operand left the range in which the NPU computes it correctly";
  if (is_standalone)
    return refuse_file(call, origin,
                       run->outcome == RUN_CHECK_FAILED ? check_failure(run->failed_check->kind) : reason);
  if (run_failed(run, CHECK_DOMAIN) && launch->request.options->placement != PLACEMENT_STRICT)
    return move_to_host(call, origin, reason);
  return warn_about(call, origin, arena_printf(&call->arena, "%s. Such calls run on the host.", reason));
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
      call, main_op(call->launch),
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
  *is_sound = call->run.outcome == RUN_CLEAN && !needs_verifying(launch, &call->run);
  if (*is_sound) return OK;
  TRY(run_on_host(call));
  if (!is_repairable(call)) return explain_retreat(call);
  TRY(verify_and_repair(call, is_sound));
  if (*is_sound) record_verified(launch, &call->run);
  share_verified_ranges(call, *is_sound);
  return OK;
}

static Status run_call(void *context) {
  Call *call = context;
  bool is_sound = false;
  TRY(run_guarded(call, &is_sound));
  const Variant *variant = &call->launch->variant;
  if (call->settled) {
    Error error = measure_error(&call->arena, call->launch->planned->region->results, &call->run, call->expected);
    *call->settled =
        (Settled){variant->candidate, variant->rescaled.param_factors, variant->rescaled.result_factors, error.largest};
    return OK;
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

Status launch_run(Launch *launch, const atomic_bool *cancelled, Blob *const *inputs, Blob **outputs) {
  Call call = {.launch = launch, .inputs = inputs, .outputs = outputs};
  pthread_mutex_lock(&launch->mutex);
  launch->request.cancelled = cancelled;
  Status status = arena_guard(run_call, &call);
  arena_clear(&call.arena);
  pthread_mutex_unlock(&launch->mutex);
  return status;
}
