/* Finds the stable order of a row of elements. */
#pragma once

#include "host/body.h"

/* An element's position in its row, and a key that orders as an unsigned integer. */
typedef struct {
  uint64_t key;
  int64_t position;
} Ranked;

/* Gives each item the key of the element at its position in `row`, whose type is native and not complex. Floats take
 * the total order. */
void rank_load_keys(Ranked *items, int64_t n, const void *row, DType dtype, bool is_descending);

/* Whether position `a` comes before position `b`. It need not be consistent. */
typedef bool (*Less)(void *context, int64_t a, int64_t b);

/* Each of these needs `n` more items of room after `items`. */
void rank_by_keys(Ranked *items, int64_t n);

/* Leaves the `k` first items in order, and the rest unspecified. Equal keys are in the order of their positions. */
void rank_first_by_keys(Ranked *items, int64_t n, int64_t k);

void rank_by_comparison(Ranked *items, int64_t n, Less less, void *context);
