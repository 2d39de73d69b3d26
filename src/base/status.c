/* Makes, copies and frees failures. */
#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef status_error
#undef status_out_of_memory

struct Failure {
  StatusCode code;
  const char *message;
};

static const struct Failure OUT_OF_MEMORY = {STATUS_EXHAUSTED, "out of memory"};

Status status_out_of_memory(void) {
  return (Status)&OUT_OF_MEMORY;
}

/* The formatted text, then ": " and `cause` if there is one. The message shares the failure's allocation. */
static Status create(StatusCode code, const char *cause, const char *format, va_list args) {
  va_list again;
  va_copy(again, args);
  int measured = vsnprintf(NULL, 0, format, again);
  va_end(again);
  size_t head = (size_t)MAX(measured, 0);
  size_t tail = cause ? strlen(cause) + 2 : 0;
  struct Failure *failure = malloc(sizeof *failure + head + tail + 1);
  if (!failure) return NULL;
  char *message = (char *)(failure + 1);
  (void)vsnprintf(message, head + 1, format, args);
  if (cause) (void)snprintf(message + head, tail + 1, ": %s", cause);
  *failure = (struct Failure){code, message};
  return failure;
}

Status status_error(StatusCode code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  Status status = create(code, NULL, format, args);
  va_end(args);
  return status ? status : status_out_of_memory();
}

Status status_context(Status status, const char *format, ...) {
  if (!status) return OK;
  va_list args;
  va_start(args, format);
  Status longer = create(status->code, status->message, format, args);
  va_end(args);
  if (!longer) return status;
  status_destroy(status);
  return longer;
}

Status status_copy(Status status) {
  return status ? status_error(status->code, "%s", status->message) : OK;
}

void status_destroy(Status status) {
  if (status != &OUT_OF_MEMORY) free(status);
}

StatusCode status_code(Status failure) {
  return failure->code;
}

const char *status_message(Status failure) {
  return failure->message;
}
