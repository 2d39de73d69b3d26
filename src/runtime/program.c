#include "runtime/program.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/progress.h"
#include "base/recycler.h"
#include "base/trace.h"
#include "compiler/verified.h"
#include "host/call.h"
#include "runtime/frozen.h"
#include "runtime/shapes.h"
#include "runtime/verify_call.h"

/* A call with more launches than this beyond one for each graph is a long loop, which the host would be slow to repeat.
 */
enum { MOST_REPEATED_LAUNCHES = 64 };

/* A plan with all that its runs need. A run holds a reference, so a new plan can replace it at any time. */
typedef struct {
  atomic_int references;
  Arena arena;
  Blob **frozen;
  int generation; /* of the frozen arguments */
  Plan plan;
  const HostProgram *host;
  Launch **launches;

  Digest plan_digest;
  bool *is_plain;      /* for each argument: it has held one number in every call so far */
  Digest subject;      /* of the two above */
  atomic_bool is_new;  /* no call has run under that subject, so the next one will probably be verified */
  atomic_bool is_owed; /* a call should have been verified, but its arguments were gone */
} Runner;

struct Program {
  Module *module;
  Options options;
  HostProgram *on_host; /* the whole program, as JAX wrote it */
  bool may_use_npu;
  bool is_cheap_to_repeat; /* a call overwrites no argument and has no effect, so keeping them costs nothing */
  History history;
  atomic_bool has_begun_to_plan, has_run;

  pthread_mutex_t mutex; /* guards what follows, and is held while planning */
  Frozen frozen;
  Runner *runner;
};

static void runner_release(Runner *runner) {
  if (!runner || --runner->references) return;
  arena_clear(&runner->arena);
  free(runner);
}

Status program_create(Module *module, Options *options, Program **program) {
  Program *created = calloc(1, sizeof *created);
  if (!created) {
    module_destroy(module);
    options_destroy(options);
    return status_out_of_memory();
  }
  *created =
      (Program){module, *options, .may_use_npu = may_use_npu(module, options), .mutex = PTHREAD_MUTEX_INITIALIZER};
  created->is_cheap_to_repeat = !region_has_callbacks(module->main);
  FOR_EACH (param, module->main->params) created->is_cheap_to_repeat &= !module->arguments[param->index].is_donated;
  recycler_add_user();
  Status status = host_compile(module->main, &created->on_host);
  if (status) {
    program_destroy(created);
    return status;
  }
  *program = created;
  return OK;
}

void program_destroy(Program *program) {
  if (!program) return;
  bool was_planned = program->runner != NULL;
  runner_release(program->runner);
  frozen_clear(&program->frozen);
  history_clear(&program->history);
  pthread_mutex_destroy(&program->mutex);
  host_program_destroy(program->on_host);
  module_destroy(program->module);
  options_destroy(&program->options);
  free(program);
  recycler_remove_user(/*held_much=*/was_planned);
}

const Module *program_module(const Program *program) {
  return program->module;
}

const Options *program_options(const Program *program) {
  return &program->options;
}

bool program_may_use_npu(const Program *program) {
  return program->may_use_npu;
}

size_t program_temporary_bytes(const Program *program) {
  return host_program_temporary_bytes(program->on_host);
}

/* One run or visit. */
typedef struct {
  Program *program;
  Blob *const *arguments;
  Caller caller;
  Runner *runner;
  ProgramVisitor visitor;
  void *context;
} Visit;

static PlanRequest request_of(const Visit *visit) {
  Program *program = visit->program;
  return (PlanRequest){program->module, &program->options, &program->history, visit->caller.cancelled};
}

