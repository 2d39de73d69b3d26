/* Random bits, laid out as XLA lays them out. (jax.random's default generator is plain integer arithmetic.) */
#include <math.h>
#include <stdatomic.h>

#include "base/parallel.h"
#include "host/elementwise/lanes.h"
#include "host/ops/ops.h"

typedef struct {
  uint32_t at[4];
} Words;

static uint32_t low_word(uint64_t x) {
  return (uint32_t)x;
}

static uint32_t high_word(uint64_t x) {
  return (uint32_t)(x >> 32U);
}

/* Salmon et al., "Parallel random numbers: as easy as 1, 2, 3": Philox 4x32 with 10 rounds. */
static Words philox(uint64_t key, uint64_t counter_low, uint64_t counter_high) {
  Words x = {{low_word(counter_low), high_word(counter_low), low_word(counter_high), high_word(counter_high)}};
  for (uint32_t round = 0; round < 10; round++) {
    uint64_t first = UINT64_C(0xD2511F53) * x.at[0];
    uint64_t second = UINT64_C(0xCD9E8D57) * x.at[2];
    x = (Words){{high_word(second) ^ x.at[1] ^ (low_word(key) + round * 0x9E3779B9U), low_word(second),
                 high_word(first) ^ x.at[3] ^ (high_word(key) + round * 0xBB67AE85U), low_word(first)}};
  }
  return x;
}

/* From the same paper: Threefry 2x32 with 20 rounds. */
static uint64_t threefry(uint64_t key, uint64_t counter) {
  static const unsigned ROTATIONS[] = {13, 15, 26, 6, 17, 29, 16, 24};
  uint32_t keys[] = {low_word(key), high_word(key), low_word(key) ^ high_word(key) ^ 0x1BD11BDAU};
  uint32_t x = low_word(counter) + keys[0];
  uint32_t y = high_word(counter) + keys[1];
  UNROLLED for (uint32_t round = 0; round < 20; round++) {
    x += y;
    y = (y << ROTATIONS[round % 8] | y >> (32 - ROTATIONS[round % 8])) ^ x;
    if (round % 4 < 3) continue;
    uint32_t injection = round / 4 + 1;
    x += keys[injection % 3];
    y += keys[(injection + 1) % 3] + injection;
  }
  return (uint64_t)y << 32U | x;
}

/* Elements of up to 32 bits each take the low bits of one word. */
typedef struct {
  bool is_threefry;
  int state_words; /* of 64 bits: the key, then the counter */
  int64_t count, size;
  uint32_t mask;
  int64_t blocks;        /* calls of the generator */
  int64_t length, inner; /* Threefry's two words go to neighbours along an axis of this length */
} Bits;

typedef struct {
  const Bits *bits;
  uint64_t key, counter_low, counter_high;
  char *out;
} BitsRun;

static void store_word(const BitsRun *run, int64_t index, uint32_t word) {
  uint64_t bytes = word & run->bits->mask;
  copy_element(run->out + index * run->bits->size, &bytes, run->bits->size);
}

static Status philox_blocks(const void *context, int64_t start, int64_t stop) {
  const BitsRun *run = context;
  const Bits *bits = run->bits;
  for (int64_t block = start; block < stop; block++) {
    uint64_t low = run->counter_low + (uint64_t)block;
    uint64_t carry = low < run->counter_low ? 1 : 0;
    Words words = philox(run->key, low, run->counter_high + carry);
    if (bits->size == sizeof(uint64_t)) {
      memcpy(run->out + block * (int64_t)sizeof words, &words, (size_t)(MIN(bits->count - 2 * block, 2) * bits->size));
      continue;
    }
    for (int64_t i = 0; i < MIN(bits->count - 4 * block, 4); i++) store_word(run, 4 * block + i, words.at[i]);
  }
  return OK;
}

static Status threefry_blocks(const void *context, int64_t start, int64_t stop) {
  const BitsRun *run = context;
  const Bits *bits = run->bits;
  int64_t pairs = (bits->length + 1) / 2;
  for (int64_t block = start; block < stop; block++) {
    uint64_t words = threefry(run->key, run->counter_low + (uint64_t)block);
    if (bits->size == sizeof words) {
      memcpy(run->out + block * bits->size, &words, sizeof words);
      continue;
    }
    int64_t along = block / bits->inner % pairs * 2;
    int64_t index = (block / bits->inner / pairs * bits->length + along) * bits->inner + block % bits->inner;
    store_word(run, index, low_word(words));
    if (along + 1 < bits->length) store_word(run, index + bits->inner, high_word(words));
  }
  return OK;
}

