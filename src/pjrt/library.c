#include "pjrt/library.h"

#include <string.h>

#include "jax_qnn.h"

#define ROW(name) \
  { #name, (DynamicFunction)jax_qnn_##name }

DynamicFunction library_function(const char *name) {
  static const struct {
    const char *name;
    DynamicFunction function;
  } ROWS[] = {ROW(status_code),         ROW(runtime_create),    ROW(runtime_destroy), ROW(model_open),
              ROW(model_destroy),       ROW(model_description), ROW(model_function),  ROW(model_state),
              ROW(model_find_function), ROW(function_name),     ROW(function_input),  ROW(function_output),
              ROW(state_create),        ROW(state_destroy),     ROW(state_reset),     ROW(state_write),
              ROW(state_read),          ROW(call_create),       ROW(call_destroy),    ROW(call_bind_input),
              ROW(call_bind_output),    ROW(call_run),          ROW(call_cancel),     ROW(call_report)};
  for (int i = 0; i < COUNT_OF(ROWS); i++) {
    if (!strcmp(ROWS[i].name, name)) return ROWS[i].function;
  }
  return NULL;
}
