#include "lower/tiling.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TILINGS = 48 };

static int64_t round_up(int64_t n, int64_t step) {
  return (n + step - 1) / step * step;
}

/* How many times its pixels the whole blocks hold. */
static double tiling_waste(Tiling t) {
  return (double)(round_up(t.height, BLOCK_HEIGHT) * round_up(t.width, BLOCK_WIDTH)) / (double)(t.height * t.width);
}

/* Ranks tilings before any is priced: whole blocks first, then few images, then nearly square ones. */
static double tiling_penalty(Tiling t) {
  double oblong = (double)MAX(t.height, t.width) / (double)MIN(t.height, t.width);
  return 1000 * tiling_waste(t) + 4 * (double)t.batch + oblong + (t.height > t.width ? 0.5 : 0);
}

static int by_penalty(const void *a, const void *b) {
  const Tiling *x = a;
  const Tiling *y = b;
  if (x->penalty != y->penalty) return x->penalty < y->penalty ? -1 : 1;
  return (x->height > y->height) - (x->height < y->height);
}

void note_image(Lowering *l, Ints image) {
  Tiling t = {image.at[0], image.at[1], image.at[2]};
  if (MIN(t.height, t.width) < BLOCK_WIDTH) return;
  *map_slot(l->emitter.arena, &l->images, (uint64_t)(t.batch * t.height * t.width)) =
      arena_copy(l->emitter.arena, &t, 1, sizeof t);
}

static Tiling tiling_in_use(const Lowering *l, int64_t rows) {
  const Tiling *noted = map_get(&l->images, (uint64_t)rows);
  return noted ? *noted : (Tiling){0};
}

/* One column of blocks ranks low by its shape, yet Qualcomm's compiler often streams many rows best that way. */
static void put_strip_second(Tilings *tilings) {
  enum { LONG_STRIP = 128 };
  for (int i = 2; i < tilings->count; i++) {
    Tiling strip = tilings->at[i];
    if (strip.batch != 1 || strip.width != BLOCK_WIDTH || strip.height % BLOCK_HEIGHT || strip.height < LONG_STRIP)
      continue;
    memmove(&tilings->at[2], &tilings->at[1], (size_t)(i - 1) * sizeof strip);
    tilings->at[1] = strip;
  }
}

Tilings list_tilings(Lowering *l, int64_t rows) {
  enum { LARGEST_BATCH = 16 };
  Tilings tilings = {0};
  for (int64_t batch = 1; batch <= LARGEST_BATCH; batch++) {
    int64_t pixels = rows % batch ? 0 : rows / batch;
    for (int64_t side = 1; side * side <= pixels; side++) {
      if (pixels % side) continue;
      PUSH(l->emitter.arena, tilings, (Tiling){batch, side, pixels / side});
      if (side * side != pixels) PUSH(l->emitter.arena, tilings, (Tiling){batch, pixels / side, side});
    }
  }
  if (!tilings.count) PUSH(l->emitter.arena, tilings, (Tiling){1, 1, rows});
  Tiling in_use = tiling_in_use(l, rows);
  if (in_use.batch > LARGEST_BATCH) PUSH(l->emitter.arena, tilings, in_use);
  for (int i = 0; i < tilings.count; i++) {
    Tiling *t = &tilings.at[i];
    t->is_in_use = t->batch == in_use.batch && t->height == in_use.height;
    t->penalty = t->is_in_use ? 0 : tiling_penalty(*t);
    if (t->batch == 1 && t->height == BLOCK_HEIGHT && ints_contain(VIEW(l->sequences), rows))
      t->penalty = MIN(t->penalty, 1);
  }
  qsort(tilings.at, (size_t)tilings.count, sizeof(Tiling), by_penalty);
  put_strip_second(&tilings);
  tilings.count = MIN(tilings.count, MOST_TILINGS);
  return tilings;
}

bool choose_padding(Lowering *l, int64_t rows, int bits) {
  enum { FEWEST = 64, MANY = 128, MANY_IN_16_BITS = 256 };
  static const double MOST_WASTE = 1.4;
  if (!is_for_htp(l->target) || rows < FEWEST || rows % BLOCK_HEIGHT == 0) return false;
  Tiling best = list_tilings(l, rows).at[0];
  bool lets_heads_stack = ints_contain(VIEW(l->sequences), rows);
  if (best.is_in_use || (tiling_waste(best) <= MOST_WASTE && !lets_heads_stack)) return false;
  bool is_likely_better = lets_heads_stack || bits == 8 || rows > (bits == 16 ? MANY_IN_16_BITS : MANY);
  if (!choose_whether(&l->scheduler, "padded rows", INTS(rows, bits), is_likely_better)) return false;
  if (!ints_contain(VIEW(l->padded_rows), rows)) PUSH(l->emitter.arena, l->padded_rows, rows);
  return true;
}

Dims folded_row(Ints shape) {
  enum { LONG_ROW = 6000 };
  int64_t length = shape.at[shape.count - 1];
  if (length < LONG_ROW || ints_product(shape) != length) return (Dims){0};
  return dims_from(length % 2 ? INTS(1, 1, length, 1) : INTS(1, 2, 1, length / 2));
}

Dims shape_for_rows(Lowering *l, Ints shape, int64_t width) {
  int64_t rows = ints_product(shape) / width;
  bool is_image = shape.count == NPU_RANK && shape.at[1] > 1 && shape.at[2] > 1 && shape.at[3] == width;
  if (is_image || rows < FEWEST_ROWS || !is_for_htp(l->target)) return dims_from(shape);
  Tiling best = list_tilings(l, rows).at[0];
  if (MIN(best.height, best.width) == 1 || !choose_whether(&l->scheduler, "rows", INTS(l->numbers), true))
    return dims_from(shape);
  return dims_from(INTS(best.batch, best.height, best.width, width));
}
