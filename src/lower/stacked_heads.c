/* stack_heads(): attention on a few heads of one sequence, with no transpose.
 *
 * The HTP holds [rows, channels] as an image of 8 lines, and takes a run of its channels where it lies. So it does the
 * heads, if they go on the batch axis, as [heads, 1, rows, features]. As [1, heads, rows, features] they would be the
 * lines of an image, which takes a transpose on the way in and on the way out, and a slower softmax. */
#include "lower/lowering.h"

enum { HEADS = 1, ROWS = 2, FEATURES = 3, MOST_HEADS = 8, FEWEST_ROWS = 32, MANY_ROWS = 128 };

typedef struct {
  Lowering *l;
  Emitter *e;
  Map stacks; /* the ids of the tensors that have heads as their batch */
} Stacking;

static bool is_stack(const Stacking *s, QnnTensorId x) {
  return map_get(&s->stacks, (uint64_t)before_reshapes(s->e, x)) != NULL;
}

static QnnTensorId noted_as_stack(Stacking *s, QnnTensorId x) {
  *map_slot(s->e->arena, &s->stacks, (uint64_t)x) = s;
  return x;
}

static bool has_heads(const Emitter *e, QnnTensorId x) {
  Ints shape = tensor_shape(e, x);
  return shape.count == NPU_RANK && shape.at[0] == 1 && shape.at[HEADS] > 1;
}

static Dims stacked_shape(Ints shape) {
  return dims_from(INTS(shape.at[HEADS], 1, shape.at[ROWS], shape.at[FEATURES]));
}

/* [rows, heads, features]  ->  [heads, rows, features], or the way back. */
static bool swaps_first_axes(const Emitter *e, const QnnNode *node) {
  Dims permutation = node_is(node, QOP_TRANSPOSE) ? list_named(e, node, "perm") : (Dims){0};
  return ints_equal(VIEW(permutation), INTS(1, 0, 2));
}

/* The tensor whose channels a transpose has made the heads of `x`; or NO_TENSOR. */
static QnnTensorId channels_before(const Emitter *e, QnnTensorId x) {
  Ints shape = tensor_shape(e, x);
  QnnTensorId transposed = before_reshapes(e, x);
  const QnnNode *transpose = tensor_maker(e, transposed);
  if (!swaps_first_axes(e, transpose) || !ints_equal(tensor_shape(e, transposed), ints_range(shape, HEADS, NPU_RANK)))
    return NO_TENSOR;
  QnnTensorId rows = before_reshapes(e, transpose->inputs.at[0]);
  return width_of(e, rows) == shape.at[HEADS] * shape.at[FEATURES] ? rows : NO_TENSOR;
}

static QnnTensorId emit_concat(Emitter *e, Ids parts, int axis) {
  Dims shape = dims_from(tensor_shape(e, parts.at[0]));
  shape.at[axis] *= parts.count;
  return emit(e, QOP_CONCAT, parts, PARAMS(scalar_param("axis", QNN_UINT32, axis)), QNN_FLOAT16, VIEW(shape));
}

/* `x` has heads, or is the same for all of them. */
static QnnTensorId as_stack(Stacking *s, QnnTensorId x) {
  Emitter *e = s->e;
  if (!has_heads(e, x)) return x;
  Ints shape = tensor_shape(e, x);
  Dims stacked = stacked_shape(shape);
  QnnTensor tensor = e->graph.tensors.at[x];
  if (tensor.role == QNN_STATIC) {
    tensor.shape = VIEW(stacked);
    return emit_tensor(e, tensor);
  }
  QnnTensorId rows = channels_before(e, x);
  if (rows == NO_TENSOR) return emit_reshape(e, before_reshapes(e, x), VIEW(stacked));
  AxisSpan channels = {rows, tensor_shape(e, rows).count - 1, .step = shape.at[FEATURES]};
  QnnTensorId *heads = NEW_ARRAY(e->arena, QnnTensorId, shape.at[HEADS]);
  for (int64_t i = 0; i < shape.at[HEADS]; i++) {
    QnnTensorId head = slice_span(e, channels, i, 1, 1);
    heads[i] = emit_reshape(e, head, INTS(1, 1, shape.at[ROWS], shape.at[FEATURES]));
  }
  return emit_concat(e, (Ids){(int)shape.at[HEADS], heads}, 0);
}

