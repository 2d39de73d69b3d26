/* The arrays that a model keeps from call to call. A run only reads them, and their new rows are copied in after it. */
#include <stdlib.h>
#include <string.h>

#include "library/objects.h"

static void zero_all(JaxQnnState *state) {
  for (int i = 0; i < state->model->states.count; i++) {
    blob_drop_followers(state->arrays[i]);
    memset(state->arrays[i]->data, 0, state->arrays[i]->size);
  }
}

JaxQnnStatus jax_qnn_state_create(JaxQnnModel *model, JaxQnnState **state) {
  REQUIRE_POINTER(state);
  *state = NULL;
  REQUIRE_POINTER(model);
  JaxQnnState *made = calloc(1, sizeof *made + ((size_t)model->states.count * sizeof(Blob *)));
  if (!made) return to_public(status_out_of_memory());
  made->model = model_retain(model);
  FOR_EACH (port, model->states) {
    Status status = blob_create(port.shown.bytes, &made->arrays[port_index]);
    if (!status) continue;
    jax_qnn_state_destroy(made);
    return to_public(status);
  }
  zero_all(made);
  *state = made;
  return NULL;
}

void jax_qnn_state_destroy(JaxQnnState *state) {
  if (!state) return;
  for (int i = 0; i < state->model->states.count; i++) blob_release(state->arrays[i]);
  jax_qnn_model_destroy(state->model);
  free(state);
}

Status state_acquire(JaxQnnState *state) {
  return atomic_exchange(&state->is_in_use, true)
             ? status_error(STATUS_PRECONDITION, "another thread is using the state")
             : OK;
}

void state_release(JaxQnnState *state) {
  state->is_in_use = false;
}

/* ---- Reading and writing. No call keeps a reference to an array, so each can be written in place. */

JaxQnnStatus jax_qnn_state_reset(JaxQnnState *state) {
  REQUIRE_POINTER(state);
  Status status = state_acquire(state);
  if (status) return to_public(status);
  zero_all(state);
  state_release(state);
  return NULL;
}

static Status acquire_array(JaxQnnState *state, int index, const JaxQnnType *type, const void *data) {
  TRY(check_array(state->model->states, "state", index, type, data));
  return state_acquire(state);
}

JaxQnnStatus jax_qnn_state_write(JaxQnnState *state, int index, const JaxQnnType *type, const void *data) {
  REQUIRE_POINTER(state);
  REQUIRE_POINTER(type);
  Status status = acquire_array(state, index, type, data);
  if (status) return to_public(status);
  blob_drop_followers(state->arrays[index]);
  copy_array(state->model->states.at[index].port->type, state->arrays[index]->data, data);
  state_release(state);
  return NULL;
}

JaxQnnStatus jax_qnn_state_read(JaxQnnState *state, int index, const JaxQnnType *type, void *data) {
  REQUIRE_POINTER(state);
  REQUIRE_POINTER(type);
  Status status = acquire_array(state, index, type, data);
  if (status) return to_public(status);
  copy_array(state->model->states.at[index].port->type, data, state->arrays[index]->data);
  state_release(state);
  return NULL;
}

/* ---- Updating */

/* A start is clamped, as a dynamic update's is. */
static void apply_update(Blob *array, Type type, StateUpdate update, Ints window, Blob *const *results) {
  if (!ints_product(window)) return;
  int64_t offset = 0;
  FOR_EACH (size, type.shape) {
    RowStart given = update.starts[size_index];
    int64_t start = given.result < 0 ? given.offset : *(const int32_t *)results[given.result]->data;
    offset = (offset * size) + MAX(MIN(start, size - window.at[size_index]), 0);
  }
  size_t element = dtype_size(type.dtype);
  array->is_state = true;
  blob_write_window(array, (size_t)offset * element, type.shape, window, element, results[update.result]->data);
}

Status state_apply(JaxQnnState *state, const StoredFunction *function, Blob *const *results) {
  FOR_EACH (use, function->states) { /* once its graph is loaded, an array moves to the NPU's pool */
    Blob **array = &state->arrays[use.state];
    if (blob_is_writable(*array)) continue;
    Blob *copy = NULL;
    TRY(blob_create_copy((*array)->data, (*array)->size, &copy));
    blob_release(*array);
    *array = copy;
  }
  FOR_EACH (use, function->states) {
    Type type = state->model->contents.states.at[use.state].type;
    FOR_EACH (update, use.updates)
      apply_update(state->arrays[use.state], type, update, function->outputs.at[update.result].type.shape, results);
  }
  return OK;
}
