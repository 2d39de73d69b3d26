#include "export/trial.h"

#include <math.h>

#include "compiler/cached_graph.h"
#include "export/numbers.h"
#include "passes/quantized.h"
#include "qnn/levels.h"
#include "runtime/host_call.h"
#include "runtime/verify.h"

/* A port in fixed point is read and written as float32. */
static QnnTensor plain(const QnnTensor *port) {
  return (QnnTensor){port->role, port->encoding.count ? QNN_FLOAT32 : port->type, port->shape};
}

static void *room_for(Arena *arena, QnnTensor tensor) {
  return blob_in_arena(arena, qnn_tensor_bytes(&tensor))->data;
}

static void *input_data(Arena *arena, const QnnTensor *port, const Value *param, const Blob *argument) {
  QnnTensor tensor = plain(port);
  void *data = room_for(arena, tensor);
  for (int64_t i = 0, end = elements_of(param); i < end; i++)
    tensor_set_number(&tensor, data, i, number_at(dtype_of(param), argument->data, i));
  if (!port->encoding.count) return data;
  void *levels = room_for(arena, *port);
  qnn_levels_from_floats(port, levels, data);
  return levels;
}

/* Sets `outputs` to the plain bytes of each output of the graph. */
static Status launch(Arena *arena, const StandaloneRequest *request, const Standalone *standalone, const Blob *binary,
                     void ***outputs) {
  QnnSession *session = NULL;
  TRY(qnn_session_load(toolchain_for(&request->plan).target, binary, &session));
  session_give_to_arena(arena, session);
  const QnnTensor *ports = standalone->graph.tensors.at;
  const void **inputs = NEW_ARRAY(arena, const void *, standalone->inputs.count);
  FOR_EACH (index, standalone->inputs) {
    inputs[index_index] = input_data(arena, ports++, standalone->prepared->params.at[index], request->arguments[index]);
  }
  int count = standalone->prepared->results.count + standalone->model.lowered.checks.count;
  void **data = *outputs = NEW_ARRAY(arena, void *, count);
  for (int i = 0; i < count; i++) data[i] = room_for(arena, ports[i]);
  TRY(qnn_session_execute(session, inputs, data));
  for (int i = 0; i < count; i++) {
    if (!ports[i].encoding.count) continue;
    const void *levels = data[i];
    data[i] = room_for(arena, plain(&ports[i]));
    qnn_floats_from_levels(&ports[i], data[i], levels);
  }
  return OK;
}

static double ratio(double difference, double size) {
  return difference == 0 ? 0 : difference / size;
}

/* Integers must be exact. `tensor` is NULL if `got` has the value's own type. */
static Error error_of(const Value *value, const QnnTensor *tensor, const void *got, const Blob *want) {
  Error difference = {0};
  Error size = {0};
  for (int64_t i = 0, end = elements_of(value); i < end; i++) {
    double number = number_at(dtype_of(value), want->data, i);
    double gap = fabs((tensor ? tensor_number_at(tensor, got, i) : number_at(dtype_of(value), got, i)) - number);
    if (!isfinite(gap) || (gap > 0 && dtype_is_integer(dtype_of(value)))) return (Error){INFINITY, INFINITY};
    difference = (Error){MAX(difference.largest, gap), difference.typical + (gap * gap)};
    size = (Error){MAX(size.largest, fabs(number)), size.typical + (number * number)};
  }
  return (Error){ratio(difference.largest, size.largest), sqrt(ratio(difference.typical, size.typical))};
}

/* A quantized graph honestly differs from the host by about as much as rounding has moved either. Both are by root mean
 * square. */
static bool is_rounding_noise(double error, double rounding) {
  return error <= WRONG_ERROR || error <= MIN(2.5 * rounding, 0.5);
}

static Status check_domains(const Standalone *standalone, void *const *outputs) {
  int first = standalone->prepared->results.count;
  FOR_EACH (check, standalone->model.lowered.checks) {
    QnnTensor tensor = plain(&standalone->graph.tensors.at[standalone->inputs.count + first + check_index]);
    double extreme = tensor_number_at(&tensor, outputs[first + check_index], 0);
    if (extreme >= check.low && extreme <= check.high) continue;
    const Node *node = standalone->prepared->nodes.at[check.layer];
    return status_at(node, status_error(STATUS_INVALID, "%s: on these arguments, %s", op_name(node->op),
                                        check_failure(standalone, check_index)));
  }
  return OK;
}

Status trial_run(Arena *arena, const StandaloneRequest *request, const Standalone *standalone, const Blob *binary,
                 double *error) {
  const Region *region = standalone->prepared;
  void **outputs = NULL;
  TRY(launch(arena, request, standalone, binary, &outputs));
  TRY(check_domains(standalone, outputs));
  Blob **expected = NULL;
  TRY(host_call_once(arena, request->plan.module->main, request->arguments, &expected));
  Blob **unrounded = NULL;
  *error = 0;
  FOR_EACH (value, region->results) {
    QnnTensor tensor = plain(&standalone->graph.tensors.at[standalone->inputs.count + value_index]);
    Error found = error_of(value, &tensor, outputs[value_index], expected[value_index]);
    *error = MAX(*error, found.largest);
    if (found.largest <= WRONG_ERROR || (found.typical <= WRONG_ERROR && has_jumps(region))) continue;
    if (has_quantized_activations(region)) {
      if (!unrounded) TRY(host_call_once(arena, without_rounding(arena, region), request->arguments, &unrounded));
      double noise = error_of(value, NULL, unrounded[value_index]->data, expected[value_index]).typical;
      if (is_rounding_noise(found.typical, noise)) continue;
    }
    const char *fault = isinf(found.largest) ? "is out of the NPU's range, or differs from the host's"
                                             : arena_printf(arena, "is %.0f%% off the host's", 100 * found.largest);
    return status_error(STATUS_INVALID,
                        "on these arguments, result %d of the exported graph %s, so nothing was written.\n"
                        "jax_qnn.compare(f, *args, placement=\"all\") shows the layer at fault.",
                        value_index, fault);
  }
  return OK;
}