static QnnTensorId on_stacks(Stacking *s, const QnnNode *node) {
  Emitter *e = s->e;
  QnnTensorId *inputs = NEW_ARRAY(e->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (x, node->inputs) inputs[x_index] = as_stack(s, x);
  Dims shape = stacked_shape(tensor_shape(e, node->outputs.at[0]));
  if (node->op == QOP_SOFTMAX && shape.at[ROWS] % BLOCK_HEIGHT == 0) {
    shape = dims_from(INTS(shape.at[0], BLOCK_HEIGHT, shape.at[ROWS] / BLOCK_HEIGHT, shape.at[FEATURES]));
    inputs[0] = emit_reshape(e, inputs[0], VIEW(shape));
  }
  return noted_as_stack(s, emit(e, node->op, (Ids){node->inputs.count, inputs}, PARAMS_OF(node),
                                tensor_type(e, node->outputs.at[0]), VIEW(shape)));
}

/* Queries times keys start the stacks. Their product with the values goes the same way. */
static bool stacks_product(Stacking *s, const QnnNode *product) {
  const Emitter *e = s->e;
  QnnTensorId x = product->inputs.at[0];
  QnnTensorId y = product->inputs.at[1];
  if (!has_heads(e, x) || !has_heads(e, y) || param_named(product, "transpose_in0").scalar) return false;
  Ints shape = tensor_shape(e, x);
  bool starts = channels_before(e, x) != NO_TENSOR && channels_before(e, y) != NO_TENSOR;
  if (shape.at[HEADS] > MOST_HEADS || shape.at[ROWS] < FEWEST_ROWS || !(starts || is_stack(s, x))) return false;
  bool is_likely_better = shape.at[ROWS] >= MANY_ROWS && shape.at[ROWS] % BLOCK_HEIGHT == 0;
  s->l->scheduler.origin = product->origin;
  return choose_whether_late(&s->l->scheduler, "stacked heads", INTS(shape.at[ROWS]), is_likely_better);
}

/* The ops that a softmax with a mask or a bias is made of. */
static bool goes_on_with_stack(const Stacking *s, const QnnNode *node) {
  bool has_stack = false;
  FOR_EACH (x, node->inputs) {
    if (tensor_shape(s->e, x).count != NPU_RANK) return false;
    has_stack |= has_heads(s->e, x) && is_stack(s, x);
  }
  if (node->op == QOP_SOFTMAX) return has_stack && param_named(node, "axis").scalar == FEATURES;
  bool is_elementwise = node->op == QOP_ADD || node->op == QOP_SUBTRACT || node->op == QOP_MULTIPLY ||
                        node->op == QOP_MINIMUM || node->op == QOP_MAXIMUM || node->op == QOP_SELECT;
  return has_stack && is_elementwise;
}

/* Appends the heads of `x`, each as a matrix of `size`. Fails unless it is a stack of those, or several joined. */
static bool list_heads(Stacking *s, QnnTensorId x, Ints size, Ids *heads) {
  Emitter *e = s->e;
  x = before_reshapes(e, x);
  Ints shape = tensor_shape(e, x);
  if (shape.count != NPU_RANK || !ints_equal(ints_range(shape, ROWS, NPU_RANK), size)) return false;
  const QnnNode *join = tensor_maker(e, x);
  if (node_is(join, QOP_CONCAT) && param_named(join, "axis").scalar == HEADS && shape.at[0] == 1) {
    FOR_EACH (part, join->inputs) {
      if (!list_heads(s, part, size, heads)) return false;
    }
    return true;
  }
  if (!is_stack(s, x) || shape.at[1] != 1) return false;
  for (int64_t i = 0; i < shape.at[0]; i++) {
    QnnTensorId head = slice_span(e, (AxisSpan){x, .axis = 0, .step = 1}, i, 1, 1);
    ((QnnTensorId *)heads->at)[heads->count++] = emit_reshape(e, head, size);
  }
  return true;
}

static QnnTensorId heads_as_channels(Stacking *s, const QnnNode *transpose) {
  Ints shape = tensor_shape(s->e, transpose->inputs.at[0]);
  Ids heads = {0, NEW_ARRAY(s->e->arena, QnnTensorId, shape.at[0])};
  if (!list_heads(s, transpose->inputs.at[0], ints_range(shape, 1, shape.count), &heads)) return NO_TENSOR;
  return emit_concat(s->e, heads, 1);
}

static bool stack_node(GraphRewriter *r, const QnnNode *node) {
  Stacking *s = r->context;
  s->e = &r->emitter;
  QnnTensorId y = node->outputs.at[0];
  if (tensor_type(s->e, y) != QNN_FLOAT16) return false;
  if (node->op == QOP_RESHAPE && before_reshapes(s->e, node->inputs.at[0]) >= r->source.tensors.count)
    return graph_replace(r, y, node->inputs.at[0]);
  if (swaps_first_axes(s->e, node)) return graph_replace(r, y, heads_as_channels(s, node));
  if (!has_heads(s->e, y)) return false;
  bool stacks = node->op == QOP_MATMUL ? stacks_product(s, node) : goes_on_with_stack(s, node);
  return stacks && graph_replace(r, y, on_stacks(s, node));
}

void stack_heads(Lowering *l) {
  if (is_for_htp(l->target) && !has_quantized_activations(l->region))
    l->lowered->graph = rewrite_graph(l->emitter.arena, &l->lowered->graph, stack_node, &(Stacking){l});
}
