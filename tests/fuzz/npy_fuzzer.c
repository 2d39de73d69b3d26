/* A .npy file, as jax-qnn-run reads it into a port of each type. What it accepts must survive being written again. */
#include <math.h>
#include <stdlib.h>

#include "fuzzer.h"
#include "run/arrays.h"

static Status check_round_trip(Arena *arena, const Port *port, const void *data) {
  char *written = NULL;
  size_t size = 0;
  FILE *stream = open_memstream(&written, &size);
  CHECK(stream);
  array_write(arena, stream, port, data);
  CHECK(!fclose(stream));
  arena_defer(arena, free, written);
  void *again = NULL;
  CHECK(!array_read(arena, as_file(arena, written, size), port, &again));
  for (int64_t i = 0; i < ints_product(port->shape); i++) {
    double before = array_element(&port->tensor, data, i), after = array_element(&port->tensor, again, i);
    CHECK(before == after || (isnan(before) && isnan(after)));
  }
  return OK;
}

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  static const QnnType TYPES[] = {QNN_FLOAT32, QNN_FLOAT16, QNN_INT32, QNN_BOOL};
  for (int i = 0; i < COUNT_OF(TYPES); i++) {
    Port port = {"x", "any", INTS(2, 1, 3), .stored = {.type = TYPES[i], .shape = INTS(6)}};
    port.tensor = port.stored;
    if (TYPES[i] == QNN_FLOAT16) port.tensor.type = QNN_FLOAT32; /* as the manifest's reader does */
    void *data = NULL;
    Status rejection = array_read(arena, as_file(arena, bytes, size), &port, &data);
    if (!rejection) TRY(check_round_trip(arena, &port, data));
    status_destroy(rejection);
  }
  return OK;
}
