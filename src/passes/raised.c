#include "passes/raised.h"

#include <math.h>

#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raised_info.h"

/* ---- The frame of a decomposition */

typedef struct {
  Builder *outer;
  Builder b;
  Values operands;
} Definition;

static Definition define(Builder *outer) {
  return (Definition){outer, build_begin(outer->arena, outer->location)};
}

/* Adds `value` to the operands, and returns what stands for it inside. */
static const Value *take(Definition *d, const Value *value) {
  PUSH(d->b.arena, d->operands, value);
  const Value *param = build_param(&d->b, value->type);
  return dtype_is_float(dtype_of(value)) && dtype_bits(dtype_of(value)) < 32 ? build_convert(&d->b, param, DT_F32)
                                                                             : param;
}

static const Value *take_if_given(Definition *d, const Value *value) {
  return value ? take(d, value) : NULL;
}

static const Value *finish(Definition *d, Op op, Attrs attrs, const Value *y) {
  y = build_convert(&d->b, y, dtype_of(d->operands.at[0]));
  const Region *region = build_end(&d->b, VALUES(y));
  return result(build_node(d->outer, op, d->operands, attrs, REGIONS(region), TYPES(y->type)), 0);
}

/* Applies `op` to `x` and to `reduced`, which lacks its `axes`. */
static const Value *with_reduced(Builder *b, Op op, const Value *x, const Value *reduced, Ints axes) {
  Dims kept = dims_other_axes(rank_of(x), axes);
  return build_binary(b, op, x, build_broadcast(b, reduced, VIEW(kept), shape_of(x)));
}

/* ---- Softmax and attention */

static Logits take_logits(Definition *d, Logits logits) {
  logits.bias = take_if_given(d, logits.bias);
  logits.mask = take_if_given(d, logits.mask);
  return logits;
}

#define LOGITS_ATTRS(logits)                                                                \
  FLOAT_ATTR(SCALE, (logits).scale), FLOAT_ATTR(FILL, (logits).mask ? (logits).fill : 0),   \
      INT_ATTR(HAS_BIAS, (logits).bias != NULL), INT_ATTR(HAS_MASK, (logits).mask != NULL), \
      INT_ATTR(SKIPS_MAX, (logits).skips_max)

Logits node_logits(const Node *node) {
  Logits logits = {node_float(node, ATTR_SCALE), .fill = node_float(node, ATTR_FILL),
                   .skips_max = node_int(node, ATTR_SKIPS_MAX)};
  int next = node->op == OP_ATTENTION ? 3 : 1;
  if (node_int(node, ATTR_HAS_BIAS)) logits.bias = operand(node, next++);
  if (node_int(node, ATTR_HAS_MASK)) logits.mask = operand(node, next);
  return logits;
}

static const Value *minus_max(Builder *b, const Value *x, int axis) {
  return with_reduced(b, OP_SUBTRACT, x, build_reduce(b, OP_MAX, x, INTS(axis), -INFINITY), INTS(axis));
}

static const Value *decompose_softmax(Builder *b, const Value *x, int axis, Logits logits) {
  Dims all = dims_iota(rank_of(x));
  if (logits.scale != 1) x = build_with_number(b, OP_MULTIPLY, x, logits.scale);
  if (logits.bias) x = build_binary(b, OP_ADD, x, build_broadcast(b, logits.bias, VIEW(all), shape_of(x)));
  if (logits.mask) {
    const Value *mask = build_broadcast(b, logits.mask, VIEW(all), shape_of(x));
    x = build_select(b, mask, x, build_splat(b, x->type, logits.fill));
  }
  const Value *weights = build_unary(b, OP_EXP, logits.skips_max ? x : minus_max(b, x, axis));
  return with_reduced(b, OP_DIVIDE, weights, build_reduce(b, OP_ADD, weights, INTS(axis), 0), INTS(axis));
}

