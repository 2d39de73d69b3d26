/* A function with its arrays bound, and one run of it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/workspace.h"
#include "library/objects.h"

typedef struct {
  Blob view;    /* of the caller's array or of `buffer`. Being borrowed, it is never overwritten */
  Blob *buffer; /* NULL until it is asked for */
  bool is_bound;
} Binding;

struct JaxQnnCall {
  Arena arena;
  const JaxQnnFunction *function;
  const LoadedPlan *plan;
  Binding *inputs;     /* these two go by the ports that the caller sees, */
  void **destinations; /* and the next three by all of them */
  Blob **arguments, **fresh;
  Blob **results; /* of the last run that succeeded */
  JaxQnnReport report;
  Workspace workspace;
  atomic_bool is_running, cancelled;
};

static void release_all(Blob **blobs, int count) {
  for (int i = 0; i < count; i++) {
    blob_release(blobs[i]);
    blobs[i] = NULL;
  }
}

static Status make_room(void *context) {
  JaxQnnCall *call = context;
  Arena *arena = &call->arena;
  const StoredFunction *stored = call->function->stored;
  call->inputs = NEW_ARRAY(arena, Binding, call->function->inputs.count);
  call->destinations = NEW_ARRAY(arena, void *, call->function->outputs.count);
  call->arguments = NEW_ARRAY(arena, Blob *, stored->inputs.count);
  call->fresh = NEW_ARRAY(arena, Blob *, stored->outputs.count);
  call->results = NEW_ARRAY(arena, Blob *, stored->outputs.count);
  return OK;
}

JaxQnnStatus jax_qnn_call_create(const JaxQnnFunction *function, JaxQnnCall **call) {
  REQUIRE_POINTER(call);
  *call = NULL;
  REQUIRE_POINTER(function);
  const LoadedPlan *plan = NULL;
  Status status = function_load((JaxQnnFunction *)function, &plan);
  if (status) return to_public(status);
  JaxQnnCall *made = malloc(sizeof *made);
  if (!made) return to_public(status_out_of_memory());
  *made = (JaxQnnCall){.function = function, .plan = plan, .report = plan->report, .workspace = WORKSPACE_EMPTY};
  model_retain(function->model);
  status = arena_guard(make_room, made);
  if (status) jax_qnn_call_destroy(made);
  *call = status ? NULL : made;
  return to_public(status);
}

void jax_qnn_call_destroy(JaxQnnCall *call) {
  if (!call) return;
  if (call->results) release_all(call->results, call->function->stored->outputs.count);
  for (int i = 0; call->inputs && i < call->function->inputs.count; i++) blob_release(call->inputs[i].buffer);
  workspace_clear(&call->workspace);
  arena_clear(&call->arena);
  jax_qnn_model_destroy(call->function->model);
  free(call);
}

/* ---- Binding */

static void bind_input(JaxQnnCall *call, int index, const void *data) {
  blob_init_view(&call->inputs[index].view, data, call->function->inputs.at[index].shown.bytes);
  call->inputs[index].is_bound = true;
}

JaxQnnStatus jax_qnn_call_bind_input(JaxQnnCall *call, int index, const JaxQnnType *type, const void *data) {
  REQUIRE_POINTER(call);
  REQUIRE_POINTER(type);
  Status status = check_array(call->function->inputs, "input", index, type, data);
  if (!status) bind_input(call, index, data);
  return to_public(status);
}

JaxQnnStatus jax_qnn_call_bind_output(JaxQnnCall *call, int index, const JaxQnnType *type, void *data) {
  REQUIRE_POINTER(call);
  REQUIRE_POINTER(type);
  Status status = check_array(call->function->outputs, "output", index, type, data ? data : call);
  if (!status) call->destinations[index] = data;
  return to_public(status);
}

/* A blob of a size that a loaded graph takes comes from the NPU's pool; see qnn/shared.h. */
static Status provide_buffer(JaxQnnCall *call, int index, void **data) {
  ShownPorts inputs = call->function->inputs;
  if (!shown_port(inputs, index))
    return status_error(STATUS_INVALID, "there is no input %d, of %d", index, inputs.count);
  Blob **buffer = &call->inputs[index].buffer;
  if (!*buffer) {
    TRY(blob_create(inputs.at[index].shown.bytes, buffer));
    memset((*buffer)->data, 0, (*buffer)->size);
  }
  *data = (*buffer)->data;
  bind_input(call, index, *data);
  return OK;
}

JaxQnnStatus jax_qnn_call_input_buffer(JaxQnnCall *call, int index, void **data) {
  REQUIRE_POINTER(data);
  *data = NULL;
  REQUIRE_POINTER(call);
  return to_public(provide_buffer(call, index, data));
}

/* ---- Running */

/* Whether the port's range rules out any value of its type. */
static bool has_limits(const Port *port) {
  if (!dtype_is_integer(port->type.dtype)) return isfinite(port->low) || isfinite(port->high);
  bool is_signed = dtype_kind(port->type.dtype) == KIND_SIGNED;
  double values = ldexp(1, dtype_bits(port->type.dtype));
  double lowest = is_signed ? -values / 2 : 0;
  return port->low > lowest || port->high < lowest + values - 1;
}

