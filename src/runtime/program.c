#include "runtime/program.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/recycler.h"
#include "base/trace.h"
#include "host/call.h"
#include "runtime/frozen.h"
#include "runtime/launch.h"

/* A plan with all that its runs need. A run holds a reference, so a new plan can replace it at any time. */
typedef struct {
  atomic_int references;
  Arena arena;
  Blob **frozen;
  int generation; /* of the frozen arguments */
  Plan plan;
  const HostProgram *host;
  Launch **launches;
} Runner;

struct Program {
  Module *module;
  Options options;
  HostProgram *on_host; /* the whole program, as JAX wrote it */
  bool may_use_npu;
  History history;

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
  const atomic_bool *cancelled;
  Runner *runner;
  ProgramVisitor visitor;
  void *context;
} Visit;

static PlanRequest request_of(const Visit *visit) {
  Program *program = visit->program;
  return (PlanRequest){program->module, &program->options, &program->history, visit->cancelled};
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
  return count ? host_compile_in(arena, runner->plan.host_region, &runner->host) : OK;
}

static Status update_plan(void *context) {
  Visit *visit = context;
  Program *program = visit->program;
  PlanRequest request = request_of(visit);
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
  pthread_mutex_unlock(&program->mutex);
  return status;
}

static Status run_launch(void *context, const Node *node, Blob *const *inputs, Blob **outputs) {
  const Visit *visit = context;
  return launch_run(visit->runner->launches[node_int(node, ATTR_INDEX)], visit->cancelled, inputs, outputs);
}

Status program_run(Program *program, const HostContext *context, Blob **arguments, Blob **results) {
  if (!program->may_use_npu) return host_run(program->on_host, context, arguments, results);
  HostContext with_npu = context ? *context : (HostContext){0};
  Visit visit = {program, arguments, with_npu.cancelled};
  Status status = acquire_runner(&visit);
  if (status) {
    for (int i = 0; i < program->module->main->params.count; i++) blob_release(arguments[i]);
    return status;
  }
  with_npu.launch = run_launch;
  with_npu.launcher = &visit;
  status = host_run(visit.runner->host ? visit.runner->host : program->on_host, &with_npu, arguments, results);
  runner_release(visit.runner);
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
  Visit visit = {program, arguments, cancelled, .visitor = visitor, .context = context};
  TRY(acquire_runner(&visit));
  Status status = arena_guard(call_visitor, &visit);
  runner_release(visit.runner);
  return status;
}
