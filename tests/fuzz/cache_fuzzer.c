/* A cache entry is a hit only if it is whole, and whole nonsense is harmless as the tuner's decisions.
 *
 * An entry's name depends on the build, so the input is not a file but the damage to one: the size of the contents, a
 * change to the file's size, and then bytes that serve both as the contents and as a mask to XOR the file with. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "compiler/cache.h"
#include "fuzzer.h"
#include "lower/schedule.h"
#include "scratch.h"

enum { PREAMBLE = 2, LONGEST_FILE = 1024 };

static const Digest KEY = {1, 2};
static Arena lasting;

static void remove_cache(void) {
  arena_clear(&lasting);
}

static Cache the_cache(void) {
  static Cache cache = {.limit_bytes = INT64_MAX};
  if (!cache.folder && !atexit(remove_cache)) cache.folder = scratch_folder(&lasting);
  return cache;
}

static Status open_entry(Arena *arena, int *file) {
  FolderEntries entries = folder_list(arena, the_cache().folder);
  FOR_EACH (entry, entries) {
    if (entry.name[0] != '.') *file = open(arena_printf(arena, "%s/%s", the_cache().folder, entry.name), O_RDWR);
  }
  CHECK(*file >= 0);
  return OK;
}

static Status damage_entry(Arena *arena, int growth, const uint8_t *mask, size_t mask_size, bool *is_whole) {
  int file = -1;
  TRY(open_entry(arena, &file));
  uint8_t bytes[LONGEST_FILE] = {0};
  ssize_t before = read(file, bytes, sizeof bytes);
  size_t size = (size_t)MAX(before + growth, 0);
  *is_whole = !growth;
  for (size_t i = 0; i < MIN(size, mask_size); i++) {
    bytes[i] ^= mask[i];
    *is_whole &= !mask[i];
  }
  CHECK(pwrite(file, bytes, size, 0) == (ssize_t)size && !ftruncate(file, (off_t)size) && !close(file));
  return OK;
}

static Status check_as_decisions(Arena *arena, const Blob *stored) {
  Scheduler asking = {arena};
  choose(&asking, "question", INTS(1), 3);
  Schedule schedule = {(int)(stored->size / sizeof(Decision)), stored->data};
  FOR_EACH (decision, schedule) {
    Scheduler scheduler = {arena, schedule_with(arena, schedule, (Decision){asking.asked.at[0].id, decision.answer})};
    int answer = choose(&scheduler, "question", INTS(1), 3);
    CHECK(answer >= 0 && answer < 3);
  }
  return OK;
}

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  if (size < PREAMBLE) return OK;
  const uint8_t *rest = bytes + PREAMBLE;
  size_t rest_size = size - PREAMBLE, content_size = MIN(bytes[0], rest_size);
  cache_remove(the_cache(), KEY);
  cache_put(the_cache(), KEY, rest, content_size);
  Blob *stored = blob_give_to_arena(arena, cache_get(the_cache(), KEY));
  CHECK(stored && stored->size == content_size && !memcmp(stored->data, rest, content_size));
  TRY(check_as_decisions(arena, stored));
  bool is_whole = false;
  TRY(damage_entry(arena, (int8_t)bytes[1], rest, rest_size, &is_whole));
  CHECK((blob_give_to_arena(arena, cache_get(the_cache(), KEY)) != NULL) == is_whole);
  return OK;
}
