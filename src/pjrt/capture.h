/* Catches a call on its way into an executable, so that a report or an export gets the program and the arguments
 * exactly as JAX passes them. */
#pragma once

#include "pjrt/array.h"
#include "pjrt/executable.h"

/* A call that was not run. It holds a reference to everything that it names. */
typedef struct {
  Executable *executable;
  size_t count;
  Blob **arguments; /* set by captured_await() */
  Buffer *inputs[];
} Captured;

/* The next execution on this thread runs nothing and donates nothing. It is kept for capture_take(), and fails. */
void capture_next_call(void);

/* Ends the capture. Returns the call, or NULL if nothing was executed. */
Captured *capture_take(void);

/* While the first is true, an execution calls the second instead of running, and returns its failure. */
bool capture_is_wanted(void);
MUST_USE Status capture_call(Executable *executable, Array *const *arrays);

/* Waits for the arguments, as event_await_unless() does. */
MUST_USE Status captured_await(Captured *call, const atomic_bool *cancelled);
void captured_destroy(Captured *call); /* accepts NULL */
