/* What enters and leaves the graph: constants, inputs, outputs and checks. */
#include <math.h>

#include "base/half.h"
#include "host/host.h"
#include "ir/rewrite.h"
#include "lower/lowering.h"
#include "passes/overflow.h"
#include "passes/raised.h"

static QnnTensorId cast(Lowering *l, QnnTensorId x, QnnType type) {
  if (tensor_type(&l->emitter, x) == type) return x;
  return emit(&l->emitter, QOP_CAST, IDS(x), NO_PARAMS, type, tensor_shape(&l->emitter, x));
}

const Blob *evaluate_in(Lowering *l, Arena *arena, const Value *constant) {
  Blob *blob = NULL;
  if (!l->failure) l->failure = host_evaluate(constant, &blob);
  return blob ? blob_give_to_arena(arena, blob) : NULL;
}

const Blob *evaluate_weights(Lowering *l, const Value *constant) {
  size_t count = (size_t)elements_of(constant);
  if (!is_for_htp(l->target)) {
    const Blob *wide = evaluate_in(l, l->weights, build_convert(&l->prelude, constant, DT_F32));
    if (wide && !(floats_peak(wide->data, count) <= NPU_LARGEST)) l->lowered->op_out_of_range = l->emitter.origin;
    return wide;
  }
  Blob *halves = blob_in_arena(l->weights, count * sizeof(uint16_t));
  Arena *scratch = arena_child(l->weights);
  const Blob *floats = evaluate_in(l, scratch, build_convert(&l->prelude, constant, DT_F32));
  if (floats && !(halves_from_floats_peak(halves->data, floats->data, count) <= NPU_LARGEST)) {
    l->lowered->op_out_of_range = l->emitter.origin;
  }
  arena_clear(scratch);
  return halves;
}

/* Qualcomm's compiler usually lays an array out better when it also casts it, so float32 is the first guess. */
static QnnType type_at_edge(Lowering *l, const char *question, const Value *value, bool is_half) {
  enum { SMALLEST_WORTH_ASKING = 1024 };
  if (!dtype_is_float(dtype_of(value))) return dtype_of(value) == DT_BOOL ? QNN_BOOL : QNN_INT32;
  int64_t size = elements_of(value);
  if (!is_half && size >= SMALLEST_WORTH_ASKING)
    is_half = choose_whether_locally(&l->scheduler, question, INTS(size), false);
  return is_half ? QNN_FLOAT16 : QNN_FLOAT32;
}

QnnTensorId bring_in(Lowering *l, const Value *in_prelude, Ints shape) {
  Emitter *e = &l->emitter;
  DType dtype = dtype_of(in_prelude);
  if (in_prelude->is_constant) {
    if (dtype_is_float(dtype)) return emit_tensor(e, (QnnTensor){QNN_STATIC, QNN_FLOAT16, shape, .source = in_prelude});
    QnnType type = dtype == DT_BOOL ? QNN_BOOL : QNN_INT32;
    return emit_tensor(e, (QnnTensor){QNN_STATIC, type, shape, evaluate_in(l, l->weights, in_prelude)});
  }
  QnnTensorId *input = emit_memo(e, INTS(MEMO_INPUT, in_prelude->id));
  if (*input == NO_TENSOR) {
    *input = emit_tensor(
        e, (QnnTensor){QNN_INPUT, type_at_edge(l, "input type", in_prelude, l->prefers_half_inputs), shape});
    bool needs_widening = dtype_is_float(dtype) && dtype != DT_F16;
    PUSH(e->arena, l->input_values, needs_widening ? build_convert(&l->prelude, in_prelude, DT_F32) : in_prelude);
    PUSH(e->arena, l->input_tensors, *input);
  }
  return emit_reshape(e, dtype_is_float(dtype) ? cast(l, *input, QNN_FLOAT16) : *input, shape);
}

QnnTensorId float_constant(Lowering *l, double number, Ints shape) {
  return bring_in(l, build_splat(&l->prelude, (Type){DT_F32, shape}, number), shape);
}

QnnTensorId times(Lowering *l, QnnTensorId x, double factor) {
  return factor == 1 ? x : emit_like(&l->emitter, QOP_MULTIPLY, IDS(x, float_constant(l, factor, INTS(1))), NO_PARAMS);
}

const Value *shared_in_prelude(Lowering *l, Ints key, const Value *offered) {
  const void **slot = map_slot_of_words(l->emitter.arena, &l->shared, key);
  if (!*slot) *slot = offered;
  return *slot;
}

