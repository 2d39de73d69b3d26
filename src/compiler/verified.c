#include "compiler/verified.h"

#include "compiler/cache.h"
#include "ir/print.h"

/* The region's text has its source lines, so equal graphs from other code, which gets other data, are verified apart.
 * Nor does the simulator vouch for a device. */
static Digest key_of(Arena *arena, const Candidate *candidate) {
  Arena *scratch = arena_child(arena);
  Text text = {scratch};
  print_region(&text, candidate->region);
  Hasher hasher = {0};
  hasher_add(&hasher, &candidate->key, sizeof candidate->key);
  hasher_add_int(&hasher, qnn_session_is_simulated(candidate->session));
  hasher_add_string(&hasher, text_string(&text));
  arena_clear(scratch);
  return hasher_digest(&hasher);
}

static size_t size_of_ranges(const Candidate *candidate) {
  return (size_t)lowered_input_count(&candidate->lowered) * sizeof(Magnitudes);
}

Magnitudes *verified_ranges_load(Arena *arena, const Candidate *candidate) {
  Cache cache = cache_of_process();
  Blob *stored = cache.folder ? cache_get(cache, key_of(arena, candidate)) : NULL;
  if (!stored) return NULL;
  blob_give_to_arena(arena, stored);
  return stored->size == size_of_ranges(candidate) ? stored->data : NULL;
}

void verified_ranges_store(Arena *scratch, const Candidate *candidate, const Magnitudes *ranges) {
  Cache cache = cache_of_process();
  if (!cache.folder) return;
  Digest key = key_of(scratch, candidate);
  if (ranges) {
    cache_put(cache, key, ranges, size_of_ranges(candidate));
  } else {
    cache_remove(cache, key);
  }
}
