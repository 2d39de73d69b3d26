#include "runtime/npu_graph.h"

#include <string.h>

#include "base/half.h"
#include "host/call.h"
#include "qnn/levels.h"

struct NpuGraph {
  const Candidate *candidate;
  const HostProgram *prelude;
};

Status npu_graph_create(Arena *arena, const Candidate *candidate, NpuGraph **graph) {
  NpuGraph *created = NEW(arena, NpuGraph);
  created->candidate = candidate;
  TRY(host_compile_in(arena, candidate->lowered.prelude, &created->prelude));
  *graph = created;
  return OK;
}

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

static QnnType float_type(const Value *value) {
  return dtype_of(value) == DT_F16 ? QNN_FLOAT16 : QNN_FLOAT32;
}

/* Rounds to nearest even. No NaN gets this far. */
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

/* The graph's integers are int32, whatever the program's type. */
static Blob *to_integers(Arena *arena, const Blob *given, const Value *value) {
  Blob *made = blob_in_arena(arena, type_bytes(value->type));
  size_t size = dtype_size(dtype_of(value));
  for (int64_t i = 0; i < elements_of(value); i++) {
    int64_t number = ((const int32_t *)given->data)[i];
    memcpy((char *)made->data + (size_t)i * size, &number, size); /* its low bytes come first */
  }
  return made;
}

/* Brings an output of the graph to the type of `value`. Returns false if it is saturated. */
static bool finish_result(Arena *arena, Backend backend, Blob **blob, const QnnTensor *port, const Value *value,
                          double factor) {
  if (dtype_of(value) == DT_BOOL) {
    for (uint8_t *flag = (*blob)->data, *end = flag + (*blob)->size; flag < end; flag++) *flag = *flag != 0;
    return true;
  }
  if (dtype_is_integer(dtype_of(value))) {
    *blob = to_integers(arena, *blob, value);
    return true;
  }
  QnnType to = factor == 1 ? float_type(value) : QNN_FLOAT32;
  if (!(convert_output(arena, backend, blob, port, to) < NPU_LARGEST)) return false;
  if (factor != 1) {
    for (float *x = (*blob)->data, *end = x + elements_of(value); x < end; x++) *x = (float)(*x * factor);
    if (dtype_of(value) == DT_F16) (void)convert_floats(arena, blob, QNN_FLOAT32, QNN_FLOAT16);
  }
  if (dtype_of(value) == DT_BF16) *blob = to_bfloat16(arena, *blob);
  return true;
}

Status npu_graph_run(Arena *arena, const NpuGraph *graph, Blob *const *arguments, const double *result_factors,
                     Run *run) {
  const Lowered *lowered = &graph->candidate->lowered;
  Values fed = {lowered_input_count(lowered), lowered->prelude->results.at};
  Values results = graph->candidate->region->results;
  const QnnTensor *tensors = lowered->graph.tensors.at;
  *run = (Run){RUN_BAD_INPUT, .magnitudes = {fed.count, NEW_ARRAY(arena, float, fed.count)}};
  Blob **made = NULL;
  TRY(host_call(arena, graph->prelude, lowered->prelude, arguments, &made));
  const void **inputs = NEW_ARRAY(arena, const void *, fed.count);
  for (int i = 0; i < fed.count; i++) {
    Blob *input = made[i];
    if (dtype_is_float(dtype_of(fed.at[i]))) {
      run->magnitudes.at[i] = convert_input(arena, &input, float_type(fed.at[i]), &tensors[i]);
    }
    /* A file's caller may pass a bias of -inf, say, as it is. Verification tells whether that works. */
    if (!(run->magnitudes.at[i] <= NPU_LARGEST) && !graph->candidate->standalone) return OK;
    inputs[i] = input->data;
  }
  run->outcome = RUN_CHECK_FAILED;
  for (int i = 0; i < lowered->prelude_checks.count; i++) {
    run->failed_check = &lowered->prelude_checks.at[i];
    if (!*(const bool *)made[fed.count + i]->data) return OK;
  }

  tensors += fed.count;
  int output_count = results.count + lowered->checks.count;
  run->results = NEW_ARRAY(arena, Blob *, output_count);
  void **outputs = NEW_ARRAY(arena, void *, output_count);
  for (int i = 0; i < output_count; i++) {
    run->results[i] = blob_in_arena(arena, qnn_tensor_bytes(&tensors[i]));
    outputs[i] = run->results[i]->data;
  }
  TRY(qnn_session_execute(graph->candidate->session, inputs, outputs));

  Backend backend = qnn_session_backend(graph->candidate->session);
  for (int i = 0; i < lowered->checks.count; i++) {
    Blob **check = &run->results[results.count + i];
    (void)convert_output(arena, backend, check, &tensors[results.count + i], QNN_FLOAT32);
    float extreme = *(const float *)(*check)->data;
    run->failed_check = &lowered->checks.at[i];
    if (!(extreme >= run->failed_check->low && extreme <= run->failed_check->high)) return OK;
  }

  run->outcome = RUN_SATURATED;
  for (int i = 0; i < results.count; i++) {
    double factor = result_factors ? result_factors[i] : 1;
    if (!finish_result(arena, backend, &run->results[i], &tensors[i], results.at[i], factor)) return OK;
  }
  run->outcome = RUN_CLEAN;
  return OK;
}
