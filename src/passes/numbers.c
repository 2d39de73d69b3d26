#include "passes/numbers.h"

#include "host/host.h"

const Blob *constant_bytes(Arena *arena, const Value *constant) {
  Blob *blob = NULL;
  status_destroy(host_evaluate(constant, &blob));
  return blob ? blob_give_to_arena(arena, blob) : NULL;
}
