/* Finding and loading Qualcomm's library, and compiling where no worker can start. The order of the tests matters,
 * since the first library that loads stays. */
#include "qnn/library.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "qnn/graphs.h"
#include "qnn/quiet.h"
#include "scratch.h"

static Status a_missing_library_says_what_was_tried_and_how_to_fix_it(void *arena) {
  const QnnLibrary *library = NULL;
  CHECK_FAILS(qnn_library_open(NULL, BACKEND_HTP, &library), "pip install onnxruntime-qnn");
  const char *root = scratch_folder(arena);
  CHECK_FAILS(qnn_library_open(root, BACKEND_HTP, &library), arena_printf(arena, "tried %s/libQnnHtp.so, ", root));
  CHECK(!close(creat(arena_printf(arena, "%s/libQnnHtp.so", root), S_IRWXU)));
  CHECK_FAILS(qnn_library_open(root, BACKEND_HTP, &library), "file too short");
  return OK;
}

static Status load_from_sdk(Arena *arena) {
  const char *root = scratch_folder(arena);
  CHECK(!mkdir(arena_printf(arena, "%s/lib", root), S_IRWXU));
  CHECK(options_library_dir() &&
        !symlink(options_library_dir(), arena_printf(arena, "%s/lib/x86_64-linux-clang", root)));
  const QnnLibrary *library = NULL;
  return qnn_library_open(root, BACKEND_HTP, &library);
}

/* Checks that the two streams together get exactly `expected` while `body` runs. */
static Status check_printing(Status (*body)(Arena *), Arena *arena, const char *expected) {
  int capture = open(arena_printf(arena, "%s/printed", scratch_folder(arena)), O_RDWR | O_CREAT, S_IRWXU);
  int usual_error = dup(STDERR_FILENO);
  CHECK(capture >= 0 && usual_error >= 0 && dup2(capture, STDOUT_FILENO) >= 0 && dup2(capture, STDERR_FILENO) >= 0);
  (void)printf("before,");
  Status status = body(arena);
  (void)printf("after");
  (void)fflush(stdout);
  char printed[256] = "";
  CHECK(dup2(usual_error, STDERR_FILENO) >= 0 && pread(capture, printed, sizeof printed - 1, 0) > 0);
  close(capture);
  close(usual_error);
  TRY(status);
  CHECK(!strcmp(printed, expected));
  return OK;
}

static Status an_sdk_loads_silently_and_our_own_output_survives(void *arena) {
  return check_printing(load_from_sdk, arena, "before,after");
}

static void *print_on_both_streams(void *unused) {
  (void)printf("out,");
  (void)fprintf(stderr, "error,");
  return unused;
}

static Status print_from_two_threads(Arena *arena) {
  (void)arena;
  pthread_t other;
  quiet_begin();
  print_on_both_streams(NULL);
  int error = pthread_create(&other, NULL, print_on_both_streams, NULL);
  if (!error) pthread_join(other, NULL);
  quiet_end();
  CHECK(!error);
  return OK;
}

static Status only_the_quiet_thread_is_silenced(void *arena) {
  return check_printing(print_from_two_threads, arena, "before,out,error,after");
}

static Status graphs_compile_here_when_no_worker_can_start(void *arena) {
  struct rlimit usual;
  CHECK(!getrlimit(RLIMIT_NOFILE, &usual));
  int first_free = dup(STDERR_FILENO);
  CHECK(first_free >= 0 && !close(first_free));
  CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)first_free + 3, usual.rlim_max})); /* a worker needs four */
  Status status = check_shifting(arena, target_called("SA8255"));
  CHECK(!setrlimit(RLIMIT_NOFILE, &usual));
  TRY(status);
  CHECK(waitpid(-1, NULL, WNOHANG) < 0);
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(a_missing_library_says_what_was_tried_and_how_to_fix_it),
                   TEST(an_sdk_loads_silently_and_our_own_output_survives), TEST(only_the_quiet_thread_is_silenced),
                   TEST(graphs_compile_here_when_no_worker_can_start));
}
