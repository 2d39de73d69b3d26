#include "outputs.h"

#include <inttypes.h>
#include <math.h>

#include "arrays.h"

static void make_room(Arena *arena, Ports ports, void **data) {
  FOR_EACH (port, ports) data[port_index] = blob_in_arena(arena, qnn_tensor_bytes(&port.stored))->data;
}

Status outputs_prepare(Arena *arena, const Command *command, const Function *function, Outputs *outputs) {
  Ports ports = function->outputs;
  *outputs = (Outputs){arena, command, function, NEW_ARRAY(arena, void *, ports.count + function->checks.count)};
  make_room(arena, ports, outputs->data);
  make_room(arena, function->checks, outputs->data + ports.count);
  if (!command->output_folder) return OK;
  outputs->files = NEW_ARRAY(arena, StagedFile *, ports.count);
  FOR_EACH (port, ports) {
    const char *path = arena_printf(arena, "%s/%s.npy", command->output_folder, port.name);
    TRY(staged_open(arena, path, &outputs->files[port_index]));
  }
  return OK;
}

static void convert(Arena *arena, Ports ports, void **data) {
  FOR_EACH (port, ports) data[port_index] = array_from_stored(arena, &port, data[port_index]);
}

static Status check_all(const Function *function, void *const *data) {
  FOR_EACH (check, function->checks) {
    double extreme = array_element(&check.tensor, data[function->outputs.count + check_index], 0);
    if (extreme >= check.low && extreme <= check.high) continue;
    return status_error(STATUS_INVALID, "%s: %s", check.source, check.failure);
  }
  FOR_EACH (port, function->outputs) {
    if (port.tensor.type == QNN_INT32) continue;
    for (int64_t i = 0, count = ints_product(port.shape); i < count; i++) {
      if (fabs(array_element(&port.tensor, data[port_index], i)) < LARGEST_HALF * port.factor) continue;
      return status_error(STATUS_INVALID, "output %s overflowed at element %" PRId64 ": the NPU holds numbers up to %g",
                          port.name, i, LARGEST_HALF * port.factor);
    }
  }
  return OK;
}

static void print_summary(Arena *arena, const Port *port, const void *data, const StagedFile *file) {
  int64_t top = 0;
  for (int64_t i = 0, count = ints_product(port->shape); i < count; i++) {
    if (array_element(&port->tensor, data, i) > array_element(&port->tensor, data, top)) top = i;
  }
  printf("%s: %s, largest %g at %" PRId64, port->name, type_text(arena, qnn_type_name(port->tensor.type), port->shape),
         array_element(&port->tensor, data, top), top);
  if (file) printf(", in %s", file->path);
  printf("\n");
}

Status outputs_deliver(Outputs *outputs) {
  Arena *arena = outputs->arena;
  const Function *function = outputs->function;
  convert(arena, function->outputs, outputs->data);
  convert(arena, function->checks, outputs->data + function->outputs.count);
  if (!outputs->command->skips_checks) TRY(check_all(function, outputs->data));
  FOR_EACH (port, function->outputs) {
    StagedFile *file = outputs->files ? outputs->files[port_index] : NULL;
    print_summary(arena, &port, outputs->data[port_index], file);
    if (!file) continue;
    array_write(arena, file->stream, &port, outputs->data[port_index]);
    TRY(staged_commit(file));
  }
  return OK;
}
