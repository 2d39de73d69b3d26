#include "fuzzer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
  const uint8_t *bytes;
  size_t size;
  Arena arena;
} Input;

static Status parse_input(void *context) {
  Input *input = context;
  return parse(&input->arena, input->bytes, input->size);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  Input input = {bytes, size};
  Status status = arena_guard(parse_input, &input);
  if (status && status_code(status) == STATUS_INTERNAL) {
    (void)fprintf(stderr, "%s\n", status_message(status));
    abort();
  }
  status_destroy(status);
  arena_clear(&input.arena);
  return 0;
}

const char *as_file(Arena *arena, const void *bytes, size_t size) {
  static int file = -1;
  if (file < 0) file = memfd_create("input", MFD_CLOEXEC);
  if (ftruncate(file, (off_t)size) || pwrite(file, bytes, size, 0) != (ssize_t)size) abort();
  return arena_printf(arena, "/proc/self/fd/%d", file);
}
