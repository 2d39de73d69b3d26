/* Makes each allocation, each new thread and each call into QNN fail in turn, during a compile and a first call. The
 * outcome must be an error or the right answer, the same executable must then work, and nothing may leak.
 *
 * The linker sends our own calls of malloc() and the like to the __wrap_ functions; see cmake/parts/faults.cmake. */
#include <errno.h>
#include <pthread.h>
#include <spawn.h>

#include "pjrt/model.h"
#include "qnn/graphs.h" /* for what TSan is to ignore */
#include "qnn/library.h"
#include "scratch.h"

typedef enum { ALLOCATION, QNN_CALL } Kind;

static _Atomic Kind failing_kind;
static atomic_int countdown; /* the step that brings it to 0 fails */
static atomic_int launches, open_handles;
static atomic_bool has_no_worker;
static int most_trials = 150; /* of one sweep, spread evenly, unless the argument is "all" */

static bool fails(Kind kind) {
  return kind == failing_kind && --countdown == 0;
}

/* ---- The C library ---- */

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
#define WRAP(type, name, parameters, arguments, condition, failure) \
  type __real_##name parameters;                                    \
  type __wrap_##name parameters;                                    \
  type __wrap_##name parameters {                                   \
    return (condition) ? (failure) : __real_##name arguments;       \
  }

// clang-format off
WRAP(void *, malloc, (size_t size), (size), fails(ALLOCATION), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), fails(ALLOCATION), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), fails(ALLOCATION), NULL)
WRAP(char *, strdup, (const char *text), (text), fails(ALLOCATION), NULL)
WRAP(int, pthread_create, (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d),
     fails(ALLOCATION), EAGAIN)
WRAP(int, posix_spawn, (pid_t *a, const char *b, const void *c, const void *d, char **e, char **f), (a, b, c, d, e, f),
     has_no_worker, ENOENT)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

/* ---- QNN ---- */

enum { INJECTED_ERROR = 1100 };

static const AbiFunctions *real;

/* name, parameters, arguments, and what a success does */
// clang-format off
#define QNN_CALLS(X)                                                                                                   \
  X(device_create, (AbiHandle a, const AbiConfig **b, AbiHandle *c), (a, b, c), 0)                                     \
  X(context_create, (AbiHandle a, AbiHandle b, const AbiConfig **c, AbiHandle *d), (a, b, c, d), open_handles++)       \
  X(graph_create, (AbiHandle a, const char *b, const AbiConfig **c, AbiHandle *d), (a, b, c, d), 0)                    \
  X(tensor_create, (AbiHandle a, AbiTensor *b), (a, b), 0)                                                             \
  X(backend_validate_node, (AbiHandle a, AbiNode b), (a, b), 0)                                                        \
  X(graph_add_node, (AbiHandle a, AbiNode b), (a, b), 0)                                                               \
  X(profile_create, (AbiHandle a, uint32_t b, AbiHandle *c), (a, b, c), open_handles++)                                \
  X(graph_finalize, (AbiHandle a, AbiHandle b, AbiHandle c), (a, b, c), 0)                                             \
  X(profile_get_events, (AbiHandle a, const uint64_t **b, uint32_t *c), (a, b, c), 0)                                  \
  X(profile_get_sub_events, (uint64_t a, const uint64_t **b, uint32_t *c), (a, b, c), 0)                               \
  X(profile_get_event, (uint64_t a, AbiEvent *b), (a, b), 0)                                                           \
  X(context_get_binary_size, (AbiHandle a, uint64_t *b), (a, b), 0)                                                    \
  X(context_get_binary, (AbiHandle a, void *b, uint64_t c, uint64_t *d), (a, b, c, d), 0)                              \
  X(context_create_from_binary, (AbiHandle a, AbiHandle b, const AbiConfig **c, const void *d, uint64_t e,             \
                                 AbiHandle *f, AbiHandle g), (a, b, c, d, e, f, g), open_handles++)                    \
  X(graph_retrieve, (AbiHandle a, const char *b, AbiHandle *c), (a, b, c), 0)                                          \
  X(graph_execute, (AbiHandle a, const AbiTensor *b, uint32_t c, AbiTensor *d, uint32_t e, AbiHandle f, AbiHandle g),  \
    (a, b, c, d, e, f, g), launches++)
