/* The result of anything that can fail. NULL is success; a failure belongs to whoever holds it. */
#pragma once

#include "base/macros.h"

/* The numbers are PJRT's. INVALID is the caller's mistake, and UNIMPLEMENTED is our gap. */
typedef enum {
  STATUS_CANCELLED = 1,
  STATUS_UNKNOWN = 2,
  STATUS_INVALID = 3,
  STATUS_NOT_FOUND = 5,
  STATUS_EXHAUSTED = 8,
  STATUS_PRECONDITION = 9,
  STATUS_OUT_OF_RANGE = 11,
  STATUS_UNIMPLEMENTED = 12,
  STATUS_INTERNAL = 13,
  STATUS_UNAVAILABLE = 14,
  STATUS_DATA_LOSS = 15,
} StatusCode;

typedef struct Failure *Status;
#define OK ((Status)0)

/* Returns from the calling function if `call` fails. */
#define TRY(call)                      \
  do {                                 \
    Status try_status = (call);        \
    if (try_status) return try_status; \
  } while (0)

/* Never returns OK: without memory for the message, it returns status_out_of_memory(). */
MUST_USE Status status_error(StatusCode code, const char *format, ...) PRINTF_LIKE(2) __attribute__((returns_nonnull));

/* Allocates nothing. */
MUST_USE Status status_out_of_memory(void) __attribute__((returns_nonnull));

/* Consumes `status`, and returns it with "<context>: " before its message. OK stays OK. */
MUST_USE Status status_context(Status status, const char *format, ...) PRINTF_LIKE(2);

MUST_USE Status status_copy(Status status);
void status_destroy(Status status);

StatusCode status_code(Status failure);
const char *status_message(Status failure);

/* Clang's analyzer ignores returns_nonnull, and would follow paths on which a failure is OK. */
#ifdef __clang_analyzer__
static inline Status status_known_to_fail(Status status) {
  if (!status) __builtin_unreachable();
  return status;
}
#define status_error(...) status_known_to_fail(status_error(__VA_ARGS__))
#define status_out_of_memory() status_known_to_fail(status_out_of_memory())
#endif
