/* Finds the values that can be looked up by an integer, and computes their tables with the host's precision. */
#pragma once

#include "passes/bounds.h"

/* With a key of n elements, the value is n rows, each a function of its own element of the key. */
typedef struct {
  const Value *key; /* NULL if there is none. An integer with no other key is its own */
  bool is_needed;   /* on the way from the key there is an op that the NPU lacks */
} TableKey;

/* By value id. */
const TableKey *find_table_keys(Arena *arena, const Region *region, const Bounds *bounds);

typedef struct {
  int64_t rows, width; /* a row for each number in the key's bounds */
  double *numbers;
} Table;

/* `key` is that of the TableKey of `value`. The table lives in `arena`. */
MUST_USE Status tabulate(Arena *arena, const Region *region, const Value *value, const Value *key, Bounds of_key,
                         Table *table);

/* The rotary angles of 128 tokens from position p on are mostly those from p + 1 on. If the table repeats its runs of
 * `piece` numbers like that, this leaves it with one row for each distinct run, and has `places` say for each of its
 * old rows which those are. */
bool share_pieces(Arena *arena, Table *table, int64_t piece, Table *places);
