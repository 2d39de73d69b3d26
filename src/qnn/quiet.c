#include "qnn/quiet.h"

#include <stdbool.h>
#include <stdio.h>

#include "base/log.h"
#include "base/os.h"

#ifdef __GLIBC__

/* glibc lets `stdout` and `stderr` be assigned. A filter is never closed, since another thread may still hold it. */
typedef struct {
  FILE **variable;
  FILE *filter;
  _Atomic(FILE *) real;
} FilteredStream;

/* QAIRT 2.51 prints its banner to the first, and 2.47 to the second. */
static FilteredStream streams[] = {{&stdout}, {&stderr}};
static _Thread_local bool is_quiet;

/* A filter has no buffer, so this runs on the thread that printed. */
static ssize_t route(void *context, const char *text, size_t size) {
  if (is_quiet && !log_is_on(LOG_DEBUG)) return (ssize_t)size;
  FILE *real = is_quiet ? streams[1].real : ((FilteredStream *)context)->real;
  size_t written = fwrite(text, 1, size, real);
  return fflush(real) ? 0 : (ssize_t)written;
}

void quiet_begin(void) {
  if (os_is_guest()) return;
  is_quiet = true;
  for (FilteredStream *stream = streams; stream < streams + COUNT_OF(streams); stream++) {
    if (!stream->filter || *stream->variable != stream->filter) stream->real = *stream->variable;
    if (!stream->filter) {
      stream->filter = fopencookie(stream, "w", (cookie_io_functions_t){.write = route});
      if (stream->filter) (void)setvbuf(stream->filter, NULL, _IONBF, 0);
    }
    if (stream->filter) *stream->variable = stream->filter;
  }
}

void quiet_end(void) {
  if (os_is_guest()) return;
  for (FilteredStream *stream = streams; stream < streams + COUNT_OF(streams); stream++) {
    if (*stream->variable == stream->filter) *stream->variable = stream->real;
  }
  is_quiet = false;
}

#else /* Other C libraries have no stream that can be swapped. */

void quiet_begin(void) {
}

void quiet_end(void) {
}

#endif
