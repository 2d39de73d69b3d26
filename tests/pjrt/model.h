/* Calls the program of model.mlir through the C API, and checks its answer. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "base/blob.h"
#include "pjrt/driver.h"
#include "runtime/queue.h"
#include "sample.h"

enum { ROWS = 2, COLUMNS = 8 };

typedef struct {
  void *client;
  Chars bytecode;
} Model;

static inline Status model_set_up(Arena *arena, const char *placement, const char *cache_dir, Model *model) {
  CHECK(!setenv("JAX_QNN_PLACEMENT", placement, 1) && !setenv("JAX_QNN_CACHE_DIR", cache_dir, 1));
  Sample *sample = NULL;
  TRY(LOAD_SAMPLE(arena, "model.mlirbc", &sample));
  model->bytecode = (Chars){(const char *)sample->bytes, sample->size};
  return create_client(&model->client);
}

static inline Status model_tear_down(const Model *model) {
  TRY(COMMAND(client_destroy, model->client));
  queue_stop();
  CHECK(blob_usage().bytes == 0);
  return OK;
}

/* The weights reverse a row and scale it by `gain`, and each row falls in steps. So the sort changes nothing. */
static inline Status model_check(const float y[ROWS * COLUMNS], float gain) {
  for (int row = 0; row < ROWS; row++) {
    float step = gain * (float)(row + 1) / COLUMNS;
    float first = expm1f(step) / expm1f(step * COLUMNS);
    for (int i = 0; i < COLUMNS; i++) CHECK(fabsf(y[(row * COLUMNS) + i] - (first * expf(step * (float)i))) < 0.005F);
  }
  return OK;
}

/* A wrong answer is STATUS_INTERNAL, and an error of the plugin's is STATUS_UNKNOWN. */
static inline Status model_call(const Model *model, void *executable, float gain) {
  float w[COLUMNS * COLUMNS] = {0}, x[ROWS * COLUMNS], y[ROWS * COLUMNS];
  for (int i = 0; i < COLUMNS; i++) w[(i * COLUMNS) + COLUMNS - 1 - i] = gain;
  for (int row = 0; row < ROWS; row++) {
    for (int i = 0; i < COLUMNS; i++) x[(row * COLUMNS) + i] = (float)((row + 1) * -i) / COLUMNS;
  }
  void *arrays[3] = {0};
  Status status = upload(model->client, w, (Span){(int64_t[]){COLUMNS, COLUMNS}, 2}, &arrays[0]);
  if (!status) status = upload(model->client, x, (Span){(int64_t[]){ROWS, COLUMNS}, 2}, &arrays[1]);
  if (!status) status = execute(executable, arrays, 2, &arrays[2]);
  if (!status) status = download(arrays[2], y, COUNT_OF(y));
  for (int i = 0; i < COUNT_OF(arrays); i++) status_destroy(COMMAND(buffer_destroy, arrays[i]));
  return status ? status : model_check(y, gain);
}