static void check_largest(Lowering *l, CheckKind kind, const Node *node, QnnTensorId x, double high) {
  Emitter *e = &l->emitter;
  Dims axes = dims_iota(tensor_shape(e, x).count);
  Dims ones = dims_filled(axes.count, 1);
  Params params = PARAMS(list_param(e, "axes", VIEW(axes)), scalar_param("keep_dims", QNN_BOOL, true));
  if (!ints_all_are(tensor_shape(e, x), 1)) x = emit(e, QOP_REDUCE_MAX, IDS(x), params, QNN_FLOAT16, VIEW(ones));
  FOR_EACH (checked, l->check_tensors) { /* as when all layers share one mask */
    if (checked == x && l->lowered->checks.at[checked_index].high <= high) return;
  }
  PUSH(e->arena, l->check_tensors, x);
  PUSH(e->arena, l->lowered->checks, (Check){kind, node->location.origin, -INFINITY, high});
}

void check_at_most(Lowering *l, const Node *node, QnnTensorId x, double high) {
  check_largest(l, CHECK_DOMAIN, node, x, high);
}

void check_for_overflow(Lowering *l, const Node *node) {
  Layout layout = layout_of(l, result(node, 0));
  QnnTensorId x = arrange_layout(l, layout, layout.extent, layout.order, NO_INTS);
  if (!is_made_of_squares(result(node, 0))) x = emit_like(&l->emitter, QOP_ABS, IDS(x), NO_PARAMS);
  check_largest(l, CHECK_OVERFLOW, node, x, NPU_NEXT_TO_LARGEST);
}

/* The cost model gives QOP_REDUCE_MIN half a million cycles in some layouts, so this checks the maximum of -x. */
void check_at_least(Lowering *l, const Node *node, QnnTensorId x, double low) {
  check_at_most(l, node, times(l, x, -1), -low);
}

void check_before_launch(Lowering *l, const Node *softmax, const Value *are_visible) {
  PUSH(l->emitter.arena, l->prelude_checks, build_check(&l->prelude, are_visible));
  PUSH(l->emitter.arena, l->lowered->prelude_checks,
       (Check){CHECK_VISIBLE_ROWS, softmax->location.origin, 1, INFINITY});
}

/* A single row that the graph also reads, such as a new key, is written out padded to 32 rows unless it is folded. That
 * repays the copy once the row is long. */
static QnnTensorId fold_shared_row(Lowering *l, const Value *value, QnnTensorId x) {
  enum { SHORTEST = 512, PIECE = 64 };
  int64_t count = elements_of(value);
  Ints shape = tensor_shape(&l->emitter, x);
  if (count < SHORTEST || count % PIECE || shape.at[shape.count - 1] != count) return x;
  FOR_EACH (node, l->emitter.graph.nodes) {
    FOR_EACH (input, node.inputs) {
      if (input == x) return emit_reshape(&l->emitter, x, INTS(count / PIECE, 1, PIECE));
    }
  }
  return x;
}

bool comes_from_prelude(const Lowering *l, const Value *result) {
  return l->target->input_ranges && is_known_before_launch(result);
}

void finish_graph(Lowering *l) {
  Emitter *e = &l->emitter;
  LIST(QnnTensorId) outputs = {0};
  FOR_EACH (value, l->region->results) {
    if (comes_from_prelude(l, value)) continue;
    Dims row_major = dims_iota(rank_of(value));
    QnnTensorId x = fold_shared_row(l, value, arrange(l, value, VIEW(row_major), NO_INTS));
    PUSH(e->arena, outputs, cast(l, x, type_at_edge(l, "output type", value, /*is_half=*/false)));
  }
  FOR_EACH (check, l->check_tensors) PUSH(e->arena, outputs, check);

  const bool *is_needed = find_needed_tensors(e, IDS_OF(outputs));
  LIST(QnnTensorId) inputs = {0};
  FOR_EACH (input, l->input_tensors) {
    if (!is_needed[input]) continue;
    PUSH(e->arena, inputs, input);
    PUSH(e->arena, l->prelude_results, l->input_values.at[input_index]);
  }
  FOR_EACH (check, l->prelude_checks) PUSH(e->arena, l->prelude_results, check);
  FOR_EACH (value, l->region->results) {
    if (comes_from_prelude(l, value)) PUSH(e->arena, l->prelude_results, l->in_prelude[value->id]);
  }
  l->lowered->graph = emit_finish(e, IDS_OF(inputs), IDS_OF(outputs));
}
