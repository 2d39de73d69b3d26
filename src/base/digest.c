/* Digests of streams of bytes, by XXH3-128. */
#include "base/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1 /* gcc 12 cannot compile xxHash 0.8.1's forced inlining at -Og */
#include <xxhash.h>

_Static_assert(sizeof(XXH3_state_t) <= HASHER_STATE_BYTES, "a Hasher holds xxHash's state");

/* The state is worked on in a copy, since it must be aligned to 64 bytes and a Hasher may lie anywhere. */
static void load_state(const Hasher *hasher, XXH3_state_t *state) {
  memcpy(state, hasher->state, sizeof *state);
  if (!hasher->is_started) XXH3_128bits_reset(state);
}

void hasher_add(Hasher *hasher, const void *data, size_t size) {
  XXH3_state_t state;
  load_state(hasher, &state);
  XXH3_128bits_update(&state, data, size);
  memcpy(hasher->state, &state, sizeof state);
  hasher->is_started = true;
}

void hasher_add_int(Hasher *hasher, int64_t value) {
  hasher_add(hasher, &value, sizeof value);
}

void hasher_add_string(Hasher *hasher, const char *string) {
  hasher_add_int(hasher, string ? (int64_t)strlen(string) : -1);
  if (string) hasher_add(hasher, string, strlen(string));
}

static Digest as_digest(XXH128_hash_t hash) {
  return (Digest){.low = hash.low64, .high = hash.high64};
}

Digest hasher_digest(const Hasher *hasher) {
  XXH3_state_t state;
  load_state(hasher, &state);
  return as_digest(XXH3_128bits_digest(&state));
}

Digest digest_of(const void *data, size_t size) {
  return as_digest(XXH3_128bits(data, size));
}

DigestText digest_text(Digest digest) {
  DigestText text;
  (void)snprintf(text.hex, sizeof text.hex, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
  return text;
}

bool digest_equal(Digest a, Digest b) {
  return a.low == b.low && a.high == b.high;
}