static Status take_input(Binding *binding, const Port *port, Blob **argument) {
  if (!binding->is_bound) return status_error(STATUS_INVALID, "input %s is not bound", port->name);
  if (!has_spare_bits(port->type)) {
    *argument = blob_retain(&binding->view);
    return OK;
  }
  TRY(blob_create(binding->view.size, argument));
  copy_array(port->type, (*argument)->data, binding->view.data);
  return OK;
}

static Status gather_arguments(JaxQnnCall *call, const JaxQnnState *state) {
  const JaxQnnFunction *function = call->function;
  FOR_EACH (input, function->inputs)
    TRY(take_input(&call->inputs[input_index], input.port, &call->arguments[input.position]));
  FOR_EACH (use, function->stored->states) {
    if (use.input < 0 || !state) continue;
    blob_release(call->arguments[use.input]);
    call->arguments[use.input] = blob_retain(state->arrays[use.state]);
  }
  FOR_EACH (port, function->stored->inputs) {
    if (!function->model->options.has_checks || !has_limits(&port)) continue;
    TRY(check_range(&port, call->arguments[port_index]->data, port.low, port.high,
                    "the export assumed; see ranges= of jax_qnn.export"));
  }
  return OK;
}

static bool is_array_of(const JaxQnnState *state, const Blob *blob) {
  for (int i = 0; state && i < state->model->states.count; i++) {
    if (state->arrays[i] == blob) return true;
  }
  return false;
}

/* A function may return an argument as it is. The caller may then change that, so the call keeps a copy. */
static Status detach_results(JaxQnnCall *call, const JaxQnnState *state) {
  for (Blob **result = call->fresh; result < call->fresh + call->function->stored->outputs.count; result++) {
    if (!(*result)->give_back && !is_array_of(state, *result)) continue;
    Blob *copy = NULL;
    TRY(blob_create_copy((*result)->data, (*result)->size, &copy));
    blob_release(*result);
    *result = copy;
  }
  return OK;
}

static Status compute(JaxQnnCall *call, JaxQnnState *state) {
  const StoredFunction *stored = call->function->stored;
  TRY(gather_arguments(call, state));
  Launcher launcher = {call->function, call->plan, &call->report};
  HostContext context = {.launch = launch_guarded, .launcher = &launcher, .cancelled = &call->cancelled};
  Status status = host_run(call->plan->main, &context, call->arguments, call->fresh);
  memset((void *)call->arguments, 0, (size_t)stored->inputs.count * sizeof(Blob *)); /* it has consumed them */
  if (status) memset((void *)call->fresh, 0, (size_t)stored->outputs.count * sizeof(Blob *));
  TRY(status);
  TRY(detach_results(call, state));
  return state ? state_apply(state, stored, call->fresh) : OK;
}

static void publish(JaxQnnCall *call) {
  Blob **older = call->results;
  call->results = call->fresh;
  call->fresh = older;
  FOR_EACH (output, call->function->outputs) {
    void *destination = call->destinations[output_index];
    if (destination) memcpy(destination, call->results[output.position]->data, output.shown.bytes);
  }
}

static Status run(JaxQnnCall *call, JaxQnnState *state) {
  const StoredFunction *stored = call->function->stored;
  call->cancelled = false;
  call->report = call->plan->report;
  Workspace *outer = workspace_enter(&call->workspace);
  Status status = compute(call, state);
  if (!status) publish(call);
  release_all(call->arguments, stored->inputs.count);
  release_all(call->fresh, stored->outputs.count);
  workspace_enter(outer);
  bool had_to_use_host =
      call->report.verifications || (call->report.host_runs && call->report.device != JAX_QNN_ON_HOST);
  if (status || had_to_use_host) workspace_clear(&call->workspace); /* the next run will hardly need as much */
  return status;
}

static Status run_with_state(JaxQnnCall *call, JaxQnnState *state) {
  const JaxQnnFunction *function = call->function;
  if (state && state->model != function->model) return status_error(STATUS_INVALID, "the state is of another model");
  if (!function->stored->states.count) return run(call, NULL);
  if (!state) return status_error(STATUS_INVALID, "%s keeps state, and state is NULL", function->stored->name);
  TRY(state_acquire(state));
  Status status = run(call, state);
  state_release(state);
  return status;
}

JaxQnnStatus jax_qnn_call_run(JaxQnnCall *call, JaxQnnState *state) {
  REQUIRE_POINTER(call);
  if (atomic_exchange(&call->is_running, true))
    return to_public(status_error(STATUS_PRECONDITION, "another thread is running the call; give each thread its own"));
  Status status = run_with_state(call, state);
  call->is_running = false;
  return to_public(status);
}

void jax_qnn_call_cancel(JaxQnnCall *call) {
  if (call) call->cancelled = true;
}

const void *jax_qnn_call_output(const JaxQnnCall *call, int index) {
  if (!call || !shown_port(call->function->outputs, index)) return NULL;
  const Blob *result = call->results[call->function->outputs.at[index].position];
  return result ? result->data : NULL;
}

const JaxQnnReport *jax_qnn_call_report(const JaxQnnCall *call) {
  return call ? &call->report : NULL;
}
