/* Records timed spans for the profiler. */
#include "base/trace.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

enum { MOST_SPANS = 1 << 19 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(Trace *) current;

int64_t trace_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return ((int64_t)now.tv_sec * 1000000000) + now.tv_nsec + 1;
}

int64_t trace_begin(void) {
  return atomic_load_explicit(&current, memory_order_relaxed) ? trace_clock() : 0;
}

static Status append(void *context) {
  Trace *trace = current;
  TraceSpan span = *(const TraceSpan *)context;
  span.name = arena_printf(&trace->arena, "%s", span.name);
  if (span.detail) span.detail = arena_printf(&trace->arena, "%s", span.detail);
  PUSH(&trace->arena, trace->spans, span);
  return OK;
}

void trace_end(int64_t start, const char *name, const char *detail) {
  static int thread_count;
  static _Thread_local int thread;
  if (!start) return;
  TraceSpan span = {start, trace_clock(), 0, name, detail};
  pthread_mutex_lock(&lock);
  if (!thread) thread = ++thread_count;
  span.thread = thread;
  Trace *trace = current;
  if (trace) {
    Status status = trace->spans.count < MOST_SPANS ? arena_guard(append, &span) : status_out_of_memory();
    if (status) trace->dropped++;
    status_destroy(status);
  }
  pthread_mutex_unlock(&lock);
}

bool trace_start(Trace *trace) {
  Trace *none = NULL;
  return atomic_compare_exchange_strong(&current, &none, trace);
}

void trace_stop(const Trace *trace) {
  pthread_mutex_lock(&lock);
  if (current == trace) current = NULL;
  pthread_mutex_unlock(&lock);
}
