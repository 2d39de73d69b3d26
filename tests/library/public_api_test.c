/* The public interface, on the sample of format 1: its refusals, its allocations, and several threads on one model.
 *
 * The linker sends our own calls of malloc() and the like to the __wrap_ functions; see cmake/parts/faults.cmake. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/mapping.h"
#include "library/api.h"
#include "qnn/graphs.h" /* for what TSan is to ignore */

enum { ROWS = 4, WIDTH = 16, CACHE_ROWS = 8, THREADS = 4 };

static atomic_long allocations, failing_allocation, live_blocks;

static void *counted(void *block) {
  if (block) live_blocks++;
  return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
#define WRAP(type, name, parameters, arguments)                                           \
  type __real_##name parameters;                                                          \
  type __wrap_##name parameters;                                                          \
  type __wrap_##name parameters {                                                         \
    return ++allocations == failing_allocation ? NULL : counted(__real_##name arguments); \
  }
// clang-format off
WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(char *, strdup, (const char *text), (text))
// clang-format on

void __real_free(void *block);
void __wrap_free(void *block);
void __wrap_free(void *block) {
  if (block) live_blocks--;
  __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

#define CALL(call) TRY(from_public(call))
#define REFUSED(call, code, words)                 \
  do {                                             \
    JaxQnnStatus refusal = (call);                 \
    CHECK(jax_qnn_status_code(refusal) == (code)); \
    CHECK_FAILS(from_public(refusal), words);      \
  } while (0)

static const JaxQnnType MATRIX = {"float32", 2, (const int64_t[]){ROWS, WIDTH}};
static const JaxQnnType ROW = {"float32", 1, (const int64_t[]){WIDTH}};
static const JaxQnnType POSITION = {"int32"};

/* What one user of the model holds. */
typedef struct {
  JaxQnnRuntime *runtime;
  JaxQnnModel *model;
  JaxQnnState *state;
  JaxQnnCall *rank, *remember;
  float x[ROWS * WIDTH], ranked[ROWS * WIDTH];
  int32_t position;
} Client;

static void client_destroy(void *object) {
  Client *c = object;
  jax_qnn_runtime_destroy(c->runtime);
  jax_qnn_model_destroy(c->model); /* before its calls and its state, which any order allows */
  jax_qnn_state_destroy(c->state);
  jax_qnn_call_destroy(c->rank);
  jax_qnn_call_destroy(c->remember);
  *c = (Client){0};
}

static Status open_sample(Client *c) {
  CALL(jax_qnn_runtime_create((JaxQnnOption[]){{"soc", "SA8255"}, {"log", "error"}, {0}}, &c->runtime));
  return from_public(jax_qnn_model_open(c->runtime, SAMPLE_BUNDLE, NULL, &c->model));
}

static Status prepare(JaxQnnModel *model, Client *c) {
  const JaxQnnFunction *function = NULL;
  for (int i = 0; i < ROWS * WIDTH; i++) c->x[i] = (float)(1.5 + sin(i));
  CALL(jax_qnn_model_find_function(model, "rank", NULL, 0, &function));
  CALL(jax_qnn_call_create(function, &c->rank));
  CALL(jax_qnn_call_bind_input(c->rank, 0, &MATRIX, c->x));
  CALL(jax_qnn_call_bind_output(c->rank, 0, &MATRIX, c->ranked));
  CALL(jax_qnn_model_find_function(model, NULL, (JaxQnnType[]){ROW, POSITION}, 2, &function));
  CALL(jax_qnn_call_create(function, &c->remember));
  void *row = NULL;
  CALL(jax_qnn_call_input_buffer(c->remember, 0, &row));
  memcpy(row, c->x, WIDTH * sizeof(float));
  CALL(jax_qnn_call_bind_input(c->remember, 1, &POSITION, &c->position));
  return from_public(jax_qnn_state_create(model, &c->state));
}

static Status new_client(Arena *arena, Client **client) {
  Client *c = *client = NEW(arena, Client);
  arena_defer(arena, client_destroy, c);
  TRY(open_sample(c));
  return prepare(c->model, c);
}

static double weight(int row, int column) {
  return cos(pow((row * WIDTH) + column, 2)) / 4;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Runs both functions, and holds their first rows to those of tests/library/sample.py. */
static Status step(Client *c) {
  double hidden[WIDTH] = {0};
  double ranked = 0;
  double remembered = 0;
  for (int i = 0; i < WIDTH * WIDTH; i++)
    hidden[i % WIDTH] += sqrt((double)c->x[i / WIDTH]) * weight(i / WIDTH, i % WIDTH);
  qsort(hidden, WIDTH, sizeof *hidden, ascending);
  for (int i = 0; i < WIDTH; i++) ranked += hidden[i] * weight(i, 0);
  for (int i = 0; i < WIDTH; i++) remembered += (1.5 + sin(i)) * weight(i, 0);
  CALL(jax_qnn_call_run(c->rank, NULL));
  CHECK(fabs(c->ranked[0] - ranked) < 0.01 * MAX(1, fabs(ranked)));
  CALL(jax_qnn_call_run(c->remember, c->state));
  const float *total = jax_qnn_call_output(c->remember, 0);
  c->position++;
  CHECK(fabs(total[0] - (remembered * MIN(c->position, CACHE_ROWS))) < 0.05);
  return OK;
}

static Status null_pointers_are_refused(void *arena) {
  Client *c = NULL;
  TRY(new_client(arena, &c));
  JaxQnnModel *model = NULL;
  JaxQnnCall *call = NULL;
  const JaxQnnFunction *function = NULL;
  const int code = JAX_QNN_INVALID_ARGUMENT;
  REFUSED(jax_qnn_runtime_create(NULL, NULL), code, "jax_qnn_runtime_create: runtime is NULL");
  REFUSED(jax_qnn_runtime_create((JaxQnnOption[]){{"npu"}, {0}}, &(JaxQnnRuntime *){0}), code, "option npu is NULL");
  REFUSED(jax_qnn_model_open(NULL, "x", NULL, &model), code, "runtime is NULL");
  REFUSED(jax_qnn_model_open(c->runtime, NULL, NULL, &model), code, "path is NULL");
  REFUSED(jax_qnn_model_open(c->runtime, "x", NULL, NULL), code, "model is NULL");
  REFUSED(jax_qnn_model_open_memory(c->runtime, NULL, 1, NULL, &model), code, "bytes is NULL");
  REFUSED(jax_qnn_model_find_function(NULL, NULL, NULL, 0, &function), code, "model is NULL");
  REFUSED(jax_qnn_state_create(NULL, &(JaxQnnState *){0}), code, "model is NULL");
  REFUSED(jax_qnn_state_reset(NULL), code, "state is NULL");
  REFUSED(jax_qnn_state_read(c->state, 0, NULL, c->x), code, "type is NULL");
  REFUSED(jax_qnn_state_write(c->state, 0, &jax_qnn_model_state(c->model, 0)->type, NULL), code, "data is NULL");
  REFUSED(jax_qnn_call_create(NULL, &call), code, "function is NULL");
  REFUSED(jax_qnn_call_bind_input(NULL, 0, &MATRIX, c->x), code, "call is NULL");
  REFUSED(jax_qnn_call_bind_input(c->rank, 0, &MATRIX, NULL), code, "input x: data is NULL");
  REFUSED(jax_qnn_call_bind_input(c->rank, 0, &(JaxQnnType){"float32", 2}, c->x), code, "NULL dtype or shape");
  REFUSED(jax_qnn_call_input_buffer(c->rank, 0, NULL), code, "data is NULL");
  REFUSED(jax_qnn_call_run(NULL, NULL), code, "call is NULL");
  REFUSED(jax_qnn_call_run(c->remember, NULL), code, "remember keeps state, and state is NULL");
  CHECK(!jax_qnn_model_function_count(NULL) && !jax_qnn_model_function(NULL, 0) && !jax_qnn_function_name(NULL));
  CHECK(!jax_qnn_function_input(NULL, 0) && !jax_qnn_call_output(NULL, 0) && !jax_qnn_call_report(NULL));
  CHECK(!jax_qnn_call_output(c->rank, 0) && !jax_qnn_model_state(c->model, -1) && !*jax_qnn_status_message(NULL));
  return step(c);
}

static Status wrong_arrays_and_options_are_refused(void *arena) {
  Client *c = NULL;
  Client *other = NULL;
  TRY(new_client(arena, &c));
  TRY(new_client(arena, &other));
  const int code = JAX_QNN_INVALID_ARGUMENT;
  const JaxQnnFunction *function = NULL;
  REFUSED(jax_qnn_call_bind_input(c->rank, 0, &ROW, c->x), code,
          "input x has the wrong shape: it is float32 [16], and the model has float32 [4, 16]");
  REFUSED(jax_qnn_call_bind_output(c->rank, 0, &(JaxQnnType){"int32", 2, MATRIX.shape}, c->x), code, "wrong type");
  REFUSED(jax_qnn_call_bind_input(c->rank, 1, &MATRIX, c->x), code, "there is no input 1, of 1");
  REFUSED(jax_qnn_call_bind_input(c->rank, 0, &MATRIX, (char *)c->x + 1), code, "not aligned for float32");
  REFUSED(jax_qnn_call_run(c->remember, other->state), code, "the state is of another model");
  REFUSED(jax_qnn_model_find_function(c->model, "absent", NULL, 0, &function), JAX_QNN_NOT_FOUND,
          "\n  rank(x: float32");
  REFUSED(jax_qnn_model_find_function(c->model, NULL, NULL, 0, &function), code, "several functions");
  REFUSED(jax_qnn_runtime_create((JaxQnnOption[]){{"npu", "yes"}, {0}}, &(JaxQnnRuntime *){0}), code,
          "required, preferred");
  REFUSED(jax_qnn_model_open(c->runtime, "x", (JaxQnnOption[]){{"a", "b"}, {0}}, &(JaxQnnModel *){0}), code,
          "option 'a'");
  jax_qnn_call_destroy(other->rank);
  CALL(jax_qnn_call_create(jax_qnn_model_function(c->model, 0), &other->rank));
  REFUSED(jax_qnn_call_run(other->rank, NULL), code, "input x is not bound");
  return step(c);
}

static Status a_model_opens_from_memory(void *arena) {
  Client *c = NEW(arena, Client);
  Blob *file = NULL;
  TRY(file_map(SAMPLE_BUNDLE, &file));
  char *bytes = blob_give_to_arena(arena, file)->data;
  arena_defer(arena, client_destroy, c);
  CALL(jax_qnn_runtime_create((JaxQnnOption[]){{"npu", "off"}, {0}}, &c->runtime));
  REFUSED(jax_qnn_model_open_memory(c->runtime, bytes, 100, NULL, &c->model), JAX_QNN_DAMAGED, "is cut short");
  REFUSED(jax_qnn_model_open_memory(c->runtime, bytes + 64, 100, NULL, &c->model), JAX_QNN_INVALID_ARGUMENT,
          "not a bundle");
  CALL(jax_qnn_model_open_memory(c->runtime, bytes, file->size, NULL, &c->model));
  TRY(prepare(c->model, c));
  TRY(step(c));
  CHECK(jax_qnn_call_report(c->rank)->device == JAX_QNN_ON_HOST && jax_qnn_call_report(c->rank)->host_runs == 2);
  return OK;
}

static Status a_steady_call_allocates_nothing(void *arena) {
  Client *c = NULL;
  TRY(new_client(arena, &c));
  for (int i = 0; i < CACHE_ROWS; i++) TRY(step(c));
  long before = allocations;
  for (int i = 0; i < 3; i++) TRY(step(c));
  CHECK(jax_qnn_call_report(c->rank)->launches == 2 && jax_qnn_call_report(c->remember)->launches == 1);
#ifdef __SANITIZE_ADDRESS__ /* under which nothing is reused, so this shows that the count works */
  CHECK(allocations > before);
#else
  CHECK(allocations == before);
#endif
  return OK;
}

/* Opens, runs on the NPU, trips a guard, and verifies. */
static Status use_everything(Client *c) {
  TRY(open_sample(c));
  TRY(prepare(c->model, c));
  TRY(step(c));
  for (int i = 0; i < 2; i++) {
    c->x[0] = i ? 1e3F : 1e6F;
    TRY(step(c));
  }
  return OK;
}

static Status each_allocation_fails_in_turn(void *arena) {
  (void)arena;
  Client c = {0};
  long start = allocations;
  Status status = use_everything(&c);
  client_destroy(&c);
  TRY(status);
  long count = allocations - start;
  long live_before = live_blocks;
  long stride = 1;
#ifdef __SANITIZE_ADDRESS__ /* under which each of an arena's thousands of allocations is one of these */
  stride += count / 60;
#endif
  for (long n = 1; n <= count; n += stride) {
    failing_allocation = allocations + n;
    status = use_everything(&c);
    failing_allocation = 0;
    if (status && !strstr(status_message(status), "out of memory")) return status_context(status, "allocation %ld", n);
    if (status && c.state) TRY(status_context(step(&c), "the run after allocation %ld", n));
    status_destroy(status);
    client_destroy(&c);
    CHECK(blob_usage().bytes == 0 && live_blocks == live_before);
  }
  printf("%ld of %ld allocations failed in turn\n", (count + stride - 1) / stride, count);
  return OK;
}

typedef struct {
  JaxQnnModel *model;
  Client client;
  pthread_t thread;
  Status status;
} Worker;

static void *work(void *context) {
  Worker *w = context;
  w->status = prepare(w->model, &w->client);
  for (int i = 0; i < 2 * CACHE_ROWS && !w->status; i++) {
    w->client.x[0] = powf(10, (float)(i % CACHE_ROWS)); /* through verification, and beyond float16 */
    w->status = step(&w->client);
  }
  client_destroy(&w->client);
  return NULL;
}

static Status four_threads_share_one_model(void *arena) {
  Client *owner = NEW(arena, Client);
  arena_defer(arena, client_destroy, owner);
  TRY(open_sample(owner));
  Worker *workers = NEW_ARRAY(arena, Worker, THREADS);
  for (Worker *w = workers; w < workers + THREADS; w++) {
    w->model = owner->model;
    CHECK(!pthread_create(&w->thread, NULL, work, w));
  }
  for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
  for (int i = 0; i < THREADS; i++) TRY(workers[i].status);
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(four_threads_share_one_model), TEST(null_pointers_are_refused),
                   TEST(wrong_arrays_and_options_are_refused), TEST(a_model_opens_from_memory),
                   TEST(a_steady_call_allocates_nothing), TEST(each_allocation_fails_in_turn));
}
