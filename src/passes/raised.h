/* The raised ops. Each constructor builds the node together with its decomposition, which defines it. All float
 * operands of one op, positions aside, share an element type. An optional operand is NULL when absent. Decompositions
 * compute 16-bit types in float32. An activation that raise_ops() found is defined by the program's own arithmetic. */
#pragma once

#include "ir/build.h"
#include "passes/quantized.h"

/* What a softmax is taken of: where(mask, x * scale + bias, fill). `bias` and the bool `mask` have the rank of x, and
 * each of their axes is either x's or 1. `fill` is hugely negative: at most -1e4, or -inf.
 * As attributes: SCALE, FILL, HAS_BIAS, HAS_MASK, SKIPS_MAX.
 * As operands: the bias, then the mask, after the op's own. */
typedef struct {
  double scale;
  const Value *bias, *mask;
  double fill;
  bool skips_max; /* the program did not subtract the largest logit, so its exponentials can overflow */
} Logits;

/* Operands: x, logits. Attributes: AXIS, logits. */
const Value *build_softmax(Builder *b, const Value *x, int axis, Logits logits);

/* Operand: x. Attribute: AXIS. */
const Value *build_log_softmax(Builder *b, const Value *x, int axis);

/* softmax(logits of q . k) . v, where q is [batch, queries, heads, depth], k is [batch, keys, kv_heads, depth], v is
 * [batch, keys, kv_heads, value_depth], the logits are [batch, heads, queries, keys], and the result is
 * [batch, queries, heads, value_depth]. Head h reads the keys and values of h / (heads / kv_heads).
 *
 * In a quantized program, the scores q . k and the softmax's weights may each be rounded to a grid.
 * Operands: q, k, v, logits. Attributes: logits; SCORE_SCALE, SCORE_LEVELS, WEIGHT_SCALE and WEIGHT_LEVELS. */
typedef struct {
  const Value *queries, *keys, *values;
  Logits logits;
  Grid score_grid, weight_grid; /* each with a scale of 0 for no rounding */
} Attention;

const Value *build_attention(Builder *b, Attention attention);

/* What `node` would be on `operands`, which may be its own. */
Attention node_attention(const Node *node, Values operands);

/* The logits of a softmax or attention node. */
Logits node_logits(const Node *node);

/* Normalises over the ascending `axes`, then applies `scale` and `bias`, whose shape is that of those axes. Group and
 * instance norms are layer norms over other axes than the last. Only a layer norm has a bias.
 * Operands: x, scale, bias. Attributes: AXES, EPSILON, HAS_SCALE, HAS_BIAS. */
typedef struct {
  Ints axes;
  double epsilon;
  const Value *scale, *bias;
} Norm;

const Value *build_layer_norm(Builder *b, const Value *x, Norm norm);
const Value *build_rms_norm(Builder *b, const Value *x, Norm norm);
Norm node_norm(const Node *node);

/* Drops the ascending `axes`. Attribute: AXES. */
const Value *build_mean(Builder *b, const Value *x, Ints axes);

/* The maximum of where(mask, x, fill) along the ascending `axes`, for a hugely negative fill. Attribute: AXES. */
const Value *build_masked_max(Builder *b, const Value *x, const Value *mask, Ints axes, double fill);

/* An op that equals a product of `x` with the float32 `matrix`, [from, to], along `axis`: a running sum, a short FFT or
 * a segment sum. The NPU multiplies, and the host runs `body`, which takes `x`, the matrix, and `indices` unless that
 * is NULL. Attribute: AXIS. */
const Value *build_linear_map(Builder *b, const Value *x, int axis, const Value *matrix, const Value *indices,
                              const Region *body);

/* The constant in the decomposition of an OP_RESAMPLE: its weights, as float32 [from, to]. */
const Node *resample_matrix(const Node *resample);

/* sqrt(x^2 + y^2) */
const Value *build_hypot(Builder *b, const Value *x, const Value *y);

/* The derivative at `x` of `curve`, which is OP_TANH or OP_LOGISTIC. */
const Value *build_slope(Builder *b, Op curve, const Value *x);

/* The positions of the first few extremes along the last axis of `x`, as float32 or int32. `finder` is the top_k, or
 * the reduce of an argmax or argmin, that finds them, and `extreme` is OP_MAX or OP_MIN.
 * Attributes: DIRECTION, in which the extremes compare with the rest; TOTAL_ORDER, for a top_k. */
const Value *build_ranking(Builder *b, const Value *x, const Node *finder, Op extreme, DType dtype);

/* Converts floats that are whole numbers, and in the range of `dtype`. */
const Value *build_to_integers(Builder *b, const Value *x, DType dtype);

/* The rows of `table`, [batch, rows, width], at the float32 or int32 `positions`, [batch, count]: [batch, count,
 * width]. */
const Value *build_pick(Builder *b, const Value *table, const Value *positions);

/* The same for the elements along the last axis of `x`. The other axes of `positions` are those of `x`. */
const Value *build_take_along(Builder *b, const Value *x, const Value *positions);

/* An OP_PRELUDE: the result of `body` on `operands`. */
const Value *build_prelude(Builder *b, const Region *body, Values operands);

/* An OP_CHECK: a bool scalar that says whether `holds` is true everywhere. */
const Value *build_check(Builder *b, const Value *holds);
