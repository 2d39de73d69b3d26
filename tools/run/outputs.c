#include "outputs.h"

#include <inttypes.h>
#include <string.h>

#include "arrays.h"
#include "ir/numbers.h"

static int port_count(const Outputs *outputs) {
  return jax_qnn_function_output_count(outputs->function) + jax_qnn_model_state_count(outputs->model);
}

static const JaxQnnPort *port_at(const Outputs *outputs, int index) {
  int count = jax_qnn_function_output_count(outputs->function);
  return index < count ? jax_qnn_function_output(outputs->function, index)
                       : jax_qnn_model_state(outputs->model, index - count);
}

/* The shapes of one function may each have a state of the same name. */
static const char *file_name(const Outputs *outputs, int index) {
  const char *name = port_at(outputs, index)->name;
  for (int i = 0; i < index; i++) {
    if (!strcmp(port_at(outputs, i)->name, name)) return arena_printf(outputs->arena, "%s_%d", name, index);
  }
  return name;
}

Status outputs_open(Outputs *outputs, const char *folder) {
  if (!folder) return OK;
  Arena *arena = outputs->arena;
  outputs->files = NEW_ARRAY(arena, StagedFile *, port_count(outputs));
  for (int i = 0; i < port_count(outputs); i++)
    TRY(staged_open(arena, arena_printf(arena, "%s/%s.npy", folder, file_name(outputs, i)), &outputs->files[i]));
  return OK;
}

static void print_summary(const Port *port, const void *data, const StagedFile *file) {
  DType dtype = port->type.dtype;
  int64_t count = is_number_type(dtype) ? type_elements(port->type) : 0;
  int64_t top = 0;
  for (int64_t i = 0; i < count; i++) {
    if (number_at(dtype, data, i) > number_at(dtype, data, top)) top = i;
  }
  printf("%s: %s", port->name, type_text(dtype_name(written_dtype(port)), port->type.shape).text);
  if (count) printf(", largest %g at %" PRId64, number_at(dtype, data, top), top);
  if (file) printf(", in %s", file->path);
  printf("\n");
}

Status outputs_deliver(const Outputs *outputs, const JaxQnnCall *call, JaxQnnState *state) {
  int output_count = jax_qnn_function_output_count(outputs->function);
  for (int i = 0; i < port_count(outputs); i++) {
    const JaxQnnPort *port = port_at(outputs, i);
    const void *data = jax_qnn_call_output(call, i);
    if (i >= output_count) {
      void *copy = blob_in_arena(outputs->arena, port->bytes)->data;
      TRY(from_public(jax_qnn_state_read(state, i - output_count, &port->type, copy)));
      data = copy;
    }
    StagedFile *file = outputs->files ? outputs->files[i] : NULL;
    print_summary(port_behind(port), data, file);
    if (!file) continue;
    TRY(array_write(outputs->arena, file->stream, port_behind(port), data));
    TRY(staged_commit(file));
  }
  return OK;
}
