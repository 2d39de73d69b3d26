/* Sees whether a sort's comparator just compares keys, so that the keys can be computed once and radix sorted. */
#pragma once

#include "host/planner.h"

typedef struct {
  const Value *value; /* in the comparator: a function of the first element of each pair of parameters */
  bool is_descending;
  bool has_total_order; /* or else it is a float, whose zeros are equal and whose NaNs have no place */
} SortKey;

/* The most significant comes first. */
typedef LIST(SortKey) SortKeys;

/* Empty if the comparator is something else. */
SortKeys comparator_keys(Arena *arena, const Region *comparator);