// clang-format on

#define DEFINE(name, parameters, arguments, on_success)                         \
  static AbiResult name parameters {                                            \
    AbiResult result = fails(QNN_CALL) ? INJECTED_ERROR : real->name arguments; \
    if (!result) (void)(on_success);                                            \
    return result;                                                              \
  }
QNN_CALLS(DEFINE)

static AbiResult context_free(AbiHandle context, AbiHandle profile) {
  open_handles--;
  return real->context_free(context, profile);
}

static AbiResult profile_free(AbiHandle profile) {
  open_handles--;
  return real->profile_free(profile);
}

static Status stand_before_qnn(void) {
  static AbiFunctions ours;
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), BACKEND_HTP, &library));
  if (real) return OK;
  real = library->api;
  ours = *real;
#define INSTALL(name, ...) ours.name = name;
  QNN_CALLS(INSTALL)
  ours.context_free = context_free;
  ours.profile_free = profile_free;
  ((QnnLibrary *)library)->api = &ours;
  return OK;
}

/* ---- Sweeps ---- */

static Status wait_for_queue(void) {
  Event *newest = queue_newest_event();
  Status status = event_await(newest);
  event_release(newest);
  return status;
}

/* Makes one step fail, or none for 0. Sets `steps` to how many there were. */
static Status trial(const Model *model, int failing_step, int *steps) {
  void *executable = NULL;
  countdown = failing_step;
  Status status = compile(model->client, model->bytecode, &executable);
  if (!status) status = model_call(model, executable, 1);
  status_destroy(wait_for_queue());
  *steps = failing_step - atomic_exchange(&countdown, 0);
  if (status && (!failing_step || failing_kind == QNN_CALL || !strstr(status_message(status), "out of memory")))
    return status;
  if (status && executable) TRY(status_context(model_call(model, executable, 1), "the call after the failure"));
  status_destroy(status);
  if (executable) TRY(COMMAND(loaded_executable_destroy, executable));
  CHECK(blob_usage().bytes == 0 && open_handles == 0);
  return OK;
}

static Status sweep(Arena *arena, Kind kind, const char *placement, const char *cache_dir) {
  Model model;
  TRY(model_set_up(arena, placement, cache_dir, &model));
  TRY(stand_before_qnn());
  failing_kind = kind;
  launches = 0;
  int steps = 0, trials = 0;
  for (int warm = 0; warm < 2; warm++) TRY(trial(&model, 0, &steps));
  CHECK(steps > 10 && launches == (strcmp(placement, "host") ? 2 : 0));
  for (int step = 1; step <= steps; step += 1 + (steps / most_trials), trials++) {
    TRY(status_context(trial(&model, step, &(int){0}), "step %d of %d", step, steps));
  }
  printf("placement=%s, cache %s: %d of %d %s failed in turn\n", placement, strcmp(cache_dir, "off") ? "warm" : "off",
         trials, steps, kind == QNN_CALL ? "QNN calls" : "allocations");
  return model_tear_down(&model);
}

static Status each_allocation_fails_on_the_host(void *arena) {
  return sweep(arena, ALLOCATION, "host", "off");
}

static Status each_allocation_fails_with_a_warm_cache(void *arena) {
  return sweep(arena, ALLOCATION, "all", scratch_folder(arena));
}

static Status each_allocation_fails_while_compiling(void *arena) {
  return sweep(arena, ALLOCATION, "all", "off");
}

/* It runs first, before there is a worker, so that the compiler's calls are made in this process. */
static Status each_qnn_call_fails_and_the_answer_is_right(void *arena) {
  has_no_worker = true;
  Status status = sweep(arena, QNN_CALL, "all", "off");
  has_no_worker = false;
  return status;
}

int main(int count, char **arguments) {
  if (count > 1 && !strcmp(arguments[1], "all")) most_trials = INT32_MAX;
  setenv("JAX_QNN_LOG", "error", 1);
  return RUN_TESTS(TEST(each_qnn_call_fails_and_the_answer_is_right), TEST(each_allocation_fails_on_the_host),
                   TEST(each_allocation_fails_with_a_warm_cache), TEST(each_allocation_fails_while_compiling));
}
