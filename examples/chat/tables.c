#include "tables.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void complain(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)fputs("error: ", stderr);
  (void)vfprintf(stderr, format, arguments);
  (void)fputc('\n', stderr);
  va_end(arguments);
}

void check(JaxQnnStatus status) {
  if (!status) return;
  complain("%s", jax_qnn_status_message(status));
  jax_qnn_status_destroy(status);
  exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (memory) return memory;
  complain("out of memory");
  exit(EXIT_FAILURE);
}

Callable open_callable(const JaxQnnModel *model, const char *name) {
  Callable callable = {0};
  check(jax_qnn_model_find_function(model, name, NULL, 0, &callable.function));
  check(jax_qnn_call_create(callable.function, &callable.call));
  return callable;
}

Callable open_tables(const JaxQnnModel *model) {
  Callable tables = open_callable(model, "tables");
  check(jax_qnn_call_run(tables.call, NULL));
  return tables;
}

const void *find_table(Callable tables, const char *name, size_t *length) {
  for (int index = 0; index < jax_qnn_function_output_count(tables.function); index++) {
    const JaxQnnPort *port = jax_qnn_function_output(tables.function, index);
    if (strcmp(port->name, name) != 0) continue;
    if (length) *length = (size_t)port->type.shape[0];
    return jax_qnn_call_output(tables.call, index);
  }
  complain("the bundle has no table \"%s\". Export it with the Python files that came with this program", name);
  exit(EXIT_FAILURE);
}
