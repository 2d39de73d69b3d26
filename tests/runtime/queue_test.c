#include "runtime/queue.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "base/log.h"
#include "check.h"
#include "runtime/buffer.h"

enum { THREADS = 8, TASKS_EACH = 500 };

typedef Status (*Work)(void *context, const atomic_bool *cancelled);
typedef struct {
  Task task;
  Work work;
  void *context;
} TestTask;

static Status run_and_free(Task *task, const atomic_bool *cancelled) {
  TestTask copy = *(TestTask *)task;
  free(task);
  return copy.work(copy.context, cancelled);
}

/* Sets `done` to a new reference. */
static Status submit(Work work, void *context, Event **done) {
  TRY(event_create(done));
  TestTask *task = malloc(sizeof *task);
  if (!task) return status_out_of_memory();
  *task = (TestTask){{run_and_free, event_retain(*done)}, work, context};
  queue_submit(&task->task);
  return OK;
}

static Status await_and_release(Event *event) {
  Status status = event_await(event);
  event_release(event);
  return status;
}

typedef struct {
  int ran, out_of_order;
  atomic_int heard;
  struct Step {
    void *sequence;
    int position;
  } steps[TASKS_EACH];
} Sequence;

static Status take_step(void *context, const atomic_bool *cancelled) {
  (void)cancelled;
  const struct Step *step = context;
  Sequence *sequence = step->sequence;
  sequence->out_of_order += step->position != sequence->ran++;
  return OK;
}

static void count_success(Status status, void *count) {
  *(atomic_int *)count += status == OK;
  status_destroy(status);
}

static void *submit_sequence(void *context) {
  Sequence *sequence = context;
  for (int i = 0; i < TASKS_EACH; i++) {
    Event *done = NULL;
    sequence->steps[i] = (struct Step){sequence, i};
    TRY(submit(take_step, &sequence->steps[i], &done));
    TRY(event_listen(done, count_success, &sequence->heard));
    event_release(done);
  }
  return await_and_release(queue_newest_event());
}

static Status tasks_of_many_threads_run_once_and_in_order(void *arena) {
  TRY(queue_start());
  Sequence *sequences = NEW_ARRAY(arena, Sequence, THREADS);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, submit_sequence, &sequences[i]) == 0);
  for (int i = 0; i < THREADS; i++) {
    void *status = NULL;
    CHECK(pthread_join(threads[i], &status) == 0);
    TRY(status);
    CHECK(sequences[i].ran == TASKS_EACH && sequences[i].out_of_order == 0);
  }
  queue_stop();
  for (int i = 0; i < THREADS; i++) CHECK(sequences[i].heard == TASKS_EACH);
  return OK;
}

static Status spin(void *context, const atomic_bool *cancelled) {
  (void)context;
  while (!*cancelled) sched_yield();
  return status_error(STATUS_CANCELLED, "stopped");
}

static Status stopping_cancels_an_endless_task(void *arena) {
  (void)arena;
  TRY(queue_start());
  Event *done = NULL;
  TRY(submit(spin, NULL, &done));
  CHECK(!event_wait_for(done, 10));
  queue_stop();
  CHECK(event_is_ready(done) && !event_has_succeeded(done));
  CHECK_FAILS(await_and_release(done), "stopped");
  return OK;
}

static atomic_int warnings_heard;

static void hear_warning(const char *message) {
  warnings_heard += strcmp(message, "careful") == 0;
}

static Status warn(void *context, const atomic_bool *cancelled) {
  (void)context, (void)cancelled;
  log_warn("careful");
  return OK;
}

static Status a_warning_arrives_before_its_task_is_done(void *arena) {
  (void)arena;
  TRY(queue_start());
  log_set_warning_handler(hear_warning);
  Event *done = NULL;
  TRY(submit(warn, NULL, &done));
  TRY(await_and_release(done));
  CHECK(warnings_heard == 1);
  queue_stop();
  return OK;
}

static Status only_the_last_holder_of_a_buffer_may_overwrite_it(void *arena) {
  (void)arena;
  Blob *blob = NULL;
  Buffer *buffer = NULL;
  TRY(blob_create(16, &blob));
  TRY(buffer_from_blob(blob, &buffer));
  blob = buffer_into_blob(buffer_retain(buffer));
  CHECK(!blob_is_writable(blob));
  blob_release(blob);
  blob = buffer_into_blob(buffer);
  CHECK(blob_is_writable(blob));
  blob_release(blob);
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(tasks_of_many_threads_run_once_and_in_order), TEST(stopping_cancels_an_endless_task),
                   TEST(a_warning_arrives_before_its_task_is_done),
                   TEST(only_the_last_holder_of_a_buffer_may_overwrite_it));
}
