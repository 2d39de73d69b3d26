/* PJRT errors: a Status behind the table of methods that newer callers look for. */
#include <stdlib.h>

#include "pjrt/abi.h"

typedef struct {
  size_t struct_size, instance_size;
  const Extension *extensions;
  void (*destroy)(PjrtError *error);
  void (*message)(const PjrtError *error, const char **message, size_t *size);
  int (*code)(const PjrtError *error);
  void (*for_each_payload)(const PjrtError *error, void *visitor, void *context);
} ErrorMethods;
static_assert(sizeof(ErrorMethods) == 56, "PJRT_Error_FunctionTable");

struct PjrtError {
  const ErrorMethods *methods;
  Status status; /* NULL in the one error that needs no memory */
};

static Status status_of(const PjrtError *error) {
  return error->status ? error->status : status_out_of_memory();
}

static void destroy(PjrtError *error) {
  if (!error || !error->status) return;
  status_destroy(error->status);
  free(error);
}

static void get_message(const PjrtError *error, const char **message, size_t *size) {
  *message = status_message(status_of(error));
  *size = strlen(*message);
}

static int get_code(const PjrtError *error) {
  return (int)status_code(status_of(error));
}

static void visit_no_payloads(const PjrtError *error, void *visitor, void *context) {
  (void)error, (void)visitor, (void)context;
}

static const ErrorMethods METHODS = {
    sizeof METHODS, sizeof(const ErrorMethods *), NULL, destroy, get_message, get_code, visit_no_payloads,
};

PjrtError *error_from_status(Status status) {
  static PjrtError out_of_memory = {&METHODS};
  if (!status) return NULL;
  PjrtError *error = malloc(sizeof *error);
  if (!error) {
    status_destroy(status);
    return &out_of_memory;
  }
  *error = (PjrtError){&METHODS, status};
  return error;
}

ENTRY(error_destroy, Command, 24) {
  destroy(args->self);
  return OK;
}

ENTRY(error_message, TextQuery, 40) {
  get_message(args->self, &args->answer.at, &args->answer.count);
  return OK;
}

GETTER(error_get_code, IntQuery, PjrtError, get_code(self));

ENTRY(error_for_each_payload, Command, 24) {
  return OK;
}
