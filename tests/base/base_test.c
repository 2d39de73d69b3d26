#include <stdint.h>

#include "base/blob.h"
#include "base/map.h"
#include "base/text.h"
#include "check.h"

static Status allocate_too_much(void *arena) {
  arena_alloc(arena, SIZE_MAX / 4, 8);
  return OK;
}

static Status a_failed_allocation_unwinds_to_the_guard(void *arena) {
  CHECK_FAILS(arena_guard(allocate_too_much, arena), "out of memory");
  CHECK(*NEW(arena, int) == 0);
  return OK;
}

static Status a_list_keeps_its_items_as_it_grows(void *arena) {
  LIST(int) list = {0};
  for (int i = 0; i < 1000; i++) PUSH(arena, list, i);
  int sum = 0;
  FOR_EACH (item, list) {
    if (item == 1) continue;
    if (item == 900) break;
    sum += item;
  }
  CHECK(sum == 899 * 900 / 2 - 1);
  return OK;
}

static Status a_map_finds_what_was_put(void *arena) {
  static const char TARGETS[500] = {0};
  Map map = {0};
  for (uint64_t i = 0; i < sizeof TARGETS; i++) *map_slot(arena, &map, i << 32U) = &TARGETS[i];
  for (uint64_t i = 0; i < sizeof TARGETS; i++) CHECK(map_get(&map, i << 32U) == &TARGETS[i]);
  CHECK(!map_get(&map, 7));
  return OK;
}

static Status a_shared_blob_is_not_writable(void *arena) {
  Blob *blob = blob_in_arena(arena, 10);
  CHECK((uintptr_t)blob->data % BLOB_ALIGNMENT == 0 && blob_is_writable(blob));
  blob_give_to_arena(arena, blob_retain(blob));
  CHECK(!blob_is_writable(blob));
  return OK;
}

static Status json_strings_are_escaped(void *arena) {
  Text text = {arena};
  text_json_string(&text, "a\"\n");
  CHECK(strcmp(text_string(&text), "\"a\\u0022\\u000a\"") == 0);
  return OK;
}

static Status small_pairs_hash_apart(void *arena) {
  Map seen = {0};
  for (uint64_t i = 0; i < 4096; i++) {
    const void **slot = map_slot(arena, &seen, hash_mix(i / 64, i % 64));
    CHECK(!*slot);
    *slot = arena;
  }
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(a_failed_allocation_unwinds_to_the_guard), TEST(a_list_keeps_its_items_as_it_grows),
                   TEST(a_map_finds_what_was_put), TEST(a_shared_blob_is_not_writable), TEST(json_strings_are_escaped),
                   TEST(small_pairs_hash_apart));
}
