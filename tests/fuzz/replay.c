/* Stands in for libFuzzer, so that any compiler can replay a corpus: each file of the folder, and each truncation of it
 * at a power of two. */
#include <stdlib.h>

#include "base/files.h"
#include "fuzzer.h"

static const char *corpus;

/* A copy of the exact size, so that ASan sees a read past the end. */
static Status replay(const uint8_t *bytes, size_t size) {
  uint8_t *copy = malloc(MAX(size, 1));
  if (!copy) return status_out_of_memory();
  LLVMFuzzerTestOneInput(memcpy(copy, bytes, size), size);
  free(copy);
  return OK;
}

static Status every_input_is_survived(void *arena) {
  FolderEntries inputs = folder_list(arena, corpus);
  CHECK(inputs.count > 0);
  FOR_EACH (input, inputs) {
    if (input.name[0] == '.') continue;
    (void)fprintf(stderr, "%s\n", input.name);
    size_t size = (size_t)input.size;
    uint8_t *bytes = NEW_ARRAY(arena, uint8_t, size);
    FILE *file = file_open_to_read(arena_printf(arena, "%s/%s", corpus, input.name));
    CHECK(file && fread(bytes, 1, size, file) == size && !fclose(file));
    TRY(replay(bytes, size));
    for (size_t kept = 1; kept < size; kept *= 2) TRY(replay(bytes, kept));
  }
  return OK;
}

int main(int count, char **arguments) {
  corpus = count == 2 ? arguments[1] : "";
  return RUN_TESTS(TEST(every_input_is_survived));
}
