#include "pjrt/capture.h"

#include <stdlib.h>

static _Thread_local bool is_wanted;
static _Thread_local Captured *captured;

void capture_next_call(void) {
  is_wanted = true;
}

bool capture_is_wanted(void) {
  return is_wanted;
}

Captured *capture_take(void) {
  Captured *call = captured;
  captured = NULL;
  is_wanted = false;
  return call;
}

Status capture_call(Executable *executable, Array *const *arrays) {
  is_wanted = false;
  size_t count = executable->parameters.count;
  Captured *call = calloc(1, sizeof *call + (2 * count * sizeof(void *)));
  if (!call) return status_out_of_memory();
  call->executable = executable_retain(executable);
  call->count = count;
  call->arguments = (Blob **)(call->inputs + count);
  for (size_t i = 0; i < count; i++) {
    Status status = array_acquire(arrays[i], &call->inputs[i]);
    if (!status) continue;
    captured_destroy(call);
    return status_context(status, "argument %zu", i);
  }
  captured = call;
  return status_error(STATUS_CANCELLED, "the call was captured instead of run");
}

Status captured_await(Captured *call, const atomic_bool *cancelled) {
  for (size_t i = 0; i < call->count; i++) {
    TRY(event_await_unless(call->inputs[i]->ready, cancelled));
    call->arguments[i] = call->inputs[i]->blob;
  }
  return OK;
}

void captured_destroy(Captured *call) {
  if (!call) return;
  for (size_t i = 0; i < call->count; i++) buffer_release(call->inputs[i]);
  executable_release(call->executable);
  free(call);
}
