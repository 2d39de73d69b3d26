#include "npu/graph.h"

#include <string.h>

#include "base/half.h"
#include "host/call.h"
#include "qnn/levels.h"

/* Replaces `blob`, which holds floats of type `from`, with floats of type `to`. Returns their largest magnitude, which
 * it finds in the same pass. */
static float convert_floats(Arena *arena, Blob **blob, QnnType from, QnnType to) {
  const void *data = (*blob)->data;
  size_t count = (*blob)->size / qnn_type_size(from);
  if (from == to) return from == QNN_FLOAT32 ? floats_peak(data, count) : halves_peak(data, count);
  *blob = blob_in_arena(arena, count * qnn_type_size(to));
  return to == QNN_FLOAT16 ? halves_from_floats_peak((*blob)->data, data, count)
                           : floats_from_halves_peak((*blob)->data, data, count);
}

/* As convert_floats(), to an input of the graph, which may be in fixed point. */
static float convert_input(Arena *arena, Blob **blob, QnnType from, const QnnTensor *port) {
  if (!port->encoding.count) return convert_floats(arena, blob, from, port->type);
  float peak = convert_floats(arena, blob, from, QNN_FLOAT32);
  const float *floats = (*blob)->data;
  *blob = blob_in_arena(arena, qnn_tensor_bytes(port));
  qnn_levels_from_floats(port, (*blob)->data, floats);
  return peak;
}

static QnnType float_type(DType dtype) {
  return dtype == DT_F16 ? QNN_FLOAT16 : QNN_FLOAT32;
}

/* Rounds to nearest even. No NaN gets this far in a guarded run. */
static Blob *to_bfloat16(Arena *arena, const Blob *floats) {
  Blob *narrow = blob_in_arena(arena, floats->size / 2);
  const uint32_t *bits = floats->data;
  for (size_t i = 0; i < floats->size / sizeof *bits; i++) {
    ((uint16_t *)narrow->data)[i] = (uint16_t)((bits[i] + 0x7FFFU + (bits[i] >> 16U & 1U)) >> 16U);
  }
  return narrow;
}

/* As convert_floats(). The HTP's float32 outputs are float16 values plus an ulp or two, so its 1 would not be 1. */
static float convert_output(Arena *arena, Backend backend, Blob **blob, const QnnTensor *port, QnnType to) {
  if (port->encoding.count) {
    const void *levels = (*blob)->data;
    *blob = blob_in_arena(arena, (size_t)ints_product(port->shape) * sizeof(float));
    qnn_floats_from_levels(port, (*blob)->data, levels);
    return convert_floats(arena, blob, QNN_FLOAT32, to);
  }
  QnnType from = port->type;
  bool is_noisy = backend == BACKEND_HTP && from == QNN_FLOAT32 && to == QNN_FLOAT32;
  return is_noisy ? floats_trim_peak((*blob)->data, (*blob)->size / sizeof(float))
                  : convert_floats(arena, blob, from, to);
}

/* The graph's integers are int32, unless the port has the program's own type. */
static Blob *to_integers(Arena *arena, const Blob *given, Type type) {
  Blob *made = blob_in_arena(arena, type_bytes(type));
  size_t size = dtype_size(type.dtype);
  for (int64_t i = 0, count = type_elements(type); i < count; i++) {
    int64_t number = ((const int32_t *)given->data)[i];
    memcpy((char *)made->data + (size_t)i * size, &number, size); /* its low bytes come first */
  }
  return made;
}

