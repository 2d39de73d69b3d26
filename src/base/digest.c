#include "base/digest.h"

#include <string.h>

#include "base/macros.h"

enum { STRIPE = HASHER_LANES * sizeof(uint64_t) };

/* The fractions of the golden ratio and of the square root of 3. They are odd, so multiplying loses nothing. */
static const uint64_t GOLDEN = 0x9E3779B97F4A7C15U;
static const uint64_t ROOT_3 = 0xBB67AE8584CAA73BU;

static uint64_t rotate(uint64_t word, unsigned bits) {
  return (word << bits) | (word >> (64U - bits));
}

/* Each lane takes every fourth word. Its history keeps a difference that later words happen to cancel in `mixed`. */
static void add_stripes(Hasher *hasher, const unsigned char *bytes, size_t count) {
  Hasher state = *hasher; /* a copy, which the bytes cannot alias, stays in registers */
  for (; count; count--, bytes += STRIPE) {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < HASHER_LANES; lane++) {
      uint64_t word = 0;
      memcpy(&word, bytes + (lane * sizeof word), sizeof word);
      state.mixed[lane] = rotate(state.mixed[lane] + (word * ROOT_3) + 1, 29) * GOLDEN;
      state.history[lane] = rotate(state.history[lane], 23) + state.mixed[lane];
    }
  }
  *hasher = state;
}

void hasher_add(Hasher *hasher, const void *data, size_t size) {
  const unsigned char *bytes = data;
  while (size) {
    size_t held = hasher->size % STRIPE;
    size_t taken = MIN(size, STRIPE - held);
    if (taken == STRIPE) {
      taken = size - (size % STRIPE);
      add_stripes(hasher, bytes, size / STRIPE);
    } else {
      memcpy(hasher->pending + held, bytes, taken);
      if (held + taken == STRIPE) add_stripes(hasher, hasher->pending, 1);
    }
    hasher->size += taken;
    bytes += taken;
    size -= taken;
  }
}

void hasher_add_int(Hasher *hasher, int64_t value) {
  hasher_add(hasher, &value, sizeof value);
}

void hasher_add_string(Hasher *hasher, const char *string) {
  hasher_add_int(hasher, string ? (int64_t)strlen(string) : -1);
  if (string) hasher_add(hasher, string, strlen(string));
}

static uint64_t scramble(uint64_t word) {
  word = (word ^ (word >> 32U)) * GOLDEN;
  word = (word ^ (word >> 29U)) * ROOT_3;
  return word ^ (word >> 32U);
}

static Digest absorb(Digest digest, uint64_t word) {
  return (Digest){digest.high ^ scramble(digest.low + word + GOLDEN), digest.low};
}

Digest hasher_digest(const Hasher *hasher) {
  Hasher last = *hasher;
  hasher_add(&last, (const unsigned char[STRIPE]){0}, STRIPE - (hasher->size % STRIPE));
  Digest digest = {hasher->size};
  for (int lane = 0; lane < HASHER_LANES; lane++) digest = absorb(absorb(digest, last.mixed[lane]), last.history[lane]);
  return absorb(absorb(digest, 0), 0);
}

Digest digest_of(const void *data, size_t size) {
  Hasher hasher = {0};
  hasher_add(&hasher, data, size);
  return hasher_digest(&hasher);
}

bool digest_equal(Digest a, Digest b) {
  return a.low == b.low && a.high == b.high;
}
