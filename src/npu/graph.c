#include "npu/graph.h"

#include <string.h>

#include "base/half.h"
#include "host/call.h"
#include "ir/rewrite.h"
#include "npu/mirror.h"
#include "qnn/levels.h"

/* An input that only moves the floats of one argument. It is made apart from the others, since a mirror may hold it. */
typedef struct {
  ArrayPart part;
  const Region *moves; /* NULL for any other input */
  const HostProgram *program;
} MovedInput;

struct CompiledPrelude {
  MovedInput *moved;  /* by input */
  const Region *rest; /* the other inputs, and the checks */
  const HostProgram *program;
};

static const Value *copy_moves(Builder *b, const Value *value) {
  if (!value->node) return build_param(b, value->type);
  return result(build_clone(b, value->node, VALUES(copy_moves(b, operand(value->node, 0)))), 0);
}

Status npu_graph_compile_prelude(Arena *arena, NpuGraph *graph) {
  enum { SMALLEST_MIRROR = 4096 };
  CompiledPrelude *compiled = NEW(arena, CompiledPrelude);
  compiled->moved = NEW_ARRAY(arena, MovedInput, graph->prelude->results.count);
  Values others = {0};
  FOR_EACH (value, graph->prelude->results) {
    MovedInput *moved = &compiled->moved[value_index];
    if (elements_of(value) < SMALLEST_MIRROR || !match_array_part(value, &moved->part)) {
      PUSH(arena, others, value);
      continue;
    }
    Builder b = build_begin(arena, (Location){0});
    moved->moves = build_end(&b, VALUES(copy_moves(&b, value)));
    TRY(host_compile_in(arena, moved->moves, &moved->program));
  }
  compiled->rest = region_for(arena, graph->prelude, others);
  graph->compiled_prelude = compiled;
  return host_compile_in(arena, compiled->rest, &compiled->program);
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

static Converted convert_made(Arena *arena, const NpuGraph *graph, int input, Blob *made) {
  DType dtype = dtype_of(graph->prelude->results.at[input]);
  float peak = dtype_is_float(dtype) ? convert_input(arena, &made, float_type(dtype), &graph->ports[input]) : 0;
  return (Converted){made, peak};
}

static Status convert_moved(Arena *arena, const NpuGraph *graph, int input, Blob *const *arguments, Converted *given) {
  const MovedInput *moved = &graph->compiled_prelude->moved[input];
  Blob *array = arguments[moved->part.param];
  if (mirror_find(array, &moved->part, &graph->ports[input], given)) return OK;
  Blob **made = NULL;
  TRY(host_call(arena, moved->program, moved->moves, &array, &made));
  *given = convert_made(arena, graph, input, made[0]);
  mirror_keep(array, &moved->part, &graph->ports[input], *given);
  return OK;
}

/* Runs the prelude, and fills `inputs`. The outcome is RUN_CLEAN if the graph may run on them. */
static Status admit_inputs(Arena *arena, const NpuGraph *graph, Blob *const *arguments, const void **inputs, Run *run) {
  const CompiledPrelude *prelude = graph->compiled_prelude;
  Blob **made = NULL;
  TRY(host_call(arena, prelude->program, prelude->rest, arguments, &made));
  bool takes_any = graph->takes_any_input || graph->is_unguarded;
  run->outcome = RUN_BAD_INPUT;
  for (int i = 0; i < run->magnitudes.count; i++) {
    Converted given = {0};
    if (prelude->moved[i].moves) {
      TRY(convert_moved(arena, graph, i, arguments, &given));
    } else {
      given = convert_made(arena, graph, i, *made++);
    }
    run->magnitudes.at[i] = given.peak;
    run->failed_port = i;
    if (!(given.peak <= NPU_LARGEST) && !takes_any) return OK;
    inputs[i] = given.blob->data;
  }
  run->outcome = RUN_CHECK_FAILED;
  for (int i = 0; i < graph->prelude_checks.count; i++) {
    run->failed_check = &graph->prelude_checks.at[i];
    if (!*(const bool *)made[i]->data && !graph->is_unguarded) return OK;
  }
  run->outcome = RUN_CLEAN;
  return OK;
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
  const void **inputs = NEW_ARRAY(arena, const void *, input_count);
  TRY(admit_inputs(arena, graph, arguments, inputs, run));
  if (run->outcome != RUN_CLEAN) return OK;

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
