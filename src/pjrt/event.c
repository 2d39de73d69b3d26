/* PJRT events. Each is one reference to an Event of the runtime. */
#include "runtime/event.h"

#include <stdlib.h>

#include "base/log.h"
#include "pjrt/abi.h"

ENTRY(event_destroy, Command, 24) {
  event_release(args->self);
  return OK;
}

GETTER(event_is_ready, FlagQuery, Event, event_is_ready(self));

ENTRY(event_error, Command, 24) {
  return event_await(args->self);
}

ENTRY(event_await, Command, 24) {
  Status status = event_await(args->self);
  log_deliver_warnings();
  return status;
}

typedef struct {
  void (*function)(PjrtError *error, void *context);
  void *context;
} ReadyCallback;
typedef QUERY(ReadyCallback callback) OnReadyArgs;

static void call_and_free(Status status, void *context) {
  ReadyCallback *callback = context;
  callback->function(error_from_status(status), callback->context);
  free(callback);
}

ENTRY(event_on_ready, OnReadyArgs, 40) {
  if (event_is_ready(args->self)) {
    args->callback.function(error_from_status(event_await(args->self)), args->callback.context);
    return OK;
  }
  ReadyCallback *callback = malloc(sizeof *callback);
  if (!callback) return status_out_of_memory();
  *callback = args->callback;
  Status status = event_listen(args->self, call_and_free, callback);
  if (status) free(callback);
  return status;
}