static Status runner_fill(Runner *runner, PlanRequest request, const Frozen *frozen) {
  Arena *arena = &runner->arena;
  runner->generation = frozen->generation;
  runner->frozen = NEW_ARRAY(arena, Blob *, frozen->count);
  for (int i = 0; i < frozen->count; i++) {
    if (frozen->blobs[i]) runner->frozen[i] = blob_give_to_arena(arena, blob_retain(frozen->blobs[i]));
  }
  TRY(plan_make(arena, &request, runner->frozen, &runner->plan));
  int count = runner->plan.placed.graphs.count;
  runner->launches = NEW_ARRAY(arena, Launch *, count);
  for (int i = 0; i < count; i++) runner->launches[i] = launch_create(arena, request, &runner->plan, i);
  if (!count) return OK;
  Arena *scratch = arena_child(arena);
  runner->plan_digest = plan_digest(scratch, &runner->plan);
  arena_clear(scratch);
  runner->is_plain = NEW_ARRAY(arena, bool, frozen->count);
  bool is_verified = request.options->verify != VERIFY_OFF; /* an array that stays plain is scanned by every call */
  for (int i = 0; i < frozen->count; i++) runner->is_plain[i] = is_verified && !frozen->blobs[i];
  return host_compile_in(arena, runner->plan.host_region, &runner->host);
}

/* A warm-up on zeros or ones vouches only for calls on the like, so verdicts are about which arguments were plain. */
static Digest update_subject(Runner *runner, Values params, Blob *const *arguments) {
  bool has_changed = digest_equal(runner->subject, (Digest){0});
  FOR_EACH (param, params) {
    if (!runner->is_plain[param_index] || is_one_number(param->type, arguments[param_index])) continue;
    runner->is_plain[param_index] = false;
    has_changed = true;
  }
  if (!has_changed) return runner->subject;
  Hasher hasher = {0};
  hasher_add(&hasher, &runner->plan_digest, sizeof runner->plan_digest);
  hasher_add(&hasher, runner->is_plain, (size_t)params.count * sizeof(bool));
  runner->is_new = true;
  return runner->subject = hasher_digest(&hasher);
}

static Status update_plan(void *context) {
  Visit *visit = context;
  Program *program = visit->program;
  PlanRequest request = request_of(visit);
  program->has_begun_to_plan = true;
  TRY(frozen_update(&program->frozen, &request, visit->arguments));
  const Runner *old = program->runner;
  if (old && old->generation == program->frozen.generation && old->plan.ban_count == program->history.ban_count)
    return OK;
  runner_release(program->runner);
  program->runner = NULL;
  visit->runner = calloc(1, sizeof(Runner));
  if (!visit->runner) return status_out_of_memory();
  visit->runner->references = 1;
  int64_t start = trace_begin();
  TRY(runner_fill(visit->runner, request, &program->frozen));
  trace_end(start, "compile NPU graphs", program->module->name);
  if (!visit->visitor) watch_for_many_shapes(program->module, &visit->runner->plan);
  program->runner = visit->runner;
  return OK;
}

/* Sets `visit->runner` to a new reference, or to NULL if there is no plan. */
static Status acquire_runner(Visit *visit) {
  Program *program = visit->program;
  pthread_mutex_lock(&program->mutex);
  Status status = program->may_use_npu ? arena_guard(update_plan, visit) : OK;
  if (status) runner_release(visit->runner);
  visit->runner = status ? NULL : program->runner;
  if (visit->runner) visit->runner->references++;
  if (visit->runner && visit->runner->host && !visit->visitor)
    visit->caller.subject = update_subject(visit->runner, program->module->main->params, visit->arguments);
  pthread_mutex_unlock(&program->mutex);
  return status;
}

static Status run_launch(void *context, const Node *node, Blob *const *inputs, Blob **outputs) {
  Visit *visit = context;
  return launch_run(visit->runner->launches[node_int(node, ATTR_INDEX)], &visit->caller, inputs, outputs);
}

static void release_all(Blob *const *blobs, Values values) {
  for (int i = 0; i < values.count; i++) blob_release(blobs[i]);
}