const Value *build_softmax(Builder *b, const Value *x, int axis, Logits logits) {
  Definition d = define(b);
  x = take(&d, x);
  const Value *y = decompose_softmax(&d.b, x, axis, take_logits(&d, logits));
  return finish(&d, OP_SOFTMAX, ATTRS(INT_ATTR(AXIS, axis), LOGITS_ATTRS(logits)), y);
}

const Value *build_log_softmax(Builder *b, const Value *x, int axis) {
  Definition d = define(b);
  const Value *shifted = minus_max(&d.b, take(&d, x), axis);
  const Value *total = build_reduce(&d.b, OP_ADD, build_unary(&d.b, OP_EXP, shifted), INTS(axis), 0);
  const Value *y = with_reduced(&d.b, OP_SUBTRACT, shifted, build_unary(&d.b, OP_LOG, total), INTS(axis));
  return finish(&d, OP_LOG_SOFTMAX, ATTRS(INT_ATTR(AXIS, axis)), y);
}

/* Contracts `inner` of x[batch, kv_heads, rows, inner] with `axis` of y[batch, keys, kv_heads, depth]. */
static const Value *dot_by_head(Builder *b, const Value *x, const Value *y, int axis) {
  return build_dot(b, (DotOperand){x, INTS(0, 1), INTS(3)}, (DotOperand){y, INTS(0, 2), INTS(axis)}, PRECISION_DEFAULT,
                   dtype_of(x));
}

static const Value *decompose_attention(Builder *b, Attention a) {
  const Value *q = a.queries;
  int64_t batch = shape_of(q).at[0];
  int64_t queries = shape_of(q).at[1];
  int64_t heads = shape_of(q).at[2];
  int64_t keys = shape_of(a.keys).at[1];
  int64_t kv_heads = shape_of(a.keys).at[2];
  int64_t rows = heads / kv_heads * queries;
  q = build_reshape(b, build_transpose(b, q, INTS(0, 2, 1, 3)), INTS(batch, kv_heads, rows, shape_of(q).at[3]));
  const Value *scores = build_rounded(b, dot_by_head(b, q, a.keys, 3), a.score_grid);
  scores = build_reshape(b, scores, INTS(batch, heads, queries, keys));
  const Value *weights = build_rounded(b, decompose_softmax(b, scores, 3, a.logits), a.weight_grid);
  weights = build_reshape(b, weights, INTS(batch, kv_heads, rows, keys));
  const Value *mixed = dot_by_head(b, weights, a.values, 1);
  mixed = build_reshape(b, mixed, INTS(batch, heads, queries, shape_of(a.values).at[3]));
  return build_transpose(b, mixed, INTS(0, 2, 1, 3));
}

const Value *build_attention(Builder *b, Attention attention) {
  Definition d = define(b);
  Attention inner = attention;
  inner.queries = take(&d, attention.queries);
  inner.keys = take(&d, attention.keys);
  inner.values = take(&d, attention.values);
  inner.logits = take_logits(&d, attention.logits);
  Grid scores = attention.score_grid;
  Grid weights = attention.weight_grid;
  Attrs attrs =
      ATTRS(LOGITS_ATTRS(attention.logits), FLOAT_ATTR(SCORE_SCALE, scores.scale),
            INTS_ATTR(SCORE_LEVELS, INTS(scores.lowest, scores.highest)), FLOAT_ATTR(WEIGHT_SCALE, weights.scale),
            INTS_ATTR(WEIGHT_LEVELS, INTS(weights.lowest, weights.highest)));
  return finish(&d, OP_ATTENTION, attrs, decompose_attention(&d.b, inner));
}

static Node with_operands(const Node *node, Values operands) {
  Node changed = *node;
  changed.operands = operands;
  return changed;
}

static Grid grid_in(const Node *node, AttrKey scale, AttrKey levels) {
  return (Grid){(float)node_float(node, scale), (int)node_ints(node, levels).at[0], (int)node_ints(node, levels).at[1]};
}

