/* Finding and loading Qualcomm's library, and compiling where no worker can start. The order of the tests matters,
 * since the first library that loads stays. */
#include "qnn/library.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "qnn/graphs.h"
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

static Status an_sdk_loads_silently_and_our_own_output_survives(void *arena) {
  FILE *capture = tmpfile();
  CHECK(capture && dup2(fileno(capture), STDOUT_FILENO) >= 0);
  (void)printf("before,");
  Status status = load_from_sdk(arena);
  (void)printf("after");
  (void)fflush(stdout);
  char printed[256] = "";
  ssize_t length = pread(fileno(capture), printed, sizeof printed - 1, 0);
  (void)fclose(capture);
  TRY(status);
  CHECK(length > 0 && !strcmp(printed, "before,after"));
  return OK;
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
                   TEST(an_sdk_loads_silently_and_our_own_output_survives),
                   TEST(graphs_compile_here_when_no_worker_can_start));
}
