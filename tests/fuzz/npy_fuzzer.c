/* A .npy file, as jax-qnn-run reads it into a port of each type. What it accepts must survive being written again. */
#include <math.h>
#include <stdlib.h>

#include "fuzzer.h"
#include "ir/numbers.h"
#include "run/arrays.h"

static Status read_into(Arena *arena, const void *bytes, size_t size, const Port *port, void **data) {
  ArrayFile file;
  TRY(array_open(arena, as_file(arena, bytes, size), &file));
  TRY(array_check(&file, port));
  *data = blob_in_arena(arena, type_bytes(port->type))->data;
  return array_read(arena, &file, port, *data);
}

static Status check_round_trip(Arena *arena, const Port *port, const void *data) {
  char *written = NULL;
  size_t size = 0;
  FILE *stream = open_memstream(&written, &size);
  CHECK(stream);
  CHECK(!array_write(arena, stream, port, data));
  CHECK(!fclose(stream));
  arena_defer(arena, free, written);
  void *again = NULL;
  CHECK(!read_into(arena, written, size, port, &again));
  for (int64_t i = 0; i < type_elements(port->type); i++) {
    double before = number_at(port->type.dtype, data, i), after = number_at(port->type.dtype, again, i);
    CHECK(port->type.dtype == DT_BOOL ? (before != 0) == (after != 0)
                                      : before == after || (isnan(before) && isnan(after)));
  }
  return OK;
}

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  static const struct {
    DType dtype;
    QnnType tensor;
  } FORMS[] = {
      {DT_F32, QNN_FLOAT32}, {DT_F32, QNN_FLOAT16}, {DT_I32, QNN_INT32}, {DT_U8, QNN_INT32}, {DT_BOOL, QNN_BOOL}};
  for (int i = 0; i < 2 * COUNT_OF(FORMS); i++) {
    QnnTensor tensor = {.type = FORMS[i / 2].tensor, .shape = INTS(6)};
    Port port = {"x", {FORMS[i / 2].dtype, INTS(2, 1, 3)}, .tensor = i % 2 ? &tensor : NULL, .factor = 1};
    void *data = NULL;
    Status rejection = read_into(arena, bytes, size, &port, &data);
    if (!rejection) TRY(check_round_trip(arena, &port, data));
    status_destroy(rejection);
  }
  return OK;
}
