/* A hash table in an arena, from 64-bit keys to pointers. */
#pragma once

#include <stdint.h>

#include "base/ints.h"

/* Zero-initialise to make an empty one. */
typedef struct {
  struct MapEntry *entries;
  size_t count, capacity;
} Map;

/* NULL if absent. */
const void *map_get(const Map *map, uint64_t key);

/* Where the pointer for `key` is kept, NULL at first. Valid until the next call. */
const void **map_slot(Arena *arena, Map *map, uint64_t key);

/* Folds `value` into a running hash. */
static inline uint64_t hash_mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15U + 1;
  return hash ^ (hash >> 29U);
}

uint64_t hash_ints(uint64_t hash, Ints ints);
uint64_t hash_string(uint64_t hash, const char *string);
