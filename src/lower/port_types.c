/* Gives the ports of a file the types and shapes that its client needs, by conversions at the graph's edges. */
#include "lower/lowering.h"

QnnType exact_integer_port(DType dtype) {
  switch (dtype) {
    case DT_I8: return QNN_INT8;
    case DT_U8: return QNN_UINT8;
    case DT_I16: return QNN_INT16;
    case DT_U16: return QNN_UINT16;
    case DT_I32: return QNN_INT32;
    case DT_U32: return QNN_UINT32;
    case DT_I64: return QNN_INT64;
    default: return QNN_TYPE_COUNT;
  }
}

static QnnTensor exact_port(Arena *arena, const Value *value, QnnTensor port) {
  DType dtype = dtype_of(value);
  QnnType type = port.type;
  if (dtype_is_float(dtype)) type = dtype == DT_F16 ? QNN_FLOAT16 : QNN_FLOAT32;
  if (exact_integer_port(dtype) != QNN_TYPE_COUNT) type = exact_integer_port(dtype);
  Dims shape = rank_of(value) == QNN_MAX_RANK ? dims_from(shape_of(value)) : port_shape_in_jax(value);
  return (QnnTensor){port.role, type, ints_copy(arena, VIEW(shape))};
}

static bool have_same_numbers(QnnTensor a, QnnTensor b) {
  if (a.type != b.type || a.encoding.count != b.encoding.count) return false;
  return !a.encoding.count || (a.encoding.scales[0] == b.encoding.scales[0] && a.encoding.offset == b.encoding.offset);
}

static bool has_16_bit_integers(const Emitter *e, QnnTensorId x) {
  return x != NO_TENSOR && (tensor_type(e, x) == QNN_INT16 || tensor_type(e, x) == QNN_UINT16);
}

/* What `x` is a wider copy of, if that can be cast to the float `type` directly; otherwise `x`. The HTP's Cast from
 * uint8 to float32 gives only 0 and 1. */
static QnnTensorId before_widening(Emitter *e, QnnTensorId x, QnnType type) {
  QnnTensorId narrow = tensor_before(e, e->sources.at[x], QOP_CAST);
  if (narrow == NO_TENSOR) return x;
  QnnType from = tensor_type(e, narrow);
  if (tensor_type(e, x) == QNN_FLOAT32) return from == QNN_FLOAT16 ? narrow : x;
  if (tensor_type(e, x) != QNN_INT32) return x;
  if (from == QNN_UINT8) return type == QNN_FLOAT16 ? narrow : x;
  QnnTensorId port = tensor_before(e, narrow, QOP_DEQUANTIZE);
  return has_16_bit_integers(e, port) ? port : x;
}

/* 16-bit integers have no Cast, and go by way of float32, which holds them all. */
static QnnTensorId cast(Emitter *e, QnnTensorId x, QnnType type) {
  if (qnn_type_is_float(type)) x = before_widening(e, x, type);
  Ints shape = tensor_shape(e, x);
  if (has_16_bit_integers(e, x) && tensor_type(e, x) != type)
    x = emit(e, QOP_DEQUANTIZE, IDS(x), NO_PARAMS, type == QNN_FLOAT16 ? QNN_FLOAT16 : QNN_FLOAT32, shape);
  if (tensor_type(e, x) == type) return x;
  if (type != QNN_INT16) return emit(e, QOP_CAST, IDS(x), NO_PARAMS, type, shape);
  return emit(e, QOP_QUANTIZE, IDS(emit(e, QOP_CAST, IDS(x), NO_PARAMS, QNN_FLOAT32, shape)), NO_PARAMS, type, shape);
}

/* `x` with the type, the encoding and the shape of `wanted`. A chip without floats cannot reshape them, so levels are
 * reshaped instead. */
static QnnTensorId convert(Emitter *e, QnnTensorId x, QnnTensor wanted) {
  QnnTensor given = e->graph.tensors.at[x];
  if (have_same_numbers(given, wanted)) return emit_reshape(e, x, wanted.shape);
  if (given.encoding.count && wanted.encoding.count)
    return emit_making(e, QOP_CONVERT, IDS(emit_reshape(e, x, wanted.shape)), NO_PARAMS, wanted);
  if (given.encoding.count)
    return emit_making(e, QOP_DEQUANTIZE, IDS(emit_reshape(e, x, wanted.shape)), NO_PARAMS, wanted);
  if (!wanted.encoding.count && wanted.role == QNN_OUTPUT && !qnn_type_is_float(wanted.type))
    return cast(e, emit_reshape(e, x, wanted.shape), wanted.type); /* the HTP reshapes few integer types */
  if (!wanted.encoding.count) return emit_reshape(e, cast(e, x, wanted.type), wanted.shape);
  QnnTensor levels = wanted;
  levels.shape = given.shape;
  return emit_reshape(e, emit_making(e, QOP_QUANTIZE, IDS(x), NO_PARAMS, levels), wanted.shape);
}