/* Keeps the arguments and the callbacks' replies, so that the call can be verified if one of its launches was. */
static Status run_and_verify(Visit *visit, HostContext context, Blob **arguments, Blob **results) {
  Runner *runner = visit->runner;
  const Region *main = visit->program->module->main;
  Blob **kept = calloc((size_t)main->params.count + 1, sizeof(Blob *));
  if (!kept) {
    release_all(arguments, main->params);
    return status_out_of_memory();
  }
  for (int i = 0; i < main->params.count; i++) kept[i] = blob_retain(arguments[i]);
  Replay replay;
  context = replay_begin(&replay, context);
  Status status = host_run(runner->host, &context, arguments, results);
  runner->is_new = false;
  bool is_due = atomic_exchange(&runner->is_owed, false) || visit->caller.has_verified;
  bool is_short = visit->caller.launch_count <= runner->plan.placed.graphs.count + MOST_REPEATED_LAUNCHES;
  if (!status && is_due && is_short && !replay.is_incomplete) {
    status = verify_call(&(FinishedCall){request_of(visit), &runner->plan, runner->launches, visit->caller,
                                         runner->frozen, kept, &replay, results});
    if (status) release_all(results, main->results);
  }
  replay_clear(&replay);
  release_all(kept, main->params);
  free((void *)kept);
  return status;
}

static Status run_plan(Visit *visit, HostContext context, Blob **arguments, Blob **results) {
  const Program *program = visit->program;
  Runner *runner = visit->runner;
  if (!runner->host) return host_run(program->on_host, &context, arguments, results);
  context.launch = run_launch;
  context.launcher = visit;
  Verify mode = program->options.verify;
  bool is_likely_due = mode == VERIFY_ALWAYS || runner->is_new || runner->is_owed;
  if (mode != VERIFY_OFF && (is_likely_due || program->is_cheap_to_repeat))
    return run_and_verify(visit, context, arguments, results);
  Status status = host_run(runner->host, &context, arguments, results);
  if (visit->caller.has_verified) runner->is_owed = true;
  return status;
}

Status program_run(Program *program, const HostContext *context, Blob **arguments, Blob **results) {
  if (!program->may_use_npu) return host_run(program->on_host, context, arguments, results);
  HostContext given = context ? *context : (HostContext){0};
  Visit visit = {program, arguments, {given.cancelled}};
  const char *work = program->has_begun_to_plan ? "Checking" : "Compiling and checking";
  Progress *progress = atomic_exchange(&program->has_run, true) ? NULL : progress_begin(work, program->module->name);
  Status status = acquire_runner(&visit);
  if (status) {
    release_all(arguments, program->module->main->params);
  } else {
    status = run_plan(&visit, given, arguments, results);
    runner_release(visit.runner);
  }
  progress_end(progress);
  return status;
}

bool program_is_unprepared(const Program *program) {
  return program->may_use_npu && !program->has_begun_to_plan;
}

Status program_prepare(Program *program, Blob *const *arguments, const atomic_bool *cancelled) {
  Visit visit = {program, arguments, {cancelled}};
  Progress *progress = progress_begin("Compiling", program->module->name);
  Status status = acquire_runner(&visit);
  runner_release(visit.runner);
  progress_end(progress);
  return status;
}

static Status call_visitor(void *context) {
  const Visit *visit = context;
  const Runner *runner = visit->runner;
  ProgramView view = {request_of(visit), runner ? &runner->plan : NULL, runner && runner->host ? runner->frozen : NULL};
  if (runner) view.launches = runner->launches;
  return visit->visitor(visit->context, &view);
}

Status program_visit(Program *program, Blob *const *arguments, const atomic_bool *cancelled, ProgramVisitor visitor,
                     void *context) {
  Visit visit = {program, arguments, {cancelled}, .visitor = visitor, .context = context};
  TRY(acquire_runner(&visit));
  Status status = arena_guard(call_visitor, &visit);
  runner_release(visit.runner);
  return status;
}
