/* Stable merge sort, radix sort and top-k of one row. */
#include "host/ops/ranking.h"

enum { SHORT_RUN = 8, FEWEST_FOR_RADIX = 128, DIGITS = 256 };

ALWAYS_INLINE void load_keys(Ranked *items, int64_t n, const char *row, DTypeKind kind, uint64_t flip, size_t size) {
  uint64_t sign = UINT64_C(1) << (8 * size - 1);
  for (int64_t i = 0; i < n; i++) {
    uint64_t bits = 0;
    memcpy(&bits, row + (size_t)items[i].position * size, size);
    if (kind == KIND_FLOAT && (bits & sign)) bits ^= sign - 1;
    items[i].key = (kind == KIND_FLOAT || kind == KIND_SIGNED ? bits ^ sign : bits) ^ flip;
  }
}

void rank_load_keys(Ranked *items, int64_t n, const void *row, DType dtype, bool is_descending) {
  uint64_t flip = is_descending ? UINT64_MAX : 0;
  switch (dtype_size(dtype)) {
    case 1: load_keys(items, n, row, dtype_kind(dtype), flip, 1); break;
    case 2: load_keys(items, n, row, dtype_kind(dtype), flip, 2); break;
    case 4: load_keys(items, n, row, dtype_kind(dtype), flip, 4); break;
    default: load_keys(items, n, row, dtype_kind(dtype), flip, 8); break;
  }
}

/* Without `less`, by the keys. */
ALWAYS_INLINE bool precedes(Ranked a, Ranked b, Less less, void *context) {
  return less ? less(context, a.position, b.position) : a.key < b.key;
}

ALWAYS_INLINE void merge_sort(Ranked *items, int64_t n, Less less, void *context) {
  for (int64_t i = 1; i < n; i++) {
    Ranked item = items[i];
    int64_t at = i;
    for (; at % SHORT_RUN && precedes(item, items[at - 1], less, context); at--) items[at] = items[at - 1];
    items[at] = item;
  }
  Ranked *from = items;
  Ranked *to = items + n;
  for (int64_t run = SHORT_RUN; run < n; run *= 2) {
    for (int64_t start = 0; start < n; start += 2 * run) {
      int64_t middle = MIN(start + run, n);
      int64_t end = MIN(middle + run, n);
      for (int64_t i = start, left = start, right = middle; i < end; i++) {
        bool takes_right = left == middle || (right < end && precedes(from[right], from[left], less, context));
        to[i] = from[takes_right ? right : left];
        right += takes_right; /* no branch, which random keys would mispredict half of the time */
        left += !takes_right;
      }
    }
    Ranked *merged = to;
    to = from;
    from = merged;
  }
  if (from != items) memcpy(items, from, (size_t)n * sizeof *items);
}

void rank_by_comparison(Ranked *items, int64_t n, Less less, void *context) {
  merge_sort(items, n, less, context);
}

static void sort_by_byte(Ranked *to, const Ranked *from, int64_t n, unsigned shift) {
  int64_t next[DIGITS] = {0};
  for (int64_t i = 0; i < n; i++) next[(from[i].key >> shift) % DIGITS]++;
  for (int64_t digit = 0, total = 0; digit < DIGITS; digit++) {
    total += next[digit];
    next[digit] = total - next[digit];
  }
  for (int64_t i = 0; i < n; i++) to[next[(from[i].key >> shift) % DIGITS]++] = from[i];
}

void rank_by_keys(Ranked *items, int64_t n) {
  if (n < FEWEST_FOR_RADIX) {
    merge_sort(items, n, NULL, NULL);
    return;
  }
  uint64_t varying = 0;
  for (int64_t i = 0; i < n; i++) varying |= items[i].key ^ items[0].key;
  Ranked *from = items;
  for (unsigned shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift) % DIGITS == 0) continue;
    Ranked *to = from == items ? items + n : items;
    sort_by_byte(to, from, n, shift);
    from = to;
  }
  if (from != items) memcpy(items, from, (size_t)n * sizeof *items);
}

/* Top-k by a threshold. Candidates collect in a buffer of about 2k. When it fills, a sort keeps the best k, and from
 * then on only an item that beats the kth gets in. */
void rank_first_by_keys(Ranked *items, int64_t n, int64_t k) {
  Ranked *kept = items + n;
  int64_t capacity = MAX(2 * k, 32);
  if (2 * capacity > n) {
    rank_by_keys(items, n);
    return;
  }
  int64_t count = 0;
  bool has_threshold = false;
  for (int64_t i = 0; i < n; i++) {
    if (has_threshold && items[i].key >= kept[k - 1].key) continue;
    kept[count++] = items[i];
    if (count < capacity) continue;
    rank_by_keys(kept, count);
    count = k;
    has_threshold = true;
  }
  rank_by_keys(kept, count);
  memcpy(items, kept, (size_t)k * sizeof *items);
}
