/* lay_out_rows(): attention on a few heads of one sequence, with no transpose. Other ops go to pad_node().
 *
 * The HTP holds [rows, channels] as an image of 8 lines, and takes a run of its channels where it lies. So it does the
 * heads, if they go on the batch axis, as [heads, 1, rows, features]. As [1, heads, rows, features] they would be the
 * lines of an image, which takes a transpose on the way in and on the way out, and a slower softmax.
 *
 * Rows that were padded to 8 lines stay so. The added queries give rows that are cut off later, and the added keys are
 * hidden from the softmax. */
#include "base/half.h"
#include "lower/padded_rows.h"

enum { HEADS = 1, ROWS = 2, FEATURES = 3, MOST_HEADS = 8, FEWEST_QUERIES = 32, MANY_QUERIES = 128 };

/* Beside the -30,000 that a mask adds, it is still within float16. */
static const float ADDED_KEY_LOGIT = -30000;

/* [heads, 1, rows, features], perhaps with more rows and features than the tensor that it stands for. */
typedef struct {
  QnnTensorId tensor;
  int64_t rows, features; /* of that */
  bool has_zeros_added;   /* in the added features, as after a softmax */
} Stack;

typedef struct {
  Lowering *l;
  Emitter *e;
  bool may_stack;
  Padding padding;
  Map stacks; /* from the id of a tensor to the Stack that it is cut from */
} Stacking;

/* The Stack that `x` is cut from, if `x` still has its matrices; otherwise NULL. */
static const Stack *stack_behind(const Stacking *s, QnnTensorId x) {
  const Stack *stack = map_get(&s->stacks, (uint64_t)before_reshapes(s->e, x));
  Ints shape = tensor_shape(s->e, x);
  bool is_intact =
      stack && shape.count == NPU_RANK && shape.at[ROWS] == stack->rows && shape.at[FEATURES] == stack->features;
  return is_intact ? stack : NULL;
}

/* `x` with `size` entries along `axis`: its first ones, or all and then its first ones again. A unit axis stays. */
static QnnTensorId fitted(Emitter *e, QnnTensorId x, int axis, int64_t size) {
  int64_t own = tensor_shape(e, x).at[axis];
  AxisSpan span = {x, axis, 1};
  if (own == 1 || own == size) return x;
  return own > size ? slice_span(e, span, 0, size, 1)
                    : emit_concat(e, IDS(x, slice_span(e, span, 0, size - own, 1)), axis);
}

