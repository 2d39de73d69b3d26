/* Running an executable. */
#include <stdlib.h>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/trace.h"
#include "pjrt/array.h"
#include "pjrt/callback.h"
#include "pjrt/capture.h"
#include "pjrt/executable.h"
#include "runtime/fork.h"
#include "runtime/queue.h"

/* Below these, a run takes about as long as handing it to the worker and hearing back. */
static const double SMALL_FLOPS = 4e5, SMALL_BYTES = 1e6;

/* From so many bytes of arguments and constants on, a first call compiles for seconds or minutes. */
static const double LARGE_MODEL_BYTES = 64e6;

/* One call of an executable. It holds a reference to everything that it names. */
typedef struct {
  Task task;
  Executable *executable;
  size_t input_count, output_count;
  Buffer **inputs, **outputs;
  Blob **arguments, **results;
  Status failure; /* of preparing it, which its results will report */
  void *storage[];
} Execution;

typedef struct {
  Header header;
  void *send_and_receive[4];
  int launch_id;
  const int64_t *kept_inputs; /* not to be donated in this call */
  size_t kept_count;
} ExecuteOptions;
static_assert(offsetof(ExecuteOptions, kept_inputs) == 56, "PJRT_ExecuteOptions");

typedef struct {
  Header header;
  Executable *executable;
  const ExecuteOptions *options;
  Array *const *const *inputs; /* these three have an entry for each device */
  size_t device_count, input_count;
  Array **const *outputs;
  Event **done; /* may be NULL */
  Device *device;
} ExecuteArgs;

static Status run_create(Executable *executable, Execution **run) {
  size_t output_count = executable->results.count;
  size_t input_count = executable->parameters.count;
  Execution *created = calloc(1, sizeof *created + 2 * (input_count + output_count) * sizeof(void *));
  if (!created) return status_out_of_memory();
  created->executable = executable_retain(executable);
  created->input_count = input_count;
  created->output_count = output_count;
  created->inputs = (Buffer **)created->storage;
  created->outputs = created->inputs + input_count;
  created->arguments = (Blob **)(created->outputs + output_count);
  created->results = created->arguments + input_count;
  *run = created;
  return OK;
}

/* Leaves the task's event to its owner. */
static void run_destroy(Execution *run) {
  for (size_t i = 0; i < run->input_count; i++) buffer_release(run->inputs[i]);
  for (size_t i = 0; i < run->output_count; i++) buffer_release(run->outputs[i]);
  executable_release(run->executable);
  status_destroy(run->failure);
  free(run);
}

/* A failed input fails the run, and so everything that depends on it. */
static Status take_arguments(Execution *run, const atomic_bool *cancelled) {
  if (cancelled && *cancelled) return status_error(STATUS_CANCELLED, "the process is exiting");
  for (size_t i = 0; i < run->input_count; i++) TRY(event_await_unless(run->inputs[i]->ready, cancelled));
  for (size_t i = 0; i < run->input_count; i++) {
    run->arguments[i] = buffer_into_blob(run->inputs[i]);
    run->inputs[i] = NULL;
  }
  return OK;
}

static void trace_step(void *unused, const Node *node, int64_t start) {
  (void)unused;
  trace_end(start, op_name(node->op), location_text(node->location).text);
}

static Status run_program(Task *task, const atomic_bool *cancelled) {
  Execution *run = (Execution *)task;
  int64_t start = trace_begin();
  HostContext context = {.callback = callback_run,
                         .cancelled = cancelled,
                         .after_step = start ? trace_step : NULL,
                         .polls_interrupts = run->executable->workload.has_callbacks};
  Status status = run->failure ? status_copy(run->failure) : take_arguments(run, cancelled);
  if (!status) status = program_run(run->executable->program, &context, run->arguments, run->results);
  for (size_t i = 0; !status && i < run->output_count; i++) run->outputs[i]->blob = run->results[i];
  trace_end(start, "run", program_module(run->executable->program)->name);
  run_destroy(run);
  return status;
}

static Status acquire_inputs(Execution *run, Array *const *arrays) {
  Values params = program_module(run->executable->program)->main->params;
  for (size_t i = 0; i < run->input_count; i++) {
    Type type = params.at[i]->type;
    if (type.dtype != DT_TOKEN && !type_equal(arrays[i]->type, type)) {
      return status_error(STATUS_INVALID, "argument %zu has another shape or type than the one compiled for", i);
    }
    TRY(status_context(array_acquire(arrays[i], &run->inputs[i]), "argument %zu", i));
  }
  return OK;
}

/* A callback runs on the caller's thread, as on JAX's CPU backend: it may then call JAX and wait for the worker. */
static bool belongs_on_this_thread(const Execution *run) {
  const Workload *workload = &run->executable->workload;
  if (workload->has_callbacks) return true;
  if (workload->has_loops || workload->flops > SMALL_FLOPS || workload->bytes_accessed > SMALL_BYTES) return false;
  for (size_t i = 0; i < run->input_count; i++) {
    if (!event_is_ready(run->inputs[i]->ready)) return false;
  }
  return !program_may_use_npu(run->executable->program);
}

static void destroy_arrays(Array **arrays, size_t count) {
  for (size_t i = 0; i < count; i++) array_destroy(arrays[i]);
}

