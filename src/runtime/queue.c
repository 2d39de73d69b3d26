#include "runtime/queue.h"

#include <pthread.h>
#include <string.h>

#include "base/interrupt.h"
#include "base/log.h"
#include "qnn/session.h"
#include "runtime/fork.h"

enum {
  WORKER_STACK_BYTES = 32 << 20,
  /* Past this many tasks, submitting waits for the oldest, so that a fast caller cannot fill memory with arguments. */
  COMFORTABLE_LENGTH = 32,
  /* No wait here is endless: the caller must get back to Python for Ctrl+C to work. */
  LONGEST_WAIT_MS = 1000,
};

static struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  Task *first, *last;
  int length;
  Event *running, *newest; /* NULL when there is none */
  pthread_t worker;
  bool has_worker;
  atomic_bool is_stopping;
} queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void *deliver_and_finish(void *delivered) {
  log_deliver_warnings();
  event_finish(delivered, OK);
  event_release(delivered);
  return NULL;
}

/* The user should have a run's warnings before its result. The handler needs Python's lock, whose holder may be waiting
 * for that result, so another thread calls it and the worker waits only so long. */
static void deliver_warnings_from_worker(void) {
  if (!log_has_warnings()) return;
  Event *delivered = NULL;
  Status status = event_create(&delivered);
  if (status) {
    status_destroy(status);
    return;
  }
  pthread_t messenger;
  if (pthread_create(&messenger, NULL, deliver_and_finish, event_retain(delivered)) == 0) {
    pthread_detach(messenger);
    event_wait_for(delivered, LONGEST_WAIT_MS);
  } else {
    event_release(delivered);
  }
  event_release(delivered);
}

/* Returns NULL once the queue is stopping and empty. */
static Task *take_task(void) {
  pthread_mutex_lock(&queue.lock);
  Event *finished = queue.running;
  if (queue.newest == finished) queue.newest = NULL;
  queue.running = NULL;
  event_release(finished);
  while (!queue.first && !queue.is_stopping) pthread_cond_wait(&queue.changed, &queue.lock);
  Task *task = queue.first;
  if (task) {
    queue.first = task->next;
    queue.length--;
    queue.running = task->done;
  } else {
    queue.has_worker = false;
  }
  pthread_mutex_unlock(&queue.lock);
  return task;
}

static void *work(void *unused) {
  for (Task *task = take_task(); task; task = take_task()) {
    Event *done = task->done;
    Status status = task->run(task, &queue.is_stopping);
    deliver_warnings_from_worker();
    event_finish(done, status);
  }
  return unused;
}

Status queue_start(void) {
  TRY(check_not_forked());
  int error = 0;
  pthread_mutex_lock(&queue.lock);
  if (!queue.has_worker && !queue.is_stopping) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    error = pthread_create(&queue.worker, &attributes, work, NULL);
    pthread_attr_destroy(&attributes);
    queue.has_worker = !error;
  }
  pthread_mutex_unlock(&queue.lock);
  return error ? status_error(STATUS_EXHAUSTED, "cannot start the worker thread: %s", strerror(error)) : OK;
}

void queue_stop(void) {
  if (process_is_forked()) return;
  pthread_mutex_lock(&queue.lock);
  bool is_first_to_stop = queue.has_worker && !atomic_exchange(&queue.is_stopping, true);
  pthread_mutex_unlock(&queue.lock);
  if (!is_first_to_stop) return;
  pthread_cond_signal(&queue.changed);
  pthread_join(queue.worker, NULL);
  queue.is_stopping = false;
  qnn_prepare_to_exit();
}

void queue_bypass(Task *task) {
  Event *done = task->done;
  InterruptWatch watch;
  interrupt_begin(&watch);
  event_finish(done, task->run(task, &watch.cancelled));
  interrupt_end(&watch);
  event_release(done);
}

void queue_submit(Task *task) {
  pthread_mutex_lock(&queue.lock);
  if (!queue.has_worker) {
    pthread_mutex_unlock(&queue.lock);
    queue_bypass(task);
    return;
  }
  task->next = NULL;
  *(queue.first ? &queue.last->next : &queue.first) = task;
  queue.last = task;
  queue.newest = task->done;
  Event *oldest = ++queue.length > COMFORTABLE_LENGTH ? event_retain(queue.first->done) : NULL;
  pthread_mutex_unlock(&queue.lock);
  pthread_cond_signal(&queue.changed);
  if (oldest) event_wait_for(oldest, LONGEST_WAIT_MS);
  event_release(oldest);
}

Event *queue_newest_event(void) {
  pthread_mutex_lock(&queue.lock);
  Event *newest = queue.newest ? event_retain(queue.newest) : event_done();
  pthread_mutex_unlock(&queue.lock);
  return newest;
}