/* What stands for the result of `node`, which `tensor` holds. */
static QnnTensorId cut_from(Stacking *s, QnnTensorId tensor, const QnnNode *node) {
  Emitter *e = s->e;
  Ints shape = tensor_shape(e, node->outputs.at[0]);
  Stack stack = {tensor, shape.at[ROWS], shape.at[FEATURES], .has_zeros_added = node->op == QOP_SOFTMAX};
  QnnTensorId cut = fitted(e, fitted(e, tensor, ROWS, stack.rows), FEATURES, stack.features);
  *map_slot(e->arena, &s->stacks, (uint64_t)before_reshapes(e, cut)) = arena_copy(e->arena, &stack, 1, sizeof stack);
  return cut;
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

/* A reshape, which for a constant takes no node. */
static QnnTensorId with_shape(Emitter *e, QnnTensorId x, Ints shape) {
  QnnTensor tensor = e->graph.tensors.at[x];
  tensor.shape = shape;
  return tensor.role == QNN_STATIC ? emit_tensor(e, tensor) : emit_reshape(e, x, shape);
}

/* `x` has heads, or is the same for all of them. */
static QnnTensorId as_stack(Stacking *s, QnnTensorId x) {
  Emitter *e = s->e;
  if (!has_heads(e, x)) return x;
  if (stack_behind(s, x)) return stack_behind(s, x)->tensor;
  Ints shape = tensor_shape(e, x);
  Dims stacked = stacked_shape(shape);
  if (e->graph.tensors.at[x].role == QNN_STATIC) return with_shape(e, x, VIEW(stacked));
  QnnTensorId rows = channels_before(e, x);
  if (rows == NO_TENSOR) return emit_reshape(e, before_reshapes(e, x), VIEW(stacked));
  if (padded_count(&s->padding, shape.at[ROWS]) != shape.at[ROWS]) rows = padded_image(&s->padding, rows);
  AxisSpan channels = {rows, tensor_shape(e, rows).count - 1, .step = shape.at[FEATURES]};
  QnnTensorId *heads = NEW_ARRAY(e->arena, QnnTensorId, shape.at[HEADS]);
  for (int64_t i = 0; i < shape.at[HEADS]; i++)
    heads[i] = emit_reshape(e, slice_span(e, channels, i, 1, 1), INTS(1, 1, rows_of(e, rows), shape.at[FEATURES]));
  return emit_concat(e, (Ids){(int)shape.at[HEADS], heads}, 0);
}

static QnnTensorId product_of_stacks(Stacking *s, const QnnNode *product) {
  Emitter *e = s->e;
  QnnTensorId x = as_stack(s, product->inputs.at[0]);
  QnnTensorId y = as_stack(s, product->inputs.at[1]);
  const Stack *weights = stack_behind(s, product->inputs.at[0]);
  bool is_transposed = param_named(product, "transpose_in1").scalar != 0;
  bool sums_added_keys = weights && weights->has_zeros_added && !is_transposed;
  int64_t depth = width_of(e, sums_added_keys ? x : product->inputs.at[0]);
  x = fitted(e, x, FEATURES, depth);
  y = fitted(e, y, is_transposed ? FEATURES : ROWS, depth);
  Dims shape = dims_from(tensor_shape(e, x));
  shape.at[FEATURES] = tensor_shape(e, y).at[is_transposed ? ROWS : FEATURES];
  return emit(e, QOP_MATMUL, IDS(x, y), PARAMS_OF(product), QNN_FLOAT16, VIEW(shape));
}

static QnnTensorId with_added_keys_hidden(Emitter *e, QnnTensorId scores, int64_t true_keys) {
  int64_t keys = width_of(e, scores);
  if (keys == true_keys) return scores;
  float *logits = NEW_ARRAY(e->arena, float, keys);
  for (int64_t key = true_keys; key < keys; key++) logits[key] = ADDED_KEY_LOGIT;
  Blob *halves = blob_in_arena(e->arena, (size_t)keys * sizeof(Half));
  halves_from_floats(halves->data, logits, (size_t)keys);
  QnnTensorId mask = emit_tensor(e, (QnnTensor){QNN_STATIC, QNN_FLOAT16, INTS(1, 1, 1, keys), halves});
  return emit_like(e, QOP_ADD, IDS(scores, mask), NO_PARAMS);
}

/* A stack with the rows of each head as an image, if they fill its lines. */
static QnnTensorId in_lines(Emitter *e, QnnTensorId x) {
  Ints shape = tensor_shape(e, x);
  if (shape.at[ROWS] % BLOCK_HEIGHT) return x;
  return with_shape(e, x, INTS(shape.at[0], BLOCK_HEIGHT, shape.at[ROWS] / BLOCK_HEIGHT, shape.at[FEATURES]));
}

static QnnTensorId softmax_of_stack(Stacking *s, const QnnNode *softmax) {
  Emitter *e = s->e;
  QnnTensorId x = with_added_keys_hidden(e, as_stack(s, softmax->inputs.at[0]), width_of(e, softmax->inputs.at[0]));
  Ints shape = tensor_shape(e, x);
  return emit_reshape(e, emit_like(e, QOP_SOFTMAX, IDS(in_lines(e, x)), PARAMS_OF(softmax)), shape);
}

/* An input of `node` that is a whole stack of its result's shape; or NULL. */
static const Stack *stack_among_inputs(const Stacking *s, const QnnNode *node) {
  FOR_EACH (x, node->inputs) {
    if (ints_equal(tensor_shape(s->e, x), tensor_shape(s->e, node->outputs.at[0])) && stack_behind(s, x))
      return stack_behind(s, x);
  }
  return NULL;
}

/* A vector for the keys is nearly free right after the product. A bias with a row for each query is far quicker in
 * lines, and so is all that comes after it. */
static bool is_better_in_lines(const Emitter *e, Ids inputs) {
  int with_rows = 0;
  FOR_EACH (x, inputs) with_rows += tensor_shape(e, x).at[ROWS] > 1;
  Ints source = tensor_shape(e, before_reshapes(e, inputs.at[0]));
  return with_rows > 1 || (source.count == NPU_RANK && source.at[1] > 1);
}

static QnnTensorId elementwise_on_stacks(Stacking *s, const QnnNode *node) {
  Emitter *e = s->e;
  QnnTensorId stack = stack_among_inputs(s, node)->tensor;
  Ints shape = tensor_shape(e, stack);
  QnnTensorId *inputs = NEW_ARRAY(e->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (x, node->inputs)
    inputs[x_index] = fitted(e, fitted(e, as_stack(s, x), ROWS, shape.at[ROWS]), FEATURES, shape.at[FEATURES]);
  Ids all = {node->inputs.count, inputs};
  if (node->op != QOP_SELECT && is_better_in_lines(e, all)) {
    for (int i = 0; i < all.count; i++) inputs[i] = in_lines(e, inputs[i]);
    stack = in_lines(e, stack);
  }
  return emit_reshape(e, emit(e, node->op, all, PARAMS_OF(node), QNN_FLOAT16, tensor_shape(e, stack)), shape);
}

/* Queries times keys start the stacks. Their product with the values goes the same way. */
static bool stacks_product(Stacking *s, const QnnNode *product) {
  const Emitter *e = s->e;
  QnnTensorId x = product->inputs.at[0];
  QnnTensorId y = product->inputs.at[1];
  if (!has_heads(e, x) || !has_heads(e, y) || param_named(product, "transpose_in0").scalar) return false;
  Ints shape = tensor_shape(e, x);
  int64_t rows = shape.at[ROWS];
  bool starts = channels_before(e, x) != NO_TENSOR && channels_before(e, y) != NO_TENSOR;
  if (shape.at[HEADS] > MOST_HEADS || rows < FEWEST_QUERIES || !(starts || stack_behind(s, x))) return false;
  bool is_likely_better = padded_count(&s->padding, rows) != rows || (rows >= MANY_QUERIES && rows % BLOCK_HEIGHT == 0);
  s->l->scheduler.origin = product->origin;
  return choose_whether_late(&s->l->scheduler, "stacked heads", INTS(rows), is_likely_better);
}

/* The ops that a softmax with a mask or a bias is made of. */
static bool goes_on_with_stack(const Stacking *s, const QnnNode *node) {
  const Stack *stack = stack_among_inputs(s, node);
  if (!stack) return false;
  FOR_EACH (x, node->inputs) {
    if (tensor_shape(s->e, x).count != NPU_RANK) return false;
  }
  if (node->op == QOP_SOFTMAX) return param_named(node, "axis").scalar == FEATURES;
  if (node->op == QOP_SELECT) /* QNN has no slice of booleans, with which to pad them */
    return ints_product(tensor_shape(s->e, stack->tensor)) == ints_product(tensor_shape(s->e, node->outputs.at[0]));
  return node->op == QOP_ADD || node->op == QOP_SUBTRACT || node->op == QOP_MULTIPLY || node->op == QOP_MINIMUM ||
         node->op == QOP_MAXIMUM;
}

/* Appends the heads of `x`, each as a matrix of `size` with any added rows. Fails unless `x` is cut from a stack of
 * those, or is several such joined. */
static bool list_heads(Stacking *s, QnnTensorId x, Ints size, Ids *heads) {
  Emitter *e = s->e;
  x = before_reshapes(e, x);
  Ints shape = tensor_shape(e, x);
  if (shape.count != NPU_RANK || !ints_equal(ints_range(shape, ROWS, NPU_RANK), size)) return false;
  const QnnNode *maker = tensor_maker(e, x);
  if (node_is(maker, QOP_CONCAT) && param_named(maker, "axis").scalar == HEADS && shape.at[0] == 1) {
    QnnNode join = *maker; /* emitting may move the nodes */
    FOR_EACH (part, join.inputs) {
      if (!list_heads(s, part, size, heads)) return false;
    }
    return true;
  }
  if (!stack_behind(s, x)) return false;
  int64_t rows = padded_count(&s->padding, size.at[0]);
  QnnTensorId stack = fitted(e, fitted(e, stack_behind(s, x)->tensor, ROWS, rows), FEATURES, size.at[1]);
  for (int64_t i = 0; i < tensor_shape(e, stack).at[0]; i++) {
    QnnTensorId head = slice_span(e, (AxisSpan){stack, .axis = 0, .step = 1}, i, 1, 1);
    ((QnnTensorId *)heads->at)[heads->count++] = emit_reshape(e, head, INTS(rows, size.at[1]));
  }
  return true;
}

static QnnTensorId heads_as_channels(Stacking *s, const QnnNode *transpose) {
  Ints shape = tensor_shape(s->e, transpose->inputs.at[0]);
  Ids heads = {0, NEW_ARRAY(s->e->arena, QnnTensorId, shape.at[0])};
  if (!list_heads(s, transpose->inputs.at[0], ints_range(shape, 1, shape.count), &heads)) return NO_TENSOR;
  QnnTensorId joined = emit_concat(s->e, heads, 1);
  return rows_of(s->e, joined) == shape.at[1] ? joined : true_rows(&s->padding, joined, shape.at[1]);
}

static bool stack_node(Stacking *s, GraphRewriter *r, const QnnNode *node) {
  QnnTensorId y = node->outputs.at[0];
  if (tensor_type(s->e, y) != QNN_FLOAT16) return false;
  if (node->op == QOP_RESHAPE && before_reshapes(s->e, node->inputs.at[0]) >= r->source.tensors.count)
    return graph_replace(r, y, node->inputs.at[0]);
  if (swaps_first_axes(s->e, node)) return graph_replace(r, y, heads_as_channels(s, node));
  if (!has_heads(s->e, y) || !(node->op == QOP_MATMUL ? stacks_product(s, node) : goes_on_with_stack(s, node)))
    return false;
  QnnTensorId stack = NO_TENSOR;
  switch (node->op) {
    case QOP_MATMUL: stack = product_of_stacks(s, node); break;
    case QOP_SOFTMAX: stack = softmax_of_stack(s, node); break;
    default: stack = elementwise_on_stacks(s, node);
  }
  return graph_replace(r, y, cut_from(s, stack, node));
}

static bool stack_or_pad(GraphRewriter *r, const QnnNode *node) {
  Stacking *s = r->context;
  s->e = s->padding.e = &r->emitter;
  return (s->may_stack && stack_node(s, r, node)) || (s->l->padded_rows.count && pad_node(&s->padding, r, node));
}

static bool has_matmul(const QnnGraph *graph) {
  FOR_EACH (node, graph->nodes) {
    if (node.op == QOP_MATMUL) return true;
  }
  return false;
}

void lay_out_rows(Lowering *l) {
  QnnGraph *graph = &l->lowered->graph;
  Stacking s = {l, .may_stack = is_for_htp(l->target) && !has_quantized_activations(l->region) && has_matmul(graph),
                .padding = {l}};
  if (s.may_stack || l->padded_rows.count) *graph = rewrite_graph(l->emitter.arena, graph, stack_or_pad, &s);
}
