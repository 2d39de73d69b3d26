#include "runtime/event.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/interrupt.h"
#include "base/os.h"
#include "runtime/fork.h"

typedef struct Listening {
  struct Listening *next;
  EventListener listener;
  void *context;
} Listening;

struct Event {
  atomic_int references;
  atomic_bool is_finished;
  Status status; /* written before is_finished */
  Listening *listeners;
};

static Event done = {.is_finished = true};

/* Few threads ever wait, so all events share one lock and one condition. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t some_event_finished = PTHREAD_COND_INITIALIZER;

Status event_create(Event **event) {
  *event = calloc(1, sizeof **event);
  if (!*event) return status_out_of_memory();
  atomic_init(&(*event)->references, 1);
  return OK;
}

Event *event_done(void) {
  return &done;
}

Event *event_retain(Event *event) {
  if (event != &done) atomic_fetch_add_explicit(&event->references, 1, memory_order_relaxed);
  return event;
}

void event_release(Event *event) {
  if (!event || event == &done || atomic_fetch_sub_explicit(&event->references, 1, memory_order_acq_rel) != 1) return;
  status_destroy(event->status);
  free(event);
}

void event_finish(Event *event, Status status) {
  pthread_mutex_lock(&lock);
  event->status = status;
  event->is_finished = true;
  Listening *listening = event->listeners;
  pthread_mutex_unlock(&lock);
  pthread_cond_broadcast(&some_event_finished);
  while (listening) {
    Listening *next = listening->next;
    listening->listener(status_copy(status), listening->context);
    free(listening);
    listening = next;
  }
}

bool event_is_ready(const Event *event) {
  return event->is_finished || process_is_forked();
}

bool event_has_succeeded(const Event *event) {
  return event->is_finished && !event->status;
}

Status event_await(Event *event) {
  if (!event->is_finished) {
    TRY(check_not_forked());
    pthread_mutex_lock(&lock);
    while (!event->is_finished) pthread_cond_wait(&some_event_finished, &lock);
    pthread_mutex_unlock(&lock);
  }
  return status_copy(event->status);
}

bool event_wait_for(Event *event, int milliseconds) {
  if (event_is_ready(event)) return true;
  double deadline = os_seconds() + (milliseconds / 1e3);
  pthread_mutex_lock(&lock);
  while (!event->is_finished && milliseconds > 0 && os_wait_for(&some_event_finished, &lock, milliseconds)) {
    milliseconds = (int)((deadline - os_seconds()) * 1e3);
  }
  pthread_mutex_unlock(&lock);
  return event->is_finished;
}

Status event_await_unless(Event *event, const atomic_bool *cancelled) {
  while (cancelled && !event_wait_for(event, CANCEL_CHECK_MS)) {
    interrupt_poll();
    if (*cancelled) return status_error(STATUS_CANCELLED, "the wait for a result was cancelled");
  }
  return event_await(event);
}

Status event_listen(Event *event, EventListener listener, void *context) {
  if (!event_is_ready(event)) {
    Listening *listening = malloc(sizeof *listening);
    if (!listening) return status_out_of_memory();
    pthread_mutex_lock(&lock);
    bool is_pending = !event->is_finished;
    if (is_pending) {
      *listening = (Listening){event->listeners, listener, context};
      event->listeners = listening;
    }
    pthread_mutex_unlock(&lock);
    if (is_pending) return OK;
    free(listening);
  }
  listener(event_await(event), context);
  return OK;
}