/* Brings an output of the graph to `type`. Returns false if it is saturated. */
static bool finish_result(Arena *arena, Backend backend, Blob **blob, const QnnTensor *port, Type type, double factor) {
  if (type.dtype == DT_BOOL) {
    for (uint8_t *flag = (*blob)->data, *end = flag + (*blob)->size; flag < end; flag++) *flag = *flag != 0;
    return true;
  }
  if (dtype_is_integer(type.dtype)) {
    if (qnn_type_size(port->type) != dtype_size(type.dtype)) *blob = to_integers(arena, *blob, type);
    return true;
  }
  QnnType to = factor == 1 ? float_type(type.dtype) : QNN_FLOAT32;
  float peak = convert_output(arena, backend, blob, port, to);
  if (factor != 1) {
    for (float *x = (*blob)->data, *end = x + type_elements(type); x < end; x++) *x = (float)(*x * factor);
    if (type.dtype == DT_F16) (void)convert_floats(arena, blob, QNN_FLOAT32, QNN_FLOAT16);
  }
  if (type.dtype == DT_BF16) *blob = to_bfloat16(arena, *blob);
  return peak < NPU_LARGEST;
}

/* Fills `inputs` from the prelude's results. Returns false, with the outcome set, if the graph must not run on them. */
static bool admit_inputs(Arena *arena, const NpuGraph *graph, Blob *const *made, const void **inputs, Run *run) {
  int count = run->magnitudes.count;
  bool takes_any = graph->takes_any_input || graph->is_unguarded;
  run->outcome = RUN_BAD_INPUT;
  for (int i = 0; i < count; i++) {
    Blob *input = made[i];
    DType dtype = dtype_of(graph->prelude->results.at[i]);
    if (dtype_is_float(dtype))
      run->magnitudes.at[i] = convert_input(arena, &input, float_type(dtype), &graph->ports[i]);
    run->failed_port = i;
    if (!(run->magnitudes.at[i] <= NPU_LARGEST) && !takes_any) return false;
    inputs[i] = input->data;
  }
  run->outcome = RUN_CHECK_FAILED;
  for (int i = 0; i < graph->prelude_checks.count; i++) {
    run->failed_check = &graph->prelude_checks.at[i];
    if (!*(const bool *)made[count + i]->data && !graph->is_unguarded) return false;
  }
  return true;
}

/* Checks and converts the graph's outputs, which `run->results` holds. */
static RunOutcome finish_outputs(Arena *arena, const NpuGraph *graph, const double *factors, Run *run) {
  const QnnTensor *ports = graph->ports + run->magnitudes.count;
  Backend backend = qnn_session_backend(graph->session);
  FOR_EACH (check, graph->checks) {
    int output = graph->results.count + check_index;
    (void)convert_output(arena, backend, &run->results[output], &ports[output], QNN_FLOAT32);
    float extreme = *(const float *)run->results[output]->data;
    run->failed_check = &graph->checks.at[check_index];
    if (!(extreme >= check.low && extreme <= check.high) && !graph->is_unguarded) return RUN_CHECK_FAILED;
  }
  for (int i = 0; i < graph->results.count; i++) {
    run->failed_port = i;
    bool fits =
        finish_result(arena, backend, &run->results[i], &ports[i], graph->results.at[i], factors ? factors[i] : 1);
    if (!fits && !graph->is_unguarded) return RUN_SATURATED;
  }
  return RUN_CLEAN;
}

Status npu_graph_run(Arena *arena, const NpuGraph *graph, Blob *const *arguments, const double *result_factors,
                     Run *run) {
  int input_count = npu_graph_input_count(graph);
  *run = (Run){RUN_BAD_INPUT, .magnitudes = {input_count, NEW_ARRAY(arena, float, input_count)}};
  Blob **made = NULL;
  TRY(host_call(arena, graph->compiled_prelude, graph->prelude, arguments, &made));
  const void **inputs = NEW_ARRAY(arena, const void *, input_count);
  if (!admit_inputs(arena, graph, made, inputs, run)) return OK;

  int output_count = graph->results.count + graph->checks.count;
  run->results = NEW_ARRAY(arena, Blob *, output_count);
  void **outputs = NEW_ARRAY(arena, void *, output_count);
  for (int i = 0; i < output_count; i++) {
    run->results[i] = blob_in_arena(arena, qnn_tensor_bytes(&graph->ports[input_count + i]));
    outputs[i] = run->results[i]->data;
  }
  TRY(qnn_session_execute_at(graph->session, graph->position, inputs, outputs));
  run->outcome = finish_outputs(arena, graph, result_factors, run);
  return OK;
}
