/* It hashes the size of the bytecode, the bytecode and the options, as stripes of four 64-bit words. */
#include "pjrt/checksum_v1.h"

#include <string.h>

#include "base/macros.h"

enum { LANES = 4, STRIPE = LANES * sizeof(uint64_t) };

static const uint64_t GOLDEN = 0x9E3779B97F4A7C15U;
static const uint64_t ROOT_3 = 0xBB67AE8584CAA73BU;

typedef struct {
  uint64_t mixed[LANES], history[LANES], stripe[LANES];
  uint64_t size;
} Checksum;

static uint64_t rotate(uint64_t word, unsigned bits) {
  return (word << bits) | (word >> (64U - bits));
}

static void add_bytes(Checksum *sum, const char *bytes, size_t size) {
  while (size) {
    size_t held = sum->size % STRIPE;
    size_t taken = MIN(size, STRIPE - held);
    memcpy((char *)sum->stripe + held, bytes, taken);
    sum->size += taken;
    bytes += taken;
    size -= taken;
    if (held + taken < STRIPE) return;
    for (int lane = 0; lane < LANES; lane++) {
      sum->mixed[lane] = rotate(sum->mixed[lane] + (sum->stripe[lane] * ROOT_3) + 1, 29) * GOLDEN;
      sum->history[lane] = rotate(sum->history[lane], 23) + sum->mixed[lane];
    }
  }
}

static Digest absorb(Digest digest, uint64_t word) {
  word += digest.low + GOLDEN;
  word = (word ^ (word >> 32U)) * GOLDEN;
  word = (word ^ (word >> 29U)) * ROOT_3;
  return (Digest){.low = digest.high ^ word ^ (word >> 32U), .high = digest.low};
}

Digest checksum_v1(Chars bytecode, Chars compile_options) {
  static const char PADDING[STRIPE] = {0};
  Checksum sum = {0};
  uint64_t bytecode_size = bytecode.count;
  add_bytes(&sum, (const char *)&bytecode_size, sizeof bytecode_size);
  add_bytes(&sum, bytecode.at, bytecode.count);
  add_bytes(&sum, compile_options.at, compile_options.count);
  Digest digest = {.low = sum.size};
  add_bytes(&sum, PADDING, STRIPE - (sum.size % STRIPE));
  for (int lane = 0; lane < LANES; lane++) digest = absorb(absorb(digest, sum.mixed[lane]), sum.history[lane]);
  return absorb(absorb(digest, 0), 0);
}
