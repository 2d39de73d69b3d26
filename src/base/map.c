/* A hash table with open addressing. */
#include "base/map.h"

#include <stdbool.h>

enum { FIRST_CAPACITY = 16 };

typedef struct MapEntry {
  uint64_t key;
  const void *pointer;
  bool is_used;
} MapEntry;

static MapEntry *probe(const Map *map, uint64_t key) {
  size_t mask = map->capacity - 1;
  size_t i = hash_mix(0, key) & mask;
  while (map->entries[i].is_used && map->entries[i].key != key) i = (i + 1) & mask;
  return &map->entries[i];
}

const void *map_get(const Map *map, uint64_t key) {
  return map->capacity ? probe(map, key)->pointer : NULL;
}

static void grow(Arena *arena, Map *map) {
  size_t capacity = MAX(2 * map->capacity, (size_t)FIRST_CAPACITY);
  Map larger = {NEW_ARRAY(arena, MapEntry, capacity), map->count, capacity};
  for (size_t i = 0; i < map->capacity; i++) {
    if (map->entries[i].is_used) *probe(&larger, map->entries[i].key) = map->entries[i];
  }
  *map = larger;
}

const void **map_slot(Arena *arena, Map *map, uint64_t key) {
  if (2 * map->count >= map->capacity) grow(arena, map);
  MapEntry *entry = probe(map, key);
  if (!entry->is_used) map->count++;
  entry->is_used = true;
  entry->key = key;
  return &entry->pointer;
}

typedef struct {
  Ints key;
  const void *pointer;
} WordsEntry;

const void **map_slot_of_words(Arena *arena, Map *map, Ints key) {
  for (uint64_t hash = hash_ints(0, key);; hash++) {
    const void **slot = map_slot(arena, map, hash);
    if (!*slot) *slot = arena_copy(arena, &(WordsEntry){ints_copy(arena, key)}, 1, sizeof(WordsEntry));
    WordsEntry *entry = (WordsEntry *)*slot;
    if (ints_equal(entry->key, key)) return &entry->pointer;
  }
}

uint64_t hash_ints(uint64_t hash, Ints ints) {
  FOR_EACH (value, ints) hash = hash_mix(hash, (uint64_t)value);
  return hash_mix(hash, (uint64_t)ints.count);
}

uint64_t hash_string(uint64_t hash, const char *string) {
  for (const char *c = string; *c; c++) hash = hash_mix(hash, (uint64_t)*c);
  return hash;
}
