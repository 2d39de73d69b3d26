#include "qnn/quiet.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

#ifdef __GLIBC__

/* glibc lets `stdout` be assigned. The filter is never closed, since another thread may still hold it. */
static FILE *filter;
static _Atomic(FILE *) real_stdout;
static _Thread_local bool is_quiet;

/* The filter has no buffer, so this runs on the thread that printed. */
static ssize_t route(void *unused, const char *text, size_t size) {
  (void)unused;
  if (!is_quiet) return (ssize_t)fwrite(text, 1, size, real_stdout);
  int length = (int)size - (size && text[size - 1] == '\n');
  if (length) log_printf(LOG_DEBUG, "QNN printed: %.*s", length, text);
  return (ssize_t)size;
}

void quiet_begin(void) {
  if (!filter) {
    filter = fopencookie(NULL, "w", (cookie_io_functions_t){.write = route});
    if (!filter) return;
    (void)setvbuf(filter, NULL, _IONBF, 0);
  }
  is_quiet = true;
  if (stdout != filter) real_stdout = stdout;
  stdout = filter;
}

void quiet_end(void) {
  if (stdout == filter) stdout = real_stdout;
  is_quiet = false;
}

#else /* Other C libraries have no stream that can be swapped. */

void quiet_begin(void) {
}

void quiet_end(void) {
}

#endif
