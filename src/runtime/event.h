/* Something that finishes once, with a status. Reference-counted, and safe from any thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"

typedef struct Event Event;

/* A pending event with one reference. */
MUST_USE Status event_create(Event **event);

/* An event that has already succeeded. It needs no reference, though it may be retained and released. */
Event *event_done(void);

Event *event_retain(Event *event);
void event_release(Event *event); /* accepts NULL */

/* Consumes `status`, wakes the waiters, and calls the listeners. The caller holds a reference. */
void event_finish(Event *event, Status status);

/* In the child of a fork nothing will finish a pending event, so there it counts as failed. */
bool event_is_ready(const Event *event);
bool event_has_succeeded(const Event *event);

/* Blocks until the event is ready, and returns a copy of its status. */
MUST_USE Status event_await(Event *event);

/* The same, but fails once `cancelled` (may be NULL) turns true, and calls interrupt_poll() while it waits. */
MUST_USE Status event_await_unless(Event *event, const atomic_bool *cancelled);

/* Blocks for at most that long, and returns whether the event is ready. */
bool event_wait_for(Event *event, int milliseconds);

/* Calls `listener` once the event is ready, at once if it is, with a copy of the status for it to destroy. */
typedef void (*EventListener)(Status status, void *context);
MUST_USE Status event_listen(Event *event, EventListener listener, void *context);
