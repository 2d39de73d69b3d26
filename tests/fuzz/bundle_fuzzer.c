/* Whatever the bytes, the bundle reader gives programs that the host can compile, or a clear error.
 *
 * Checksums are off and the header's size is mended, or no changed input would get past those. */
#include <ctype.h>

#include "bundle/container.h"
#include "bundle/contents.h"
#include "fuzzer.h"
#include "host/call.h"

static Status compile(Arena *arena, const Region *region) {
  return region ? host_compile_in(arena, region, &(const HostProgram *){NULL}) : OK;
}

/* NOLINTBEGIN(readability-identifier-naming): libFuzzer's names. Only a build for it has the first. */
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room) __attribute__((weak));
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);

typedef struct {
  size_t start, end;
} Word;

/* The first number, or name in quotes that is no key, from a place in the index on. */
static Word word_from(const uint8_t *bytes, size_t size, size_t at, bool is_number) {
  for (; at + 1 < size; at++) {
    bool starts =
        is_number ? strchr(":,[ ", bytes[at]) && isdigit(bytes[at + 1]) : bytes[at] == '"' && bytes[at - 1] == ':';
    if (!starts) continue;
    Word word = {at + 1, at + 1};
    while (word.end < size && (isalnum(bytes[word.end]) || bytes[word.end] == '_')) word.end++;
    return word;
  }
  return (Word){size, size};
}

/* Most changes of a byte only break the JSON. So three in four swap a word for another, which reaches the checks
 * behind. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
  static const char *const NUMBERS[] = {"0", "1", "2", "3", "-1", "65", "2147483648", "9007199254740992"};
  BundleHeader header = {0};
  memcpy(&header, bytes, MIN(size, sizeof header));
  uint64_t random = hash_mix(seed, size);
  if (random % 4 == 0 || !header.index_offset || header.index_offset >= size)
    return LLVMFuzzerMutate(bytes, size, room);
  size_t length = size - header.index_offset;
  Word old = word_from(bytes, size, header.index_offset + (hash_mix(random, 1) % length), random % 4 > 1);
  Word other = word_from(bytes, size, header.index_offset + (hash_mix(random, 2) % length), random % 4 > 1);
  char text[32];
  (void)snprintf(text, sizeof text, "%.*s", (int)(other.end - other.start), (const char *)bytes + other.start);
  const char *fresh = random % 4 == 3 ? NUMBERS[hash_mix(random, 3) % COUNT_OF(NUMBERS)] : text;
  size_t end = old.start + strlen(fresh);
  if (end + size - old.end > room) return size;
  memmove(bytes + end, bytes + old.end, size - old.end);
  memcpy(bytes + old.start, fresh, end - old.start);
  return end + size - old.end;
}
/* NOLINTEND(readability-identifier-naming) */

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  Blob *file = blob_in_arena(arena, size);
  if (size) memcpy(file->data, bytes, size);
  if (size >= sizeof(BundleHeader)) ((BundleHeader *)file->data)->file_size = size;
  Contents contents;
  TRY(bundle_read(arena, "input", file, /*checks_digests=*/false, &contents));
  FOR_EACH (function, contents.functions) {
    FOR_EACH (plan, function.plans) {
      TRY(compile(arena, plan.main));
      FOR_EACH (graph, plan.graphs) {
        TRY(compile(arena, graph.npu.prelude));
        TRY(compile(arena, graph.on_host));
      }
    }
  }
  return OK;
}
