/* A record of what took how long, for jax.profiler. Process-wide, and safe from any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

/* Nanoseconds of a clock that never jumps. Never 0. */
int64_t trace_clock(void);

/* The start of a span, or 0 while nothing is recorded. Nearly free then. */
int64_t trace_begin(void);

/* Records the span, unless `start` is 0. Both strings are copied, and `detail` may be NULL. */
void trace_end(int64_t start, const char *name, const char *detail);

typedef struct {
  int64_t start, end;
  int thread; /* numbered from 1, by their first span */
  const char *name, *detail;
} TraceSpan;

typedef struct {
  Arena arena;
  LIST(TraceSpan) spans;
  int64_t dropped; /* those that came when it was full */
} Trace;

/* Records into `trace` until trace_stop(). Returns false if another is being recorded. */
bool trace_start(Trace *trace);
void trace_stop(const Trace *trace);
