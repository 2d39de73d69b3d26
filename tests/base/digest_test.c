#include "base/digest.h"

#include "base/map.h"
#include "check.h"

enum { SIZE = 5000 }; /* several of xxHash's blocks */

static const unsigned char *squares(Arena *arena) {
  unsigned char *bytes = NEW_ARRAY(arena, unsigned char, SIZE);
  for (int i = 0; i < SIZE; i++) bytes[i] = (unsigned char)(i * i);
  return bytes;
}

/* Stored checksums depend on this. The answers are those of Python's xxhash package. */
static Status digests_are_xxh3_128(void *arena) {
  const struct {
    size_t size;
    Digest digest;
  } answers[] = {
      {0, {0x6001C324468D497FU, 0x99AA06D3014798D8U}},
      {3, {0x37892F624F40B19CU, 0xB9A0EEA252597BB1U}},
      {200, {0x5926DA51860B3443U, 0x50729FE53E4AEDC2U}},
      {5000, {0x999EEF2D4FB945BCU, 0x58F430933A856665U}},
  };
  const unsigned char *bytes = squares(arena);
  for (int i = 0; i < COUNT_OF(answers); i++) CHECK(digest_equal(digest_of(bytes, answers[i].size), answers[i].digest));
  Hasher hasher = {0};
  CHECK(digest_equal(hasher_digest(&hasher), answers[0].digest));
  hasher_add(&hasher, NULL, 0);
  CHECK(digest_equal(hasher_digest(&hasher), answers[0].digest));
  return OK;
}

static Status pieces_hash_as_the_whole(void *arena) {
  const unsigned char *bytes = squares(arena);
  for (size_t step = 1; step < SIZE; step++) {
    Hasher hasher = {0};
    for (size_t done = 0; done < SIZE; done += step) hasher_add(&hasher, bytes + done, MIN(step, SIZE - done));
    CHECK(digest_equal(hasher_digest(&hasher), digest_of(bytes, SIZE)));
  }
  return OK;
}

/* Each half must be new by itself. */
static Status check_is_new(Arena *arena, Map *seen, Digest digest) {
  CHECK(!map_get(seen, digest.low) && !map_get(seen, digest.high) && digest.low != digest.high);
  *map_slot(arena, seen, digest.low) = seen;
  *map_slot(arena, seen, digest.high) = seen;
  return OK;
}

/* Weights that differ only in two signs, or in how many zeros they have, are what a weak hash confuses. */
static Status lengths_and_pairs_of_bits_all_differ(void *arena) {
  enum { BYTES = 72 };
  unsigned char bytes[BYTES] = {0};
  Map seen = {0};
  for (size_t size = 0; size <= BYTES; size++) TRY(check_is_new(arena, &seen, digest_of(bytes, size)));
  for (unsigned i = 0; i < 8 * BYTES; i++) {
    for (unsigned j = 0; j <= i; j++) {
      bytes[i / 8] |= 1U << (i % 8);
      bytes[j / 8] |= 1U << (j % 8);
      TRY(check_is_new(arena, &seen, digest_of(bytes, BYTES)));
      bytes[i / 8] = bytes[j / 8] = 0;
    }
  }
  return OK;
}

static Status strings_keep_their_bounds(void *arena) {
  const char *const pairs[][2] = {{"ab", "c"}, {"a", "bc"}, {"", "abc"}, {NULL, "abc"}};
  Map seen = {0};
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    Hasher hasher = {0};
    hasher_add_string(&hasher, pairs[i][0]);
    hasher_add_string(&hasher, pairs[i][1]);
    TRY(check_is_new(arena, &seen, hasher_digest(&hasher)));
  }
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(digests_are_xxh3_128), TEST(pieces_hash_as_the_whole),
                   TEST(lengths_and_pairs_of_bits_all_differ), TEST(strings_keep_their_bounds));
}