/* If `x` is a wider copy of bytes, and `levels` hold the same numbers, they need no floats on the way. */
static QnnTensorId bytes_as_levels(Emitter *e, QnnTensorId x, QnnTensor levels) {
  while (x != NO_TENSOR && tensor_type(e, x) != QNN_UINT8) x = tensor_before(e, e->sources.at[x], QOP_CAST);
  if (x == NO_TENSOR || levels.type != QNN_UFIXED8 || levels.encoding.scales[0] != 1 || levels.encoding.offset)
    return NO_TENSOR;
  Ints shape = levels.shape;
  levels.shape = tensor_shape(e, x);
  return emit_reshape(e, emit_making(e, QOP_CAST, IDS(x), NO_PARAMS, levels), shape);
}

/* A port's new conversion may undo the one beside it. */
static bool merge_conversions(GraphRewriter *r, const QnnNode *node) {
  QnnTensorId y = node->outputs.at[0];
  QnnTensor made = r->source.tensors.at[y];
  if (node->op == QOP_RESHAPE) return graph_replace(r, y, emit_reshape(&r->emitter, node->inputs.at[0], made.shape));
  if (node->op == QOP_QUANTIZE) return graph_replace(r, y, bytes_as_levels(&r->emitter, node->inputs.at[0], made));
  bool is_plain_cast = node->op == QOP_CAST && !made.encoding.count;
  return is_plain_cast && graph_replace(r, y, cast(&r->emitter, node->inputs.at[0], made.type));
}

/* State is float16, which is what the NPU holds anyway, unless it enters as levels. */
static QnnTensor state_port(const Lowering *l, QnnTensor port) {
  if (port.type == QNN_FLOAT32 && l->target->has_floats) port.type = QNN_FLOAT16;
  return port;
}

static QnnTensor wanted_input(Lowering *l, int param, QnnTensor port) {
  PortRules rules = l->target->ports;
  if (rules.are_exact) return exact_port(l->emitter.arena, l->region->params.at[param], port);
  return ints_contain(rules.updated_params, param) ? state_port(l, port) : port;
}

static QnnTensor wanted_output(Lowering *l, const Emitter *e, Ids inputs, int position, QnnTensor port) {
  PortRules rules = l->target->ports;
  if (position >= l->region->results.count) return port; /* a check */
  if (rules.are_exact) return exact_port(e->arena, l->region->results.at[position], port);
  if (position >= rules.updated_params.count || rules.updated_params.at[position] < 0) return port;
  FOR_EACH (input, inputs) {
    if (l->lowered->input_params.at[input_index] != rules.updated_params.at[position]) continue;
    QnnTensor entering = e->graph.tensors.at[input];
    return (QnnTensor){port.role, entering.type, port.shape, .encoding = entering.encoding};
  }
  return state_port(l, port);
}

static bool has_rules(PortRules rules) {
  return rules.are_exact || !ints_all_are(rules.updated_params, -1);
}

void apply_port_rules(Lowering *l) {
  if (!has_rules(l->target->ports)) return;
  Arena *arena = l->emitter.arena;
  GraphRewriter r = graph_rewrite_begin(arena, &l->lowered->graph, NULL);
  Emitter *e = &r.emitter;
  LIST(QnnTensorId) inputs = {0};
  LIST(QnnTensorId) outputs = {0};
  Ids old_inputs = qnn_tensors_in_role(arena, &r.source, QNN_INPUT);
  FOR_EACH (old, old_inputs) {
    QnnTensor port = r.source.tensors.at[old];
    QnnTensorId input = emit_tensor(e, wanted_input(l, l->lowered->input_params.at[old_index], port));
    graph_replace(&r, old, convert(e, input, port));
    PUSH(arena, inputs, input);
  }
  graph_rewrite_nodes(&r, merge_conversions);
  e->origin = -1;
  Ids old_outputs = qnn_tensors_in_role(arena, &r.source, QNN_OUTPUT);
  FOR_EACH (old, old_outputs) {
    QnnTensor wanted = wanted_output(l, e, IDS_OF(inputs), old_index, r.source.tensors.at[old]);
    PUSH(arena, outputs, convert(e, r.replacements[old], wanted));
  }
  l->lowered->graph = emit_finish(e, IDS_OF(inputs), IDS_OF(outputs));
}
