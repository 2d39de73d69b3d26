/* The shapes of the ports that a file's client sees. A call of the same program gets the same ones, though it could
 * pass its bytes under any shape, so that the graph which is reported is the graph which ships. */
#include "lower/lowering.h"
#include "passes/match.h"

/* A smaller float port always has JAX's shape. */
enum { SMALLEST_WORTH_ASKING = 4096 };

/* From this size on, a reshape to an image at a port is likely to cost a pass over the array: QAIRT 2.51 adds half to a
 * dense layer of 512 rows. */
enum { SMALLEST_COSTLY_IMAGE = 65536 };

Dims port_shape_in_jax(const Value *value) {
  bool fits = rank_of(value) >= 1 && rank_of(value) <= NPU_RANK;
  return fits ? dims_from(shape_of(value)) : shape_within_rank(shape_of(value), NPU_RANK);
}

/* Whether `port` keeps the shape of the layer beside it, rather than taking that of `value`. */
static bool keeps_its_shape(Lowering *l, const char *question, QnnTensor port, const Value *value) {
  Dims in_jax = port_shape_in_jax(value);
  bool is_float = dtype_is_float(dtype_of(value));
  bool is_image = port.shape.count == NPU_RANK;
  if (ints_equal(port.shape, VIEW(in_jax))) return true;
  if (!port.encoding.count && !l->target->has_floats) return true; /* it cannot reshape them */
  if (port.type == QNN_FLOAT16 && is_image) return true;           /* that is why the tuner chose the type */
  int64_t size = elements_of(value);
  if (is_float && size < SMALLEST_WORTH_ASKING) return false;
  bool is_costly = is_image && size >= SMALLEST_COSTLY_IMAGE;
  return choose_whether(&l->scheduler, question, INTS(size), is_costly || rank_of(value) > NPU_RANK);
}

/* The parameter that a value of the prelude is, in another shape or float type; or NULL. */
static const Value *param_behind(const Value *fed) {
  while (made_by(fed, OP_RESHAPE) || made_by(fed, OP_CONVERT)) fed = operand(fed->node, 0);
  return fed->node || dtype_is_integer(dtype_of(fed)) ? NULL : fed;
}

static QnnTensorId shape_input(Lowering *l, GraphRewriter *r, QnnTensorId input, const Value *fed) {
  QnnTensor port = r->source.tensors.at[input];
  const Value *param = param_behind(fed);
  if (!param || keeps_its_shape(l, "input shape", port, param)) return input;
  Dims shape = port_shape_in_jax(param);
  port.shape = VIEW(shape);
  QnnTensorId reshaped = emit_tensor(&r->emitter, port);
  graph_replace(r, input, reshaped);
  return reshaped;
}

/* A port's new reshape may undo the one beside it. */
static bool merge_reshapes(GraphRewriter *r, const QnnNode *node) {
  if (node->op != QOP_RESHAPE) return false;
  QnnTensorId y = node->outputs.at[0];
  return graph_replace(r, y, emit_reshape(&r->emitter, node->inputs.at[0], r->source.tensors.at[y].shape));
}

void shape_ports(Lowering *l) {
  if (!l->scheduler.schedule.has_public_ports) return;
  Arena *arena = l->emitter.arena;
  GraphRewriter r = graph_rewrite_begin(arena, &l->lowered->graph, NULL);
  Emitter *e = &r.emitter;
  LIST(QnnTensorId) inputs = {0};
  LIST(QnnTensorId) outputs = {0};
  e->origin = -1;
  Ids old_inputs = qnn_tensors_in_role(arena, &r.source, QNN_INPUT);
  FOR_EACH (input, old_inputs) PUSH(arena, inputs, shape_input(l, &r, input, l->prelude_results.at[input_index]));
  graph_rewrite_nodes(&r, merge_reshapes);
  e->origin = -1;
  Ids old_outputs = qnn_tensors_in_role(arena, &r.source, QNN_OUTPUT);
  FOR_EACH (value, l->region->results) {
    if (comes_from_prelude(l, value)) continue;
    QnnTensorId old = old_outputs.at[outputs.count];
    QnnTensorId x = r.replacements[old];
    Dims shape = port_shape_in_jax(value);
    bool keeps = keeps_its_shape(l, "output shape", r.source.tensors.at[old], value);
    PUSH(arena, outputs, keeps ? x : emit_reshape(e, x, VIEW(shape)));
  }
  for (int i = outputs.count; i < old_outputs.count; i++)
    PUSH(arena, outputs, r.replacements[old_outputs.at[i]]); /* the checks */
  l->lowered->graph = emit_finish(e, IDS_OF(inputs), IDS_OF(outputs));
}
