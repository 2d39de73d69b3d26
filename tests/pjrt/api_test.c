/* Uses the C API in many ways, so that the sanitizers see all of it.
 *
 * double_v1.executable and double_v2.executable are one executable, serialized in each version of the format. It
 * doubles four floats, which it takes as a donation, inside a loop of one trip, so it runs on the worker. */
#include <pthread.h>
#include <stdlib.h>

#include "base/blob.h"
#include "pjrt/driver.h"
#include "runtime/queue.h"
#include "sample.h"

enum { LENGTH = 4, THREADS = 8, CALLS = 10, ROUNDS = 50 };

static Status load_stored(Arena *arena, const char *name, void *client, void **executable) {
  Sample *sample = NULL;
  TRY(LOAD_SAMPLE(arena, name, &sample));
  QUERY(Chars bytes; void *executable) args = {.self = client, {(const char *)sample->bytes, sample->size}};
  TRY(CALL(executable_deserialize_and_load, args));
  *executable = args.executable;
  return OK;
}

static Status copy_bytecode(Arena *arena, void *executable, Chars *bytecode) {
  struct {
    Header header;
    Chars code, format;
  } program = {0};
  ObjectQuery args = {.self = executable, &program};
  TRY(CALL(executable_optimized_program, args));
  program.code.at = NEW_ARRAY(arena, char, program.code.count);
  TRY(CALL(executable_optimized_program, args));
  *bytecode = program.code;
  return OK;
}

static Status check_chain_of_calls(void *client, void *executable) {
  float data[LENGTH] = {1, 2, 3, -4};
  void *array = NULL;
  TRY(upload(client, data, (Span){&(int64_t){LENGTH}, 1}, &array));
  for (int i = 0; i < CALLS; i++) {
    void *doubled = NULL;
    TRY(execute(executable, &array, 1, &doubled));
    CHECK_FAILS(execute(executable, &array, 1, &doubled), "deleted or donated");
    TRY(COMMAND(buffer_destroy, array));
    array = doubled;
  }
  TRY(download(array, data, LENGTH));
  CHECK(data[0] == 1024 && data[3] == -4096);
  return COMMAND(buffer_destroy, array);
}

typedef struct {
  void *client, *executable;
  Chars bytecode;
} Fixture;

static Status set_up(Arena *arena, Fixture *fixture) {
  TRY(create_client(&fixture->client));
  TRY(load_stored(arena, "double_v1.executable", fixture->client, &fixture->executable));
  return copy_bytecode(arena, fixture->executable, &fixture->bytecode);
}

/* Also checks that the test left the executable usable, and no blob behind. */
static Status tear_down(Fixture *fixture) {
  TRY(check_chain_of_calls(fixture->client, fixture->executable));
  TRY(COMMAND(loaded_executable_destroy, fixture->executable));
  TRY(COMMAND(client_destroy, fixture->client));
  queue_stop();
  CHECK(blob_usage().bytes == 0);
  return OK;
}

static Status an_executable_of_version_2_loads(void *arena) {
  Fixture fixture = {0};
  TRY(create_client(&fixture.client));
  TRY(load_stored(arena, "double_v2.executable", fixture.client, &fixture.executable));
  return tear_down(&fixture);
}

static Status every_truncation_of_bytecode_is_an_error(void *arena) {
  Fixture fixture;
  TRY(set_up(arena, &fixture));
  for (size_t size = 0; size < fixture.bytecode.count; size++) {
    void *executable = NULL;
    CHECK_FAILS(compile(fixture.client, (Chars){fixture.bytecode.at, size}, &executable), "bytecode");
  }
  return tear_down(&fixture);
}

static Status bad_arrays_are_errors(void *arena) {
  Fixture fixture;
  TRY(set_up(arena, &fixture));
  const float data[LENGTH] = {0};
  void *array = NULL, *result = NULL;
  CHECK_FAILS(upload(fixture.client, data, (Span){&(int64_t){-1}, 1}, &array), "negative size");
  CHECK_FAILS(upload(fixture.client, data, (Span){&(int64_t){INT64_MAX / 2}, 1}, &array), "too large");
  TRY(upload(fixture.client, data, (Span){&(int64_t){LENGTH - 1}, 1}, &array));
  CHECK_FAILS(execute(fixture.executable, &array, 1, &result), "another shape or type");
  TRY(COMMAND(buffer_destroy, array));
  return tear_down(&fixture);
}

static void *compile_and_call(void *context) {
  const Fixture *fixture = context;
  for (int round = 0; round < ROUNDS; round++) {
    void *own = NULL;
    TRY(compile(fixture->client, fixture->bytecode, &own));
    TRY(check_chain_of_calls(fixture->client, round % 2 ? own : fixture->executable));
    TRY(COMMAND(loaded_executable_destroy, own));
  }
  return OK;
}

static Status threads_share_a_client_and_an_executable(void *arena) {
  Fixture fixture;
  TRY(set_up(arena, &fixture));
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, compile_and_call, &fixture) == 0);
  void *statuses[THREADS] = {0};
  for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], &statuses[i]) == 0);
  for (int i = 0; i < THREADS; i++) TRY(statuses[i]);
  return tear_down(&fixture);
}

int main(void) {
  setenv("JAX_QNN_PLACEMENT", "host", 1);
  return RUN_TESTS(TEST(an_executable_of_version_2_loads), TEST(every_truncation_of_bytecode_is_an_error),
                   TEST(bad_arrays_are_errors), TEST(threads_share_a_client_and_an_executable));
}
