#include "compiler/verified.h"

#include <string.h>

#include "compiler/cache.h"
#include "ir/print.h"

bool is_one_number(Type type, const Blob *blob) {
  size_t size = dtype_size(type.dtype);
  size_t bytes = type_bytes(type);
  return bytes <= size || memcmp(blob->data, (const char *)blob->data + size, bytes - size) == 0;
}

bool is_example_plain(Values params, const bool *is_input, Blob *const *arguments) {
  bool has_arrays = false;
  FOR_EACH (param, params) {
    if (!is_input[param_index]) continue;
    bool is_one_integer = elements_of(param) == 1 && dtype_is_integer(dtype_of(param));
    if (is_one_integer || !is_one_number(param->type, arguments[param_index])) return false;
    has_arrays |= elements_of(param) > 1;
  }
  return has_arrays;
}

Digest plan_digest(Arena *scratch, const Plan *plan) {
  Text text = {scratch};
  print_region(&text, plan->placed.region);
  return digest_of(text_string(&text), text.length);
}

/* The simulator does not vouch for a device. */
static Digest key_of(Digest subject, const Candidate *candidate) {
  Hasher hasher = {0};
  hasher_add(&hasher, &subject, sizeof subject);
  hasher_add(&hasher, &candidate->key, sizeof candidate->key);
  hasher_add_int(&hasher, qnn_session_is_simulated(candidate->session));
  return hasher_digest(&hasher);
}

static size_t size_of_ranges(const Candidate *candidate) {
  return (size_t)lowered_input_count(&candidate->lowered) * sizeof(Vouched);
}

Vouched *verified_ranges_load(Arena *arena, Digest subject, const Candidate *candidate) {
  Cache cache = cache_of_process();
  Blob *stored = cache.folder ? cache_get(cache, key_of(subject, candidate)) : NULL;
  if (!stored) return NULL;
  blob_give_to_arena(arena, stored);
  return stored->size == size_of_ranges(candidate) ? stored->data : NULL;
}

void verified_ranges_store(Digest subject, const Candidate *candidate, const Vouched *ranges) {
  Cache cache = cache_of_process();
  if (!cache.folder) return;
  if (ranges) {
    cache_put(cache, key_of(subject, candidate), ranges, size_of_ranges(candidate));
  } else {
    cache_remove(cache, key_of(subject, candidate));
  }
}
