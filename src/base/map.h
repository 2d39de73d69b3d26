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

/* The same for a key of several words, which are all compared. A map takes one kind of key or the other. The slot stays
 * valid as long as the arena. */
const void **map_slot_of_words(Arena *arena, Map *map, Ints key);

/* Folds `value` into a running hash. The two are not interchangeable: hash_mix(1, 2) is not hash_mix(2, 1). */
static inline uint64_t hash_mix(uint64_t hash, uint64_t value) {
  hash = (hash + 1) * 0xD6E8FEB86659FD93U;
  hash = (hash ^ (hash >> 32U) ^ value) * 0x9E3779B97F4A7C15U;
  return hash ^ (hash >> 29U);
}

uint64_t hash_ints(uint64_t hash, Ints ints);
uint64_t hash_string(uint64_t hash, const char *string);
