/* XXH3-128 of a stream of bytes, for cache keys and checksums. It is no defence against an adversary. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HASHER_STATE_BYTES = 576 };

typedef struct {
  uint64_t low, high;
} Digest;

/* Zero-initialise to start. */
typedef struct {
  bool is_started;
  unsigned char state[HASHER_STATE_BYTES]; /* xxHash's, which only digest.c knows */
} Hasher;

/* The digest does not depend on how the bytes are divided between calls. */
void hasher_add(Hasher *hasher, const void *data, size_t size);
void hasher_add_int(Hasher *hasher, int64_t value);
void hasher_add_string(Hasher *hasher, const char *string); /* with its length; NULL differs from "" */
Digest hasher_digest(const Hasher *hasher);

Digest digest_of(const void *data, size_t size);
bool digest_equal(Digest a, Digest b);

/* As `xxhsum -H2` prints it. */
typedef struct {
  char hex[33];
} DigestText;
DigestText digest_text(Digest digest);
