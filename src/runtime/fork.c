#include "runtime/fork.h"

#include "base/os.h"

static bool is_forked;

static void note_fork(void) {
  is_forked = true;
}

static void watch_for_forks(void) {
  os_on_fork(note_fork);
}

Status check_not_forked(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_for_forks);
  if (!is_forked) return OK;
  return status_error(STATUS_PRECONDITION,
                      "the qnn device cannot be used after fork(). Start child processes with "
                      "multiprocessing.get_context(\"spawn\")");
}

bool process_is_forked(void) {
  return is_forked;
}
