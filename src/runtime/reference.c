#include "runtime/reference.h"

#include <inttypes.h>

#include "host/call.h"

/* How many times a TPU's rounding error the yardstick gets. A jump needs more: whether it flips is chance, and the
 * yardstick must flip about every one whose margin is within the NPU's error. */
static const double SMOOTH_GAIN = 2, JUMP_GAIN = 8;

/* The share of a result's largest magnitude from which an error may be put down to a jump. */
static const double LEAST_JUMP = 0.005;

/* Errors of both signs, in both operands, so that a margin is tried from each side. */
static const RoundingGains DIRECTIONS[] = {{1, 1}, {-1, -1}, {1, -1}, {-1, 1}};

enum {
  CHANCE_FACTOR = 2, /* how many times the yardstick's misses still pass */
  STEP_FACTOR = 16,  /* how many times the reference's steps another run may take */
  SPARE_STEPS = 100000,
};

/* The most misses of each result, over the directions that have been tried at one gain. */
typedef struct Yardstick {
  int tried;
  Misses *most;
} Yardstick;

/* A loop that runs until it converges may never do so with rounded products. */
typedef struct {
  const atomic_bool *cancelled;
  atomic_bool is_stopped;
  int64_t count, limit;
} StepCounter;

static void count_step(void *context, const Node *node, int64_t start) {
  (void)node;
  (void)start;
  StepCounter *counter = context;
  if (++counter->count > counter->limit || (counter->cancelled && *counter->cancelled)) counter->is_stopped = true;
}

static Status run_counted(const Reference *reference, Arena *arena, const Region *region, HostContext context,
                          StepCounter *counter, Blob ***results) {
  if (reference->replay) context = replay_from_start(reference->replay, context);
  context.cancelled = &counter->is_stopped;
  context.after_step = count_step;
  context.observer = counter;
  const HostProgram *program = NULL;
  TRY(host_compile_in(arena, region, &program));
  *results = NULL;
  Status status = host_call_with(arena, program, region, &context, reference->arguments, results);
  if (!status || (counter->count <= counter->limit && status_code(status) != STATUS_NOT_FOUND)) return status;
  status_destroy(status);
  return OK;
}

Status reference_compute(Reference *reference) {
  StepCounter counter = {reference->cancelled, .limit = INT64_MAX};
  TRY(run_counted(reference, reference->arena, reference->program, (HostContext){0}, &counter, &reference->results));
  reference->step_count = counter.count;
  reference->sensitivities = find_sensitivities(reference->arena, reference->prepared);
  reference->yardsticks = NEW_ARRAY(reference->arena, Yardstick, 2);
  for (int i = 0; i < 2; i++)
    reference->yardsticks[i].most = NEW_ARRAY(reference->arena, Misses, reference->program->results.count);
  return OK;
}

Status reference_run(const Reference *reference, Arena *arena, const Region *region, HostContext context,
                     Blob ***results) {
  StepCounter counter = {reference->cancelled, .limit = STEP_FACTOR * reference->step_count + SPARE_STEPS};
  return run_counted(reference, arena, region, context, &counter, results);
}

static Misses misses_of(const Reference *reference, int index, const Blob *got) {
  Sensitivity sensitivity = reference->sensitivities[index];
  Type type = reference->program->results.at[index]->type;
  const Blob *want = reference->results[index];
  Misses misses = count_misses(reference->arena, type, got, want, sensitivity.tail_error);
  if (sensitivity.is_update) return (Misses){misses.misplaced};
  bool is_whole_range = sensitivity.is_probability && reference->is_for_file;
  if (is_whole_range || sensitivity.may_jump)
    misses.relative = count_relative_misses(reference->arena, type, got, want, is_whole_range ? 0 : LEAST_JUMP);
  return misses;
}

static Status try_next_direction(Reference *reference, Yardstick *yardstick, double gain) {
  RoundingGains direction = DIRECTIONS[yardstick->tried++];
  RoundingGains gains = {gain * direction.lhs, gain * direction.rhs};
  Arena *scratch = arena_child(reference->arena);
  Blob **results = NULL;
  TRY(reference_run(reference, scratch, with_rounded_products(scratch, reference->program, gains), (HostContext){0},
                    &results));
  for (int i = 0; i < reference->program->results.count; i++) {
    Misses *most = &yardstick->most[i];
    Misses found = results ? misses_of(reference, i, results[i]) : (Misses){INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX};
    *most = (Misses){MAX(most->misplaced, found.misplaced), MAX(most->far, found.far),
                     MAX(most->in_slices, found.in_slices), MAX(most->relative, found.relative)};
  }
  arena_clear(scratch);
  return OK;
}

static bool is_excused(Misses misses, Misses yardstick) {
  return misses.misplaced <= CHANCE_FACTOR * yardstick.misplaced && misses.far <= CHANCE_FACTOR * yardstick.far &&
         misses.in_slices <= CHANCE_FACTOR * yardstick.in_slices &&
         misses.relative <= CHANCE_FACTOR * yardstick.relative;
}

static Status ask_yardstick(Reference *reference, int index, Misses misses, bool is_jump, bool *excuses) {
  Yardstick *yardstick = &reference->yardsticks[is_jump ? 1 : 0];
  while (!is_excused(misses, yardstick->most[index]) && yardstick->tried < COUNT_OF(DIRECTIONS))
    TRY(try_next_direction(reference, yardstick, is_jump ? JUMP_GAIN : SMOOTH_GAIN));
  *excuses = is_excused(misses, yardstick->most[index]);
  return OK;
}

static Status judge(Reference *reference, Blob *const *results, bool counts_relative, Verdict *verdict) {
  *verdict = (Verdict){.wrong_result = -1};
  for (int i = 0; i < reference->program->results.count; i++) {
    Misses misses = misses_of(reference, i, results[i]);
    Misses relative = {.relative = misses.relative};
    misses.relative = 0;
    bool passes = false;
    TRY(ask_yardstick(reference, i, misses, reference->sensitivities[i].may_jump, &passes));
    if (passes && counts_relative) { /* at a jump's gain, most elements are off by their own measure */
      misses = relative;
      TRY(ask_yardstick(reference, i, misses, /*is_jump=*/false, &passes));
    }
    if (passes) continue;
    *verdict = (Verdict){i, misses};
    break;
  }
  return OK;
}

Status reference_judge(Reference *reference, Blob *const *results, Verdict *verdict) {
  return judge(reference, results, /*counts_relative=*/false, verdict);
}

Status reference_judge_closely(Reference *reference, Blob *const *results, Verdict *verdict) {
  return judge(reference, results, /*counts_relative=*/true, verdict);
}

const char *verdict_text(const Reference *reference, Verdict verdict) {
  const Value *value = reference->program->results.at[verdict.wrong_result];
  int64_t count = MAX(MAX(verdict.misses.far, verdict.misses.in_slices), verdict.misses.relative);
  const char *what = dtype_is_float(dtype_real_part(dtype_of(value))) ? "over 5% off" : "different";
  if (verdict.misses.misplaced) {
    count = verdict.misses.misplaced;
    what = "NaN or inf on one side only";
  }
  return arena_printf(reference->arena, "%" PRId64 " of the %" PRId64 " elements of result %d were %s",
                      MIN(count, elements_of(value)), elements_of(value), verdict.wrong_result, what);
}
