#include "bundle/sha256.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK = 64, ROUNDS = 64, WORDS = 8 };

typedef struct {
  uint32_t hash[WORDS], constants[ROUNDS];
} State;

static uint32_t fraction_bits(double root) {
  return (uint32_t)ldexp(root - floor(root), 32);
}

/* The standard's constants are the fractions of the square and cube roots of the first primes. */
static State first_state(void) {
  State state;
  for (int number = 2, count = 0; count < ROUNDS; number++) {
    int divisor = 2;
    while (number % divisor) divisor++;
    if (divisor < number) continue;
    if (count < WORDS) state.hash[count] = fraction_bits(sqrt(number));
    state.constants[count++] = fraction_bits(cbrt(number));
  }
  return state;
}

static uint32_t rotate(uint32_t x, unsigned bits) {
  return x >> bits | x << (32 - bits);
}

static void absorb(State *state, const unsigned char *block) {
  uint32_t w[ROUNDS];
  for (int i = 0; i < 16; i++, block += 4)
    w[i] = (uint32_t)block[0] << 24U | (uint32_t)block[1] << 16U | (uint32_t)block[2] << 8U | block[3];
  for (int i = 16; i < ROUNDS; i++) {
    w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3U) + w[i - 7] +
           (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10U);
  }
  uint32_t *hash = state->hash;
  uint32_t a = hash[0], b = hash[1], c = hash[2], d = hash[3], e = hash[4], f = hash[5], g = hash[6], h = hash[7];
  for (int i = 0; i < ROUNDS; i++) {
    uint32_t first =
        h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + state->constants[i] + w[i];
    uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  const uint32_t mixed[WORDS] = {a, b, c, d, e, f, g, h};
  for (int i = 0; i < WORDS; i++) hash[i] += mixed[i];
}

Sha256 sha256_of(const void *data, size_t size) {
  State state = first_state();
  size_t rest = size % BLOCK;
  for (size_t done = 0; done < size - rest; done += BLOCK) absorb(&state, (const unsigned char *)data + done);
  unsigned char tail[2 * BLOCK] = {0};
  memcpy(tail, (const unsigned char *)data + (size - rest), rest);
  tail[rest] = 0x80;
  size_t length = rest + 1 + sizeof(uint64_t) <= BLOCK ? BLOCK : 2 * BLOCK;
  for (unsigned i = 0; i < sizeof(uint64_t); i++) tail[length - 1 - i] = (unsigned char)((uint64_t)size * 8 >> (8 * i));
  for (size_t done = 0; done < length; done += BLOCK) absorb(&state, tail + done);
  Sha256 digest;
  for (size_t i = 0; i < WORDS; i++) (void)snprintf(digest.hex + (8 * i), 9, "%08" PRIx32, state.hash[i]);
  return digest;
}
