/* The harness of the C tests. A test is a `static Status name(void *arena)`, and main returns RUN_TESTS(TEST(name),
 * ...). Each runs inside an arena guard, with an Arena of its own. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/arena.h"

#define CHECK(condition)                                                                                 \
  do {                                                                                                   \
    if (!(condition)) return status_error(STATUS_INTERNAL, "%s:%d: %s", __FILE__, __LINE__, #condition); \
  } while (0)

/* Checks that `call` fails with `words` in its message. */
#define CHECK_FAILS(call, words) TRY(status_context(expect_failure(call, words), "%s:%d", __FILE__, __LINE__))

static inline Status expect_failure(Status status, const char *words) {
  if (!status) return status_error(STATUS_INTERNAL, "expected a failure with \"%s\"", words);
  if (!strstr(status_message(status), words)) return status_context(status, "expected \"%s\" in", words);
  status_destroy(status);
  return OK;
}

typedef struct {
  const char *name;
  Status (*body)(void *arena);
} Test;

#define TEST(name) ((Test){#name, name})
#define RUN_TESTS(...) run_tests((const Test[]){__VA_ARGS__}, COUNT_OF(((const Test[]){__VA_ARGS__})))

static inline int run_tests(const Test *tests, int count) {
  int failed = 0;
  for (int i = 0; i < count; i++) {
    Arena arena = {0};
    Status status = arena_guard(tests[i].body, &arena);
    arena_clear(&arena);
    if (status) (void)fprintf(stderr, "FAIL %s: %s\n", tests[i].name, status_message(status));
    failed += status != OK;
    status_destroy(status);
  }
  return failed != 0;
}
