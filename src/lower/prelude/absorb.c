/* For a graph that will have no host beside it: makes its prelude a part of it, and gives it a port for each parameter
 * that it reads and for each result. A call of a whole program gets the same for its masks, and so the same graph. */
#include "ir/rewrite.h"
#include "lower/lowering.h"
#include "lower/prelude/integers.h"
#include "passes/match.h"
#include "passes/passes.h"

typedef struct {
  Lowering *l;
  GraphRewriter rewriter;
  Prelude prelude; /* its results are the graph's inputs, the checks, and the results that come from it */
  Ids old_inputs, old_outputs;
  const int *uses; /* by value id of the prelude */
} Absorber;

static QnnType port_type(DType dtype) {
  if (dtype_is_float(dtype)) return dtype == DT_F16 ? QNN_FLOAT16 : QNN_FLOAT32;
  return dtype == DT_BOOL ? QNN_BOOL : QNN_INT32;
}

/* The graph's input that `param` is, with no other use; or NULL. */
static const QnnTensor *input_made_of(const Absorber *a, const Value *param) {
  FOR_EACH (input, a->old_inputs) {
    const Value *fed = a->prelude.region->results.at[input_index];
    while (a->uses[fed->id] == 1 && (made_by(fed, OP_RESHAPE) || made_by(fed, OP_CONVERT))) fed = operand(fed->node, 0);
    if (fed == param && a->uses[param->id] == 1) return &a->rewriter.source.tensors.at[input];
  }
  return NULL;
}

/* Whether `param` is the indices into a large table, as a batch of tokens is. The HTP then reads the whole table,
 * unless the port has them in one row. */
static bool indexes_large_table(const Absorber *a, const Value *param) {
  enum { LARGE_TABLE = 1 << 19 };
  const QnnGraph *graph = &a->rewriter.source;
  FOR_EACH (node, graph->nodes) {
    if (node.op != QOP_GATHER || ints_product(graph->tensors.at[node.inputs.at[0]].shape) < LARGE_TABLE) continue;
    FOR_EACH (input, a->old_inputs) {
      if (input == node.inputs.at[1] && strip_reshapes(a->prelude.region->results.at[input_index]) == param)
        return true;
    }
  }
  return false;
}

/* A port keeps the type and the shape that it has been given: converting can cost more than a layer. */
static void add_input(Absorber *a, const Value *param) {
  Dims shape = port_shape_in_jax(param);
  bool has_rows = elements_of(param) > shape.at[shape.count - 1];
  if (has_rows && !a->l->target->ports.are_exact && indexes_large_table(a, param))
    shape = dims_from(INTS(1, elements_of(param)));
  QnnTensor port = {QNN_INPUT, port_type(dtype_of(param)), VIEW(shape)};
  const QnnTensor *taken = dtype_is_integer(dtype_of(param)) ? NULL : input_made_of(a, param);
  if (taken) port.shape = taken->shape;
  if (taken && dtype_is_float(dtype_of(param))) {
    port.type = taken->type;
    port.encoding = taken->encoding;
  }
  a->prelude.tensors[param->id] = emit_tensor(&a->rewriter.emitter, port);
}

/* `x` in the form of `input`. */
static QnnTensorId feed(Emitter *e, QnnTensorId x, QnnTensor input) {
  if (!input.encoding.count || tensor_type(e, x) == input.type) return emit_as(e, x, input.type, input.shape);
  return emit_making(e, QOP_QUANTIZE, IDS(emit_as(e, x, QNN_FLOAT32, input.shape)), NO_PARAMS, input);
}

static QnnTensorId output_from_prelude(Absorber *a, const Value *in_prelude, const Value *value) {
  Emitter *e = &a->rewriter.emitter;
  QnnTensorId x = prelude_tensor(&a->prelude, in_prelude);
  if (!dtype_is_float(dtype_of(value))) x = emit_as(e, x, port_type(dtype_of(value)), tensor_shape(e, x));
  Dims shape = port_shape_in_jax(value);
  return a->l->target->has_floats ? emit_reshape(e, x, VIEW(shape)) : x;
}

/* The results, the graph's own checks, then those of the prelude that can fail. */
static Ids make_outputs(Absorber *a) {
  Lowered *lowered = a->l->lowered;
  Emitter *e = &a->rewriter.emitter;
  const Value **checks = a->prelude.region->results.at + a->old_inputs.count;
  const Value **next_of_prelude = checks + lowered->prelude_checks.count;
  int next_of_graph = 0;
  LIST(QnnTensorId) outputs = {0};
  FOR_EACH (value, a->l->region->results) {
    QnnTensorId x = comes_from_prelude(a->l, value) ? output_from_prelude(a, *next_of_prelude++, value)
                                                    : a->old_outputs.at[next_of_graph++];
    PUSH(e->arena, outputs, x);
  }
  while (next_of_graph < a->old_outputs.count) PUSH(e->arena, outputs, a->old_outputs.at[next_of_graph++]);
  FOR_EACH (check, lowered->prelude_checks) {
    if (prelude_is_never_zero(&a->prelude, checks[check_index])) continue;
    PUSH(e->arena, outputs, emit_as(e, prelude_tensor(&a->prelude, checks[check_index]), QNN_FLOAT32, INTS(1)));
    PUSH(e->arena, lowered->checks, check);
  }
  return IDS_OF(outputs);
}

