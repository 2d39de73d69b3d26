/* Calls from a running program back into Python: debug.print, pure_callback, io_callback and checkify. */
#pragma once

#include "ir/graph.h"

/* One call. `key` names the Python function, and each pointer is to a dense array of a type that Python knows. */
typedef struct {
  const char *key;
  const void *const *inputs;
  void *const *outputs;
  bool has_succeeded; /* set by the handler */
  char *error;        /* where the handler says why it failed */
  size_t error_capacity;
} CallbackCall;

typedef void (*CallbackHandler)(CallbackCall *call);

/* Process-wide. NULL makes every callback fail. */
void callback_set_handler(CallbackHandler handler);

/* For HostContext.callback. */
MUST_USE Status callback_run(void *unused, const Node *node, Blob *const *inputs, Blob **outputs);