Attention node_attention(const Node *node, Values operands) {
  Node changed = with_operands(node, operands);
  return (Attention){.queries = operands.at[0],
                     .keys = operands.at[1],
                     .values = operands.at[2],
                     .logits = node_logits(&changed),
                     .score_grid = grid_in(node, ATTR_SCORE_SCALE, ATTR_SCORE_LEVELS),
                     .weight_grid = grid_in(node, ATTR_WEIGHT_SCALE, ATTR_WEIGHT_LEVELS)};
}

const Value *rebuild_softmax(Builder *b, const Node *node, Values operands) {
  Node changed = with_operands(node, operands);
  return build_softmax(b, operands.at[0], (int)node_int(node, ATTR_AXIS), node_logits(&changed));
}

const Value *rebuild_log_softmax(Builder *b, const Node *node, Values operands) {
  return build_log_softmax(b, operands.at[0], (int)node_int(node, ATTR_AXIS));
}

const Value *rebuild_attention(Builder *b, const Node *node, Values operands) {
  return build_attention(b, node_attention(node, operands));
}

/* A bias or a mask may have size 1 where the logits have more. */
static int unless_repeated(const Value *term, int axis) {
  return shape_of(term).at[axis] == 1 ? NO_SUCH_AXIS : axis;
}

int axes_of_softmax(const Node *node, int axis, int index) {
  return axis == node_int(node, ATTR_AXIS) ? AXIS_IS_MIXED : unless_repeated(operand(node, index), axis);
}

int axes_of_attention(const Node *node, int axis, int index) {
  enum { BATCH, QUERIES, QUERIES_OF_LOGITS };
  if (axis > QUERIES) return AXIS_IS_MIXED;
  if (index >= 3) return unless_repeated(operand(node, index), axis == BATCH ? BATCH : QUERIES_OF_LOGITS);
  return axis == BATCH || index == 0 ? axis : NO_SUCH_AXIS;
}

/* ---- Means and norms */

static const Value *decompose_mean(Builder *b, const Value *x, Ints axes) {
  Dims sizes = dims_pick(shape_of(x), axes);
  return build_with_number(b, OP_DIVIDE, build_reduce(b, OP_ADD, x, axes, 0), (double)ints_product(VIEW(sizes)));
}

const Value *build_mean(Builder *b, const Value *x, Ints axes) {
  Definition d = define(b);
  const Value *y = decompose_mean(&d.b, take(&d, x), axes);
  return finish(&d, OP_MEAN, ATTRS(INTS_ATTR(AXES, axes)), y);
}

const Value *build_masked_max(Builder *b, const Value *x, const Value *mask, Ints axes, double fill) {
  Definition d = define(b);
  x = take(&d, x);
  x = build_select(&d.b, take(&d, mask), x, build_splat(&d.b, x->type, fill));
  return finish(&d, OP_MASKED_MAX, ATTRS(INTS_ATTR(AXES, axes)), build_reduce(&d.b, OP_MAX, x, axes, -INFINITY));
}

const Value *build_linear_map(Builder *b, const Value *x, int axis, const Value *matrix, const Value *indices,
                              const Region *body) {
  Values operands = VALUES(x, matrix, indices);
  operands.count = body->params.count;
  Type type = body->results.at[0]->type;
  return result(build_node(b, OP_LINEAR_MAP, operands, ATTRS(INT_ATTR(AXIS, axis)), REGIONS(body), TYPES(type)), 0);
}

