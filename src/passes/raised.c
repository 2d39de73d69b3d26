#include "passes/raised.h"

#include <math.h>

#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

/* ---- The frame of a decomposition */

typedef struct {
  Builder *outer;
  Builder b;
  Values operands;
} Definition;

static Definition define(Builder *outer) {
  return (Definition){outer, build_begin(outer->arena, outer->location)};
}

/* Adds `value` to the operands, unless it is NULL, and returns what stands for it inside. */
static const Value *take(Definition *d, const Value *value) {
  if (!value) return NULL;
  PUSH(d->b.arena, d->operands, value);
  const Value *param = build_param(&d->b, value->type);
  return dtype_is_float(dtype_of(value)) && dtype_bits(dtype_of(value)) < 32 ? build_convert(&d->b, param, DT_F32)
                                                                             : param;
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
  logits.bias = take(d, logits.bias);
  logits.mask = take(d, logits.mask);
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

static const Value *spell_softmax(Builder *b, const Value *x, int axis, Logits logits) {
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
  const Value *y = spell_softmax(&d.b, x, axis, take_logits(&d, logits));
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

static const Value *spell_attention(Builder *b, const Value *q, const Value *k, const Value *v, Logits logits) {
  int64_t batch = shape_of(q).at[0];
  int64_t queries = shape_of(q).at[1];
  int64_t heads = shape_of(q).at[2];
  int64_t keys = shape_of(k).at[1];
  int64_t kv_heads = shape_of(k).at[2];
  int64_t rows = heads / kv_heads * queries;
  q = build_reshape(b, build_transpose(b, q, INTS(0, 2, 1, 3)), INTS(batch, kv_heads, rows, shape_of(q).at[3]));
  const Value *scores = build_reshape(b, dot_by_head(b, q, k, 3), INTS(batch, heads, queries, keys));
  const Value *weights = build_reshape(b, spell_softmax(b, scores, 3, logits), INTS(batch, kv_heads, rows, keys));
  const Value *mixed = build_reshape(b, dot_by_head(b, weights, v, 1), INTS(batch, heads, queries, shape_of(v).at[3]));
  return build_transpose(b, mixed, INTS(0, 2, 1, 3));
}

const Value *build_attention(Builder *b, const Value *q, const Value *k, const Value *v, Logits logits) {
  Definition d = define(b);
  q = take(&d, q);
  k = take(&d, k);
  v = take(&d, v);
  const Value *y = spell_attention(&d.b, q, k, v, take_logits(&d, logits));
  return finish(&d, OP_ATTENTION, ATTRS(LOGITS_ATTRS(logits)), y);
}

/* ---- Means and norms */

static const Value *spell_mean(Builder *b, const Value *x, Ints axes) {
  Dims sizes = dims_pick(shape_of(x), axes);
  return build_with_number(b, OP_DIVIDE, build_reduce(b, OP_ADD, x, axes, 0), (double)ints_product(VIEW(sizes)));
}

const Value *build_mean(Builder *b, const Value *x, Ints axes) {
  Definition d = define(b);
  const Value *y = spell_mean(&d.b, take(&d, x), axes);
  return finish(&d, OP_MEAN, ATTRS(INTS_ATTR(AXES, axes)), y);
}

static const Value *build_norm(Builder *outer, Op op, const Value *x, Norm norm) {
  Definition d = define(outer);
  Builder *b = &d.b;
  x = take(&d, x);
  const Value *scale = take(&d, norm.scale);
  const Value *bias = take(&d, norm.bias);
  if (op == OP_LAYER_NORM) x = with_reduced(b, OP_SUBTRACT, x, spell_mean(b, x, norm.axes), norm.axes);
  const Value *variance = spell_mean(b, build_binary(b, OP_MULTIPLY, x, x), norm.axes);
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

/* ---- Activations */

/* tanh(sqrt(2 / pi) * (x + 0.044715 x^3)) */
static const Value *spell_gelu_tanh(Builder *b, const Value *x) {
  const Value *cube = build_binary(b, OP_MULTIPLY, build_binary(b, OP_MULTIPLY, x, x), x);
  const Value *sum = build_binary(b, OP_ADD, x, build_with_number(b, OP_MULTIPLY, cube, 0.044715));
  return build_unary(b, OP_TANH, build_with_number(b, OP_MULTIPLY, sum, sqrt(2 / M_PI)));
}

const Value *build_gelu(Builder *b, const Value *x, bool is_approximate) {
  Definition d = define(b);
  x = take(&d, x);
  const Value *step = is_approximate ? spell_gelu_tanh(&d.b, x)
                                     : build_unary(&d.b, OP_ERF, build_with_number(&d.b, OP_MULTIPLY, x, M_SQRT1_2));
  const Value *gate = build_with_number(&d.b, OP_MULTIPLY, build_with_number(&d.b, OP_ADD, step, 1), 0.5);
  return finish(&d, OP_GELU, ATTRS(INT_ATTR(IS_APPROXIMATE, is_approximate)), build_binary(&d.b, OP_MULTIPLY, x, gate));
}

const Value *build_silu(Builder *b, const Value *x) {
  Definition d = define(b);
  x = take(&d, x);
  return finish(&d, OP_SILU, NO_ATTRS, build_binary(&d.b, OP_MULTIPLY, x, build_unary(&d.b, OP_LOGISTIC, x)));
}

const Value *build_hard_swish(Builder *b, const Value *x) {
  Definition d = define(b);
  x = take(&d, x);
  const Value *ramp =
      build_with_number(&d.b, OP_MIN, build_with_number(&d.b, OP_MAX, build_with_number(&d.b, OP_ADD, x, 3), 0), 6);
  return finish(&d, OP_HARD_SWISH, NO_ATTRS,
                build_binary(&d.b, OP_MULTIPLY, x, build_with_number(&d.b, OP_DIVIDE, ramp, 6)));
}

const Value *build_slope(Builder *b, Op curve, const Value *x) {
  Definition d = define(b);
  const Value *y = build_unary(&d.b, curve, take(&d, x));
  const Value *to_top = build_binary(&d.b, OP_SUBTRACT, build_splat(&d.b, y->type, 1), y);
  const Value *from_bottom = curve == OP_TANH ? build_with_number(&d.b, OP_ADD, y, 1) : y;
  return finish(&d, curve == OP_TANH ? OP_TANH_SLOPE : OP_LOGISTIC_SLOPE, NO_ATTRS,
                build_binary(&d.b, OP_MULTIPLY, from_bottom, to_top));
}

/* ---- Choices */

static const Value *spell_argmax(Builder *b, const Value *x, const Node *reduce, Op extreme) {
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

const Value *build_ranking(Builder *b, const Value *x, const Node *choice, Op extreme) {
  Builder inner = build_begin(b->arena, b->location);
  const Value *param = build_param(&inner, x->type);
  bool is_top_k = choice->op == OP_TOP_K;
  const Value *y =
      is_top_k ? result(build_clone(&inner, choice, VALUES(param)), 1) : spell_argmax(&inner, param, choice, extreme);
  y = build_convert(&inner, y, DT_F32);
  Attrs attrs =
      ATTRS(INT_ATTR(DIRECTION, extreme == OP_MAX ? COMPARE_GT : COMPARE_LT), INT_ATTR(TOTAL_ORDER, is_top_k));
  return result(build_node(b, OP_RANKING, VALUES(x), attrs, REGIONS(build_end(&inner, VALUES(y))), TYPES(y->type)), 0);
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

/* ---- Any of them */

/* An elementwise decomposition, at another shape. Its only broadcasts are of numbers. */
static const Region *resized(Arena *arena, const Region *region, Ints shape) {
  Rewriter rewriter = rewrite_begin(arena, region, NULL);
  Builder *b = &rewriter.builder;
  const Value *x = region->params.at[0];
  rewrite_replace(&rewriter, x, build_param(b, (Type){dtype_of(x), shape}));
  FOR_EACH (node, region->nodes) {
    const Value *y = result(node, 0);
    Type type = {dtype_of(y), rank_of(y) ? shape : NO_INTS};
    b->location = node->location;
    rewrite_replace(&rewriter, y, build_op(b, node->op, rewritten_all(&rewriter, node->operands), node->attrs, type));
  }
  return build_end(b, rewritten_all(&rewriter, region->results));
}

const Value *build_raised_like(Builder *b, const Node *node, Values operands) {
  Node changed = *node;
  changed.operands = operands;
  const Value *x = operands.at[0];
  switch (node->op) {
    case OP_SOFTMAX: return build_softmax(b, x, (int)node_int(node, ATTR_AXIS), node_logits(&changed));
    case OP_LOG_SOFTMAX: return build_log_softmax(b, x, (int)node_int(node, ATTR_AXIS));
    case OP_ATTENTION: return build_attention(b, x, operands.at[1], operands.at[2], node_logits(&changed));
    case OP_LAYER_NORM:
    case OP_RMS_NORM: return build_norm(b, node->op, x, node_norm(&changed));
    case OP_MEAN: return build_mean(b, x, node_ints(node, ATTR_AXES));
    default: {
      const Region *region = resized(b->arena, node->regions.at[0], shape_of(x));
      return result(build_node(b, node->op, operands, node->attrs, REGIONS(region), TYPES(x->type)), 0);
    }
  }
}

static bool expand(Rewriter *rewriter, const Node *node) {
  if (!op_is(node->op, OP_RAISED)) return false;
  Values results = build_inline(&rewriter->builder, node->regions.at[0], rewritten_all(rewriter, node->operands));
  return rewrite_replace_all(rewriter, node->results, results);
}

const Region *expand_raised(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, expand, NULL);
}