static Status create_outputs(Execution *run, Array **arrays) {
  Executable *executable = run->executable;
  Values results = program_module(executable->program)->main->results;
  for (size_t i = 0; i < run->output_count; i++) {
    Memory *memory = &executable->device->memories[executable->results.memory_kinds[i]];
    Status status = buffer_create(run->task.done, &run->outputs[i]);
    if (!status) status = array_create(results.at[i]->type, memory, buffer_retain(run->outputs[i]), &arrays[i]);
    if (status) {
      destroy_arrays(arrays, i);
      return status;
    }
  }
  return OK;
}

static bool is_donated(const ExecuteArgs *args, size_t position) {
  Ints kept = args->options ? (Ints){(int)args->options->kept_count, args->options->kept_inputs} : NO_INTS;
  return program_module(args->executable->program)->arguments[position].is_donated &&
         !ints_contain(kept, (int64_t)position);
}

typedef struct {
  uintptr_t array;
  size_t position;
} Use;

static int compare_uses(const void *first, const void *second) {
  uintptr_t a = ((const Use *)first)->array, b = ((const Use *)second)->array;
  return (a > b) - (a < b);
}

/* Refuses f(donate(x), x), as JAX's other backends do. A training step has thousands of arguments, so they are sorted.
 */
static Status check_donations(const ExecuteArgs *args) {
  size_t count = args->input_count, first_donated = 0;
  while (first_donated < count && !is_donated(args, first_donated)) first_donated++;
  if (first_donated == count) return OK;
  Use *uses = calloc(count, sizeof *uses);
  if (!uses) return status_out_of_memory();
  for (size_t i = 0; i < count; i++) uses[i] = (Use){(uintptr_t)args->inputs[0][i], i};
  qsort(uses, count, sizeof *uses, compare_uses);
  Status status = OK;
  for (size_t i = 1; i < count && !status; i++) {
    size_t one = uses[i - 1].position, other = uses[i].position;
    if (uses[i - 1].array != uses[i].array || !(is_donated(args, one) || is_donated(args, other))) continue;
    status =
        status_error(STATUS_INVALID, "arguments %zu and %zu are the same array, which is donated. Pass a copy for one",
                     MIN(one, other), MAX(one, other));
  }
  free(uses);
  return status;
}

/* Afterwards the run holds the only reference, unless numpy or an earlier run still looks at the bytes. */
static void donate_inputs(const ExecuteArgs *args) {
  for (size_t i = 0; i < args->input_count; i++) {
    if (is_donated(args, i)) array_delete(args->inputs[0][i]);
  }
}

/* Only a run with callbacks is here for long. */
static Status run_here(Execution *run) {
  if (!run->executable->workload.has_callbacks) return run_program(&run->task, NULL);
  InterruptWatch watch;
  interrupt_begin(&watch);
  Status status = run_program(&run->task, &watch.cancelled);
  interrupt_end(&watch);
  return status;
}

static Status prepare_when_ready(Execution *run, const atomic_bool *cancelled) {
  for (size_t i = 0; i < run->input_count; i++) {
    TRY(event_await_unless(run->inputs[i]->ready, cancelled));
    run->arguments[i] = run->inputs[i]->blob;
  }
  return program_prepare(run->executable->program, run->arguments, cancelled);
}

/* A large model is compiled on the caller's thread, since on the queue it would hold up every other function. Only
 * Ctrl+C fails the call itself, and then nothing has been donated. */
static Status prepare_here(Execution *run) {
  const Executable *executable = run->executable;
  double bytes = (double)executable->parameters.bytes + (double)executable->bytecode.count;
  if (bytes < LARGE_MODEL_BYTES || !program_is_unprepared(executable->program)) return OK;
  InterruptWatch watch;
  interrupt_begin(&watch);
  Status status = prepare_when_ready(run, &watch.cancelled);
  interrupt_end(&watch);
  if (watch.cancelled) return status;
  run->failure = status;
  return OK;
}

/* Consumes `run`. */
static Status start_program(Execution *run, const ExecuteArgs *args) {
  bool runs_here = belongs_on_this_thread(run);
  Event *done = event_done();
  Status status = runs_here ? OK : event_create(&done);
  run->task = (Task){run_program, done};
  if (!status) status = create_outputs(run, args->outputs[0]);
  if (status) {
    event_release(done);
    run_destroy(run);
    return status;
  }
  donate_inputs(args);
  if (args->done) args->done[0] = event_retain(done);
  if (!runs_here) {
    queue_submit(&run->task);
    return OK;
  }
  status = run_here(run);
  if (status) destroy_arrays(args->outputs[0], args->executable->results.count);
  return status;
}

ENTRY(loaded_executable_execute, ExecuteArgs, 80) {
  TRY(check_not_forked());
  Executable *executable = args->executable;
  if (executable->is_deleted) return status_error(STATUS_INVALID, "the executable has been deleted");
  if (args->device_count != 1 || args->input_count != executable->parameters.count) {
    return status_error(STATUS_INVALID, "the executable takes %zu arguments on one device, not %zu on %zu",
                        executable->parameters.count, args->input_count, args->device_count);
  }
  if (capture_is_wanted()) return capture_call(executable, args->inputs[0]);
  TRY(check_donations(args));
  Execution *run = NULL;
  TRY(run_create(executable, &run));
  Status status = acquire_inputs(run, args->inputs[0]);
  if (!status) status = prepare_here(run);
  if (status) {
    run_destroy(run);
    return status;
  }
  status = start_program(run, args);
  log_deliver_warnings();
  return status;
}