static const Value *build_norm(Builder *outer, Op op, const Value *x, Norm norm) {
  Definition d = define(outer);
  Builder *b = &d.b;
  x = take(&d, x);
  const Value *scale = take_if_given(&d, norm.scale);
  const Value *bias = take_if_given(&d, norm.bias);
  if (op == OP_LAYER_NORM) x = with_reduced(b, OP_SUBTRACT, x, decompose_mean(b, x, norm.axes), norm.axes);
  const Value *variance = decompose_mean(b, build_binary(b, OP_MULTIPLY, x, x), norm.axes);
  const Value *factor = build_unary(b, OP_RSQRT, build_with_number(b, OP_ADD, variance, norm.epsilon));
  x = with_reduced(b, OP_MULTIPLY, x, factor, norm.axes);
  if (scale) x = build_binary(b, OP_MULTIPLY, x, build_broadcast(b, scale, norm.axes, shape_of(x)));
  if (bias) x = build_binary(b, OP_ADD, x, build_broadcast(b, bias, norm.axes, shape_of(x)));
  return finish(&d, op,
                ATTRS(INTS_ATTR(AXES, norm.axes), FLOAT_ATTR(EPSILON, norm.epsilon), INT_ATTR(HAS_SCALE, scale != NULL),
                      INT_ATTR(HAS_BIAS, bias != NULL)),
                x);
}

const Value *build_layer_norm(Builder *b, const Value *x, Norm norm) {
  return build_norm(b, OP_LAYER_NORM, x, norm);
}

const Value *build_rms_norm(Builder *b, const Value *x, Norm norm) {
  return build_norm(b, OP_RMS_NORM, x, norm);
}

Norm node_norm(const Node *node) {
  Norm norm = {node_ints(node, ATTR_AXES), node_float(node, ATTR_EPSILON)};
  int next = 1;
  if (node_int(node, ATTR_HAS_SCALE)) norm.scale = operand(node, next++);
  if (node_int(node, ATTR_HAS_BIAS)) norm.bias = operand(node, next);
  return norm;
}

const Value *rebuild_norm(Builder *b, const Node *node, Values operands) {
  Node changed = with_operands(node, operands);
  return build_norm(b, node->op, operands.at[0], node_norm(&changed));
}

int axes_of_norm(const Node *node, int axis, int index) {
  if (ints_contain(node_ints(node, ATTR_AXES), axis)) return AXIS_IS_MIXED;
  return index == 0 ? axis : NO_SUCH_AXIS;
}

/* ---- Elementwise */

const Value *build_hypot(Builder *b, const Value *x, const Value *y) {
  Definition d = define(b);
  x = take(&d, x);
  const Value *z = build_op(&d.b, OP_COMPLEX, VALUES(x, take(&d, y)), NO_ATTRS, (Type){DT_C64, shape_of(x)});
  return finish(&d, OP_HYPOT, NO_ATTRS, build_op(&d.b, OP_ABS, VALUES(z), NO_ATTRS, x->type));
}

const Value *build_slope(Builder *b, Op curve, const Value *x) {
  Definition d = define(b);
  const Value *y = build_unary(&d.b, curve, take(&d, x));
  const Value *to_top = build_binary(&d.b, OP_SUBTRACT, build_splat(&d.b, y->type, 1), y);
  const Value *from_bottom = curve == OP_TANH ? build_with_number(&d.b, OP_ADD, y, 1) : y;
  return finish(&d, curve == OP_TANH ? OP_TANH_SLOPE : OP_LOGISTIC_SLOPE, NO_ATTRS,
                build_binary(&d.b, OP_MULTIPLY, from_bottom, to_top));
}

/* ---- Rankings */

static const Value *decompose_argmax(Builder *b, const Value *x, const Node *reduce, Op extreme) {
  Ints shape = shape_of(x);
  Ints kept = ints_range(shape, 0, shape.count - 1);
  DType dtype = dtype_of(result(reduce, 1));
  Values operands = VALUES(x, build_iota(b, (Type){dtype, shape}, kept.count),
                           build_splat(b, (Type){dtype_of(x)}, extreme == OP_MAX ? -INFINITY : INFINITY),
                           build_splat(b, (Type){dtype}, 0));
  const Node *copy = build_node(b, OP_REDUCE, operands, ATTRS(INTS_ATTR(AXES, INTS(kept.count))), reduce->regions,
                                TYPES({dtype_of(x), kept}, {dtype, kept}));
  Dims column = dims_from(kept);
  dims_push(&column, 1);
  return build_reshape(b, result(copy, 1), VIEW(column));
}

