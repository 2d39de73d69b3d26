/* One pool of threads for the whole process, started at its first use. */
#pragma once

#include <stdint.h>

#include "base/status.h"

/* Does the items from `start` up to `stop`. */
typedef Status (*ParallelTask)(const void *context, int64_t start, int64_t stop);

/* Covers `count` items with calls of `task`, and returns one of their failures, if any. `cost` is about how many
 * nanoseconds 1,000 items take. The calling thread works too, and works alone when the job is small or the pool is
 * busy, so this is safe from any thread and from a task. Tasks run in the caller's floating-point mode, and with its
 * workspace. */
MUST_USE Status parallel_for(int64_t count, int64_t cost, ParallelTask task, const void *context);

/* How many threads share a large job, the caller included. */
int parallel_width(void);
