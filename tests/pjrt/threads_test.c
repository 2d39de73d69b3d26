/* For TSan: many threads on the whole path to the NPU, with planning, workers, the cache, freezing and launches. */
#include <pthread.h>

#include "pjrt/executable.h"
#include "pjrt/model.h"
#include "qnn/graphs.h" /* for what TSan is to ignore */
#include "scratch.h"

enum { THREADS = 8, ROUNDS = 3 };

typedef struct {
  const Model *model;
  Executable *shared;
  int index;
} Worker;

static Status count_graphs(void *count, const ProgramView *view) {
  *(int *)count = view->plan ? view->plan->placed.graphs.count : 0;
  return OK;
}

/* Plans on this thread, as a function with a callback does, while the queue's worker runs other calls. */
static Status plan_here(const Executable *executable, int gain) {
  float w[COLUMNS * COLUMNS] = {(float)gain}, x[ROWS * COLUMNS] = {0};
  Blob *arguments[2] = {0};
  int graphs = 0;
  Status status = blob_create_copy(w, sizeof w, &arguments[0]);
  if (!status) status = blob_create_copy(x, sizeof x, &arguments[1]);
  if (!status) status = program_visit(executable->program, arguments, NULL, count_graphs, &graphs);
  for (int i = 0; i < COUNT_OF(arguments); i++) blob_release(arguments[i]);
  TRY(status);
  CHECK(graphs == 1);
  return OK;
}

static void *compile_and_call(void *context) {
  const Worker *caller = context;
  void *own = NULL;
  TRY(compile(caller->model->client, caller->model->bytecode, &own));
  TRY(plan_here(own, 1 + (caller->index / 2)));
  for (int round = 0; round < ROUNDS; round++) {
    TRY(model_call(caller->model, own, 2));
    TRY(model_call(caller->model, caller->shared, (float)(1 + (caller->index % 2))));
    if (round == 1) TRY(plan_here(caller->shared, 1));
  }
  return COMMAND(loaded_executable_destroy, own);
}

static Status threads_compile_and_call_the_same_and_their_own(void *arena) {
  Model model;
  void *shared = NULL;
  TRY(model_set_up(arena, "all", scratch_folder(arena), &model));
  TRY(compile(model.client, model.bytecode, &shared));
  pthread_t threads[THREADS];
  Worker callers[THREADS];
  void *statuses[THREADS] = {0};
  for (int i = 0; i < THREADS; i++) {
    callers[i] = (Worker){&model, shared, i};
    CHECK(!pthread_create(&threads[i], NULL, compile_and_call, &callers[i]));
  }
  for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], &statuses[i]));
  for (int i = 0; i < THREADS; i++) TRY(statuses[i]);
  TRY(COMMAND(loaded_executable_destroy, shared));
  return model_tear_down(&model);
}

int main(void) {
  return RUN_TESTS(TEST(threads_compile_and_call_the_same_and_their_own));
}