const Value *build_ranking(Builder *b, const Value *x, const Node *finder, Op extreme, DType dtype) {
  Builder inner = build_begin(b->arena, b->location);
  const Value *param = build_param(&inner, x->type);
  bool is_top_k = finder->op == OP_TOP_K;
  const Value *y = is_top_k ? result(build_clone(&inner, finder, VALUES(param)), 1)
                            : decompose_argmax(&inner, param, finder, extreme);
  y = build_convert(&inner, y, dtype);
  Attrs attrs =
      ATTRS(INT_ATTR(DIRECTION, extreme == OP_MAX ? COMPARE_GT : COMPARE_LT), INT_ATTR(TOTAL_ORDER, is_top_k));
  return result(build_node(b, OP_RANKING, VALUES(x), attrs, REGIONS(build_end(&inner, VALUES(y))), TYPES(y->type)), 0);
}

const Value *build_to_integers(Builder *b, const Value *x, DType dtype) {
  Builder inner = build_begin(b->arena, b->location);
  const Value *y = build_convert(&inner, build_param(&inner, x->type), dtype);
  const Region *body = build_end(&inner, VALUES(y));
  return result(build_node(b, OP_TO_INTEGERS, VALUES(x), NO_ATTRS, REGIONS(body), TYPES(y->type)), 0);
}

const Value *build_pick(Builder *b, const Value *table, const Value *positions) {
  Definition d = define(b);
  PUSH(b->arena, d.operands, table);
  const Value *rows = build_param(&d.b, table->type); /* which keep their type, since most are never read */
  const Value *indices = build_convert(&d.b, take(&d, positions), DT_I32);
  Ints shape = INTS(shape_of(table).at[0], shape_of(positions).at[1], shape_of(table).at[2]);
  Attrs attrs = ATTRS(INTS_ATTR(WINDOW_AXES, INTS(2)), INTS_ATTR(COLLAPSED_AXES, INTS(1)),
                      INTS_ATTR(OPERAND_BATCH, INTS(0)), INTS_ATTR(INDEX_BATCH, INTS(0)), INTS_ATTR(INDEX_MAP, INTS(1)),
                      INT_ATTR(INDEX_VECTOR_AXIS, 2), INTS_ATTR(SLICE_SIZES, INTS(1, 1, shape.at[2])));
  return finish(&d, OP_PICK, NO_ATTRS,
                build_op(&d.b, OP_GATHER, VALUES(rows, indices), attrs, (Type){dtype_of(table), shape}));
}

const Value *build_take_along(Builder *b, const Value *x, const Value *positions) {
  int64_t batch = elements_of(x) / last_size(x);
  const Value *table = build_reshape(b, x, INTS(batch, last_size(x), 1));
  const Value *picked = build_pick(b, table, build_reshape(b, positions, INTS(batch, last_size(positions))));
  return build_reshape(b, picked, shape_of(positions));
}

/* ---- The compiler's own */

const Value *build_prelude(Builder *b, const Region *body, Values operands) {
  return result(build_node(b, OP_PRELUDE, operands, NO_ATTRS, REGIONS(body), TYPES(body->results.at[0]->type)), 0);
}

const Value *build_check(Builder *b, const Value *holds) {
  Definition d = define(b);
  Dims axes = dims_iota(rank_of(holds));
  return finish(&d, OP_CHECK, NO_ATTRS, build_reduce(&d.b, OP_AND, take(&d, holds), VIEW(axes), true));
}

/* ---- Any of them */

static bool expand(Rewriter *rewriter, const Node *node) {
  if (!op_is(node->op, OP_RAISED)) return false;
  const Region *plain = expand_raised(rewriter->builder.arena, node->regions.at[0]);
  Values results = build_inline(&rewriter->builder, plain, rewritten_all(rewriter, node->operands));
  return rewrite_replace_all(rewriter, node->results, results);
}

const Region *expand_raised(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, expand, NULL);
}