/* Each OP_CHECK as a float, which is what a graph's checks are. */
static bool check_as_float(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_CHECK) return false;
  Builder *b = &rewriter->builder;
  const Value *holds = build_inline(b, node->regions.at[0], rewritten_all(rewriter, node->operands)).at[0];
  return rewrite_replace(rewriter, result(node, 0), build_convert(b, holds, DT_F32));
}

/* All that is left for a caller is to bring each argument to the type and the order of its port. */
static void begin_plain_prelude(Lowering *l) {
  Builder *b = &l->prelude;
  *b = build_begin(l->emitter.arena, (Location){0});
  Values params = {0};
  FOR_EACH (param, l->region->params) {
    Dims back = dims_inverse(l->lowered->port_orders[param->index]);
    Dims shape = back.count ? dims_pick(shape_of(param), VIEW(back)) : dims_from(shape_of(param));
    PUSH(b->arena, params, build_param(b, (Type){dtype_of(param), VIEW(shape)}));
  }
  l->prelude_results = NO_VALUES;
  l->lowered->prelude_checks = (Checks){0};
  FOR_EACH (index, l->lowered->input_params) {
    static const DType DTYPES[] = {
        [QNN_FLOAT32] = DT_F32, [QNN_FLOAT16] = DT_F16, [QNN_INT32] = DT_I32, [QNN_BOOL] = DT_BOOL};
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): an input is one of the parameters */
    const Value *param = params.at[index];
    if (l->lowered->port_orders[index].count) param = build_transpose(b, param, l->lowered->port_orders[index]);
    bool keeps_type = l->target->ports.are_exact && exact_integer_port(dtype_of(param)) != QNN_TYPE_COUNT;
    PUSH(b->arena, l->prelude_results,
         keeps_type ? param : build_convert(b, param, DTYPES[port_type(dtype_of(param))]));
  }
}

static void absorb(Lowering *l, const Region *work, const Bounds *ranges) {
  Arena *arena = l->emitter.arena;
  Lowered *lowered = l->lowered;
  Absorber a = {.l = l,
                .rewriter = graph_rewrite_begin(arena, &lowered->graph, NULL),
                .old_inputs = qnn_tensors_in_role(arena, &lowered->graph, QNN_INPUT),
                .old_outputs = qnn_tensors_in_role(arena, &lowered->graph, QNN_OUTPUT)};
  lowered->visible_rows =
      region_for(arena, work, (Values){lowered->prelude_checks.count, work->results.at + a.old_inputs.count});
  work = fold_bounds(arena, simplify(arena, rewrite_region(arena, work, check_as_float, NULL)), ranges);
  Emitter *e = &a.rewriter.emitter;
  a.prelude = prelude_begin(e, work, ranges, l->target->has_floats, &lowered->obstacles);
  a.uses = region_count_uses(arena, work);

  FOR_EACH (param, work->params) add_input(&a, param);
  FOR_EACH (input, a.old_inputs) {
    QnnTensorId made = prelude_tensor(&a.prelude, work->results.at[input_index]);
    graph_replace(&a.rewriter, input, feed(e, made, lowered->graph.tensors.at[input]));
  }
  graph_rewrite_nodes(&a.rewriter, NULL);
  e->origin = -1;
  Ids outputs = make_outputs(&a);

  const bool *is_needed = find_needed_tensors(e, outputs);
  LIST(QnnTensorId) inputs = {0};
  FOR_EACH (param, work->params) {
    if (!is_needed[a.prelude.tensors[param->id]]) continue;
    PUSH(arena, inputs, a.prelude.tensors[param->id]);
    PUSH(arena, lowered->input_params, param->index);
  }
  lowered->graph = emit_finish(e, IDS_OF(inputs), outputs);
}

/* Whether there is work to do, and all of it is on boolean parameters. The NPU does that as well as the host, whereas
 * integers would need their ranges, and a bias of -1e9 needs float32. */
static bool only_prepares_masks(Arena *arena, const Region *work) {
  bool *is_from_mask = NEW_ARRAY(arena, bool, work->value_count);
  FOR_EACH (param, work->params) {
    if (dtype_is_integer(dtype_of(param))) return false;
    is_from_mask[param->id] = dtype_of(param) == DT_BOOL;
  }
  bool has_work = false;
  FOR_EACH (node, work->nodes) {
    bool is_on_masks = true;
    FOR_EACH (value, node->operands) is_on_masks &= value->is_constant || is_from_mask[value->id];
    is_from_mask[result(node, 0)->id] = is_on_masks;
    if (result(node, 0)->is_constant || node->op == OP_RESHAPE || node->op == OP_CONVERT) continue;
    if (!is_on_masks) return false;
    has_work = true;
  }
  return has_work;
}

void absorb_prelude(Lowering *l) {
  if (!l->scheduler.schedule.has_public_ports) return;
  Arena *arena = l->emitter.arena;
  const Region *work = region_prune(arena, build_end(&l->prelude, l->prelude_results));
  if (l->target->input_ranges) {
    absorb(l, work, l->target->input_ranges);
    apply_port_rules(l);
    begin_plain_prelude(l);
    return;
  }
  if (!is_for_htp(l->target) || !l->target->has_floats || !only_prepares_masks(arena, work)) return;
  Lowered with_prelude = *l->lowered;
  absorb(l, work, NULL);
  if (l->lowered->obstacles.lines.count) {
    *l->lowered = with_prelude;
  } else {
    begin_plain_prelude(l);
  }
}
