/* The process's one worker thread, which runs tasks in the order of their submission. Safe from any thread.
 *
 * A task depends only on earlier ones and never runs Python, so the worker cannot deadlock with the interpreter. */
#pragma once

#include <stdatomic.h>

#include "runtime/event.h"

typedef struct Task {
  /* Does the work and frees the task. It is called even when the queue is stopping, with `cancelled` true. */
  Status (*run)(struct Task *task, const atomic_bool *cancelled);
  Event *done; /* the queue finishes it with the status of `run`, and releases it */
  struct Task *next;
} Task;

/* Does nothing if the worker is running. */
MUST_USE Status queue_start(void);

/* Cancels what is queued or running, waits for the worker to end, and readies QNN for the exit. */
void queue_stop(void);

/* Takes `task`. While the worker is stopped, the task runs on the calling thread. */
void queue_submit(Task *task);

/* Takes `task`, and runs it at once on the calling thread, where it may call Python, and Ctrl+C cancels it. */
void queue_bypass(Task *task);

/* A new reference to the event of the newest task, after which every earlier one has finished too. */
Event *queue_newest_event(void);