static Status run_bits(const void *plan, void *const *inputs, void *const *outputs) {
  const Bits *bits = plan;
  uint64_t state[3] = {0};
  size_t state_bytes = (size_t)bits->state_words * sizeof *state;
  memcpy(state, inputs[0], state_bytes);
  BitsRun run = {bits, state[0], state[1], state[bits->state_words == 3 ? 2 : 0], outputs[1]};
  state[1] += (uint64_t)bits->blocks;
  if (state[1] < run.counter_low) state[2]++; /* the carry */
  memcpy(outputs[0], state, state_bytes);
  return parallel_for(bits->blocks, 15000, bits->is_threefry ? threefry_blocks : philox_blocks, &run);
}

/* The first axis of even length, or else the first of the longest. */
static int axis_to_halve(Ints shape) {
  int longest = 0;
  FOR_EACH (size, shape) {
    if (size % 2 == 0) return size_index;
    if (size > shape.at[longest]) longest = size_index;
  }
  return longest;
}

static int64_t count_blocks(Bits *bits, Ints shape) {
  bool is_wide = bits->size == sizeof(uint64_t);
  if (!bits->is_threefry) return is_wide ? (bits->count + 1) / 2 : (bits->count + 3) / 4;
  if (is_wide || bits->count == 0) return bits->count;
  int axis = axis_to_halve(shape);
  bits->length = shape.count ? shape.at[axis] : 1;
  bits->inner = ints_product(ints_range(shape, axis + 1, shape.count));
  return bits->count / bits->length * ((bits->length + 1) / 2);
}

Status plan_rng_bit_generator(Planner *p, const Node *node) {
  Array state = dense_of(p, operand(node, 0));
  Type type = result(node, 1)->type;
  size_t state_bytes = type_bytes(state.type);
  if ((state_bytes != 2 * sizeof(uint64_t) && state_bytes != 3 * sizeof(uint64_t)) ||
      dtype_kind(type.dtype) >= KIND_COMPLEX) {
    return status_at(
        node, status_error(STATUS_INVALID, "rng_bit_generator needs 128 or 192 bits of state, and a real result"));
  }
  Bits *bits = NEW(p->arena, Bits);
  *bits = (Bits){node_int(node, ATTR_ALGORITHM) == RNG_THREE_FRY, (int)(state_bytes / sizeof(uint64_t)),
                 type_elements(type), (int64_t)dtype_size(type.dtype),
                 UINT32_MAX >> (32 - MIN(dtype_bits(type.dtype), 32))};
  bits->blocks = count_blocks(bits, type.shape);
  Step *step = step_add(p, run_bits, bits);
  step_read(p, step, state);
  step_write_results(p, step);
  return OK;
}

/* ---- rng, whose state is hidden and whose values are unspecified. Its inputs and output are float64 or int64. */

static double unit_interval(uint64_t bits) {
  return (double)(bits >> 11U) * 0x1p-53;
}

static Status run_rng(const void *plan, void *const *inputs, void *const *outputs) {
  static atomic_uint_least64_t calls;
  const Node *node = plan;
  uint64_t key = calls++;
  for (int64_t i = 0, count = elements_of(result(node, 0)); i < count; i++) {
    uint64_t bits = threefry(key, 2 * (uint64_t)i);
    if (!dtype_is_float(dtype_of(result(node, 0)))) {
      uint64_t low = *(const uint64_t *)inputs[0];
      uint64_t range = *(const uint64_t *)inputs[1] - low;
      ((uint64_t *)outputs[0])[i] = low + (range ? bits % range : 0);
      continue;
    }
    double a = *(const double *)inputs[0];
    double b = *(const double *)inputs[1];
    double angle = 2 * M_PI * unit_interval(threefry(key, 2 * (uint64_t)i + 1));
    ((double *)outputs[0])[i] = node_int(node, ATTR_DISTRIBUTION) == RNG_UNIFORM
                                    ? a + (b - a) * unit_interval(bits)
                                    : a + b * sqrt(-2 * log1p(-unit_interval(bits))) * cos(angle);
  }
  return OK;
}

Status plan_rng(Planner *p, const Node *node) {
  Type type = result(node, 0)->type;
  DType wide = dtype_is_float(type.dtype) ? DT_F64 : DT_I64;
  Array bounds[2];
  FOR_EACH (bound, node->operands) bounds[bound_index] = array_convert(p, array_of(p, bound), wide);
  Array numbers = step_compute(p, run_rng, node, COUNT_OF(bounds), bounds, (Type){wide, type.shape});
  define(p, result(node, 0), array_convert(p, numbers, type.dtype));
  return OK;
}
