/* Statuses, options, and the functions that concern the whole process. */
#include <string.h>

#include "base/log.h"
#include "library/objects.h"

#define SAME_CODE(shown, own) _Static_assert(JAX_QNN_##shown - STATUS_##own == 0, "the public codes are ours")
SAME_CODE(CANCELLED, CANCELLED);
SAME_CODE(INVALID_ARGUMENT, INVALID);
SAME_CODE(NOT_FOUND, NOT_FOUND);
SAME_CODE(OUT_OF_MEMORY, EXHAUSTED);
SAME_CODE(PRECONDITION, PRECONDITION);
SAME_CODE(OUT_OF_RANGE, OUT_OF_RANGE);
SAME_CODE(UNSUPPORTED, UNIMPLEMENTED);
SAME_CODE(INTERNAL, INTERNAL);
SAME_CODE(UNAVAILABLE, UNAVAILABLE);
SAME_CODE(DAMAGED, DATA_LOSS);

int jax_qnn_status_code(JaxQnnStatus status) {
  return status ? (int)status_code(from_public(status)) : JAX_QNN_OK;
}

const char *jax_qnn_status_message(JaxQnnStatus status) {
  return status ? status_message(from_public(status)) : "";
}

void jax_qnn_status_destroy(JaxQnnStatus status) {
  status_destroy(from_public(status));
}

void jax_qnn_set_log_handler(void (*handler)(const char *line)) {
  log_set_sink(handler);
}

void jax_qnn_shutdown(void) {
  qnn_prepare_to_exit();
}

Status null_argument(const char *function, const char *name) {
  return status_error(STATUS_INVALID, "%s: %s is NULL", function, name);
}

Status read_choice(JaxQnnOption option, const char *const *values, int *choice) {
  char valid[64] = "";
  for (*choice = 0; values[*choice]; ++*choice) {
    if (!strcmp(option.value, values[*choice])) return OK;
    size_t length = strlen(valid);
    (void)snprintf(valid + length, sizeof valid - length, "%s%s", length ? ", " : "", values[*choice]);
  }
  return status_error(STATUS_INVALID, "option %s: unknown value '%s'; the valid ones are %s", option.name, option.value,
                      valid);
}
