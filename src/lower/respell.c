#include "lower/respell.h"

#include <math.h>

#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raised.h"

static const Value *like(Builder *b, const Value *x, double number) {
  return build_splat(b, x->type, number);
}

static const Value *filler(Builder *b, const Value *x, const Value *fill, int axis, int64_t size) {
  Dims shape = dims_from(shape_of(x));
  shape.at[axis] = size;
  return build_broadcast(b, fill, NO_INTS, VIEW(shape));
}

/* QAIRT 2.51 can lose the value of a Pad that feeds a convolution, so this never uses that op. */
static const Value *pad_ends(Builder *b, const Value *x, const Value *fill, int axis, int64_t low, int64_t high) {
  Values parts = {0};
  if (low) PUSH(b->arena, parts, filler(b, x, fill, axis, low));
  PUSH(b->arena, parts, x);
  if (high) PUSH(b->arena, parts, filler(b, x, fill, axis, high));
  return build_concatenate(b, parts, axis);
}

const Value *pad_axis(Builder *b, const Value *x, const Value *fill, int axis, int64_t low, int64_t high,
                      int64_t interior) {
  Dims shape = dims_from(shape_of(x));
  if (interior &&
      shape.at[axis] > 1) { /* gives each entry an axis of its own to pad, which overshoots after the last */
    Dims spread = dims_from(ints_range(VIEW(shape), 0, axis + 1));
    dims_push(&spread, 1);
    dims_append(&spread, ints_range(VIEW(shape), axis + 1, shape.count));
    shape.at[axis] *= interior + 1;
    x = build_reshape(b, pad_ends(b, build_reshape(b, x, VIEW(spread)), fill, axis + 1, 0, interior), VIEW(shape));
    high -= interior;
  }
  x = pad_ends(b, x, fill, axis, MAX(low, 0), MAX(high, 0));
  return build_slice(b, x, axis, MAX(-low, 0), shape_of(x).at[axis] + MIN(high, 0));
}

static const Value *respell_pad(Builder *b, const Node *node, const Value *x, const Value *fill) {
  for (int axis = 0; axis < rank_of(x); axis++) {
    x = pad_axis(b, x, fill, axis, node_ints(node, ATTR_LOW).at[axis], node_ints(node, ATTR_HIGH).at[axis],
                 node_ints(node, ATTR_INTERIOR).at[axis]);
  }
  return x;
}

/* tanh(2 / sqrt(pi) * (x + 11/123 x^3)) is within 4e-4 of erf(x), which is less than float16 resolves near 1. */
static const Value *respell_erf(Builder *b, const Value *x) {
  x = build_with_number(b, OP_MIN, build_with_number(b, OP_MAX, x, -5), 5);
  const Value *slope = build_with_number(b, OP_MULTIPLY, build_binary(b, OP_MULTIPLY, x, x), M_2_SQRTPI * 11 / 123);
  return build_unary(b, OP_TANH, build_binary(b, OP_MULTIPLY, x, build_with_number(b, OP_ADD, slope, M_2_SQRTPI)));
}

/* exp(-2|x|) (1 + |tanh x|)^2 and exp(-|x|) (1/2 + |logistic x - 1/2|)^2, which keep their digits in the tails. */
static const Value *respell_slope(Builder *b, Op curve, const Value *x) {
  bool is_tanh = curve == OP_TANH;
  const Value *y = build_unary(b, curve, x);
  const Value *swing = build_unary(b, OP_ABS, is_tanh ? y : build_with_number(b, OP_SUBTRACT, y, 0.5));
  const Value *far_end = build_with_number(b, OP_ADD, swing, is_tanh ? 1 : 0.5);
  const Value *decay = build_with_number(b, OP_MULTIPLY, build_unary(b, OP_ABS, x), is_tanh ? -2 : -1);
  return build_binary(b, OP_MULTIPLY, build_unary(b, OP_EXP, decay), build_binary(b, OP_MULTIPLY, far_end, far_end));
}

/* max(x, 0) + log1p(exp(-|x|)), with a polynomial that is within 5e-4 of log1p(t) / t. The NPU's logarithm costs
 * several times that, and QAIRT 2.51's own softplus is up to 7% off. */
static const Value *respell_softplus(Builder *b, const Value *x) {
  static const double COEFFICIENTS[] = {-0.07286, 0.25174, -0.48552, 0.99955};
  const Value *t = build_unary(b, OP_EXP, build_unary(b, OP_NEGATE, build_unary(b, OP_ABS, x)));
  const Value *tail = build_with_number(b, OP_MULTIPLY, t, COEFFICIENTS[0]);
  for (int i = 1; i < COUNT_OF(COEFFICIENTS); i++)
    tail = build_binary(b, OP_MULTIPLY, build_with_number(b, OP_ADD, tail, COEFFICIENTS[i]), t);
  return build_binary(b, OP_ADD, build_with_number(b, OP_MAX, x, 0), tail);
}

/* max(x, 0) + alpha * (exp(min(x, 0)) - 1) */
static const Value *respell_elu(Builder *b, const Value *x, double alpha) {
  const Value *tail = build_with_number(b, OP_SUBTRACT, build_unary(b, OP_EXP, build_with_number(b, OP_MIN, x, 0)), 1);
  return build_binary(b, OP_ADD, build_with_number(b, OP_MAX, x, 0), build_with_number(b, OP_MULTIPLY, tail, alpha));
}

static bool is_an_input_resized(const Value *x) {
  while (x->node && (op_is_view(x->node->op) || x->node->op == OP_RESAMPLE)) x = operand(x->node, 0);
  return !x->node;
}

/* ResizeBilinear costs a fraction of a product between convolutions, and a multiple on an image of few channels. */
static const Value *respell_resample(Builder *b, const Respelling *respelling, const Node *node, const Value *x) {
  bool is_input = is_an_input_resized(x);
  bool stays = respelling->is_for_npu_floats && node_int(node, ATTR_IS_LINEAR) &&
               choose(respelling->chooser, "resize", INTS(is_input), 2) == is_input;
  return stays ? NULL : build_inline(b, node->regions.at[0], VALUES(x)).at[0];
}

/* A constant divisor becomes a factor. One that undoes the factor before it, as after a pool, goes with that. */
static const Value *respell_scaling(Builder *b, Op op, const Value *x, const Value *y) {
  const Node *scaled = made_by(x, OP_MULTIPLY);
  double first = 0;
  double second = 0;
  if (scaled && match_splat(operand(scaled, 1), &first) && match_splat(y, &second) &&
      fabs((op == OP_DIVIDE ? first / second : first * second) - 1) < 1e-6) {
    return operand(scaled, 0);
  }
  bool inverts = op == OP_DIVIDE && y->is_constant;
  return inverts ? build_binary(b, OP_MULTIPLY, x, build_binary(b, OP_DIVIDE, like(b, y, 1), y)) : NULL;
}

/* A few weights for each of many rows, as in einsum("te,tef->tf"), would make as many tiny matmuls. */
static const Value *respell_mixing(Builder *b, const Node *node, Values operands) {
  enum { FEWEST_ROWS = 32, MOST_TERMS = 16 };
  int narrow = dot_side(node, 0).free.count > 0;
  DotSide weights = dot_side(node, narrow);
  DotSide terms = dot_side(node, 1 - narrow);
  Ints shape = shape_of(terms.value);
  Dims rows = dims_pick(shape, terms.batch);
  if (weights.free.count || terms.contracting.count != 1 || shape.at[terms.contracting.at[0]] > MOST_TERMS ||
      ints_product(VIEW(rows)) < FEWEST_ROWS) {
    return NULL;
  }
  Dims from = dims_from(weights.batch);
  Dims order = dims_from(terms.batch);
  dims_append(&from, weights.contracting);
  dims_append(&order, terms.contracting);
  dims_append(&order, VIEW(terms.free));
  Dims leading = dims_iota(from.count);
  const Value *x = build_transpose(b, build_convert(b, operands.at[1 - narrow], DT_F32), VIEW(order));
  const Value *factors = build_transpose(b, build_convert(b, operands.at[narrow], DT_F32), VIEW(from));
  x = build_binary(b, OP_MULTIPLY, x, build_broadcast(b, factors, VIEW(leading), shape_of(x)));
  return build_reduce(b, OP_ADD, x, INTS(terms.batch.count), 0);
}

static const Value *respell_sign(Builder *b, const Value *x) {
  const Value *zero = like(b, x, 0);
  const Value *not_positive = build_select(b, build_compare(b, COMPARE_LT, x, zero), like(b, x, -1), zero);
  return build_select(b, build_compare(b, COMPARE_GT, x, zero), like(b, x, 1), not_positive);
}

static const Value *respell_convert(Builder *b, const Value *x, Type type) {
  if (dtype_of(x) == DT_BOOL) return build_select(b, x, build_splat(b, type, 1), build_splat(b, type, 0));
  return type.dtype == DT_BOOL ? build_compare(b, COMPARE_NE, x, like(b, x, 0)) : NULL;
}

/* QNN's norms take only constant coefficients. */
static const Value *respell_norm(Builder *b, const Node *node, Values operands) {
  Node changed = *node;
  changed.operands = operands;
  Norm norm = node_norm(&changed);
  if ((!norm.scale || norm.scale->is_constant) && (!norm.bias || norm.bias->is_constant)) return NULL;
  Norm plain = {norm.axes, norm.epsilon};
  const Value *y = (node->op == OP_LAYER_NORM ? build_layer_norm : build_rms_norm)(b, operands.at[0], plain);
  if (norm.scale) y = build_binary(b, OP_MULTIPLY, y, build_broadcast(b, norm.scale, norm.axes, shape_of(y)));
  if (norm.bias) y = build_binary(b, OP_ADD, y, build_broadcast(b, norm.bias, norm.axes, shape_of(y)));
  return y;
}

/* NULL to keep the node. */
static const Value *respell_node(Builder *b, const Respelling *respelling, const Node *node, Values operands) {
  const Value *x = operands.at[0];
  const Value *y = operands.at[MIN(1, operands.count - 1)];
  switch (node->op) {
    case OP_ATTENTION: return respell_attention(b, respelling, node, operands);
    case OP_CLAMP: return build_binary(b, OP_MIN, build_binary(b, OP_MAX, y, x), operands.at[2]);
    case OP_CONVERT: return respell_convert(b, x, result(node, 0)->type);
    case OP_CONVOLUTION: return respell_convolution(b, respelling->chooser, node, operands);
    case OP_DIVIDE:
    case OP_MULTIPLY: return respell_scaling(b, node->op, x, y);
    case OP_DOT: return respelling->is_for_npu_floats ? respell_mixing(b, node, operands) : NULL;
    case OP_ELU: return respelling->is_for_npu_floats ? NULL : respell_elu(b, x, node_float(node, ATTR_SCALE));
    case OP_ERF: return respell_erf(b, x);
    case OP_ERFC: return build_binary(b, OP_SUBTRACT, like(b, x, 1), respell_erf(b, x));
    case OP_EXP2: return build_unary(b, OP_EXP, build_with_number(b, OP_MULTIPLY, x, M_LN2));
    case OP_EXPM1: return build_with_number(b, OP_SUBTRACT, build_unary(b, OP_EXP, x), 1);
    case OP_FMA: return build_binary(b, OP_ADD, build_binary(b, OP_MULTIPLY, x, y), operands.at[2]);
    case OP_LAYER_NORM:
    case OP_RMS_NORM: return respell_norm(b, node, operands);
    case OP_LOG1P: return build_unary(b, OP_LOG, build_with_number(b, OP_ADD, x, 1));
    case OP_LOG2: return build_with_number(b, OP_MULTIPLY, build_unary(b, OP_LOG, x), M_LOG2E);
    case OP_LOGISTIC_SLOPE: return respell_slope(b, OP_LOGISTIC, x);
    case OP_PAD: return respell_pad(b, node, x, y);
    case OP_PICK: return respell_pick(b, operands);
    case OP_RANKING: return respell_ranking(b, node, operands);
    case OP_REDUCE_WINDOW: return respell_pool(b, respelling, node, operands);
    case OP_RESAMPLE: return respell_resample(b, respelling, node, x);
    case OP_SIGN: return respell_sign(b, x);
    case OP_SILU: return build_binary(b, OP_MULTIPLY, x, build_unary(b, OP_LOGISTIC, x));
    case OP_SOFTPLUS: return respell_softplus(b, x);
    case OP_TANH_SLOPE: return respell_slope(b, OP_TANH, x);
    default: return NULL;
  }
}

static bool respell_rule(Rewriter *rewriter, const Node *node) {
  if (result(node, 0)->is_constant) return false;
  Values operands = rewritten_all(rewriter, node->operands);
  const Node *pad = node->op == OP_CONVOLUTION ? absorbed_pad(node) : NULL;
  if (pad) operands.at[0] = rewritten(rewriter, operand(pad, 0));
  Builder *b = &rewriter->builder;
  for (int i = 0; op_is(node->op, OP_ELEMENTWISE) && i < operands.count; i++) { /* or new constants would get 8 bits */
    if (dtype_of(operands.at[i]) == DT_BF16) operands.at[i] = build_convert(b, operands.at[i], DT_F32);
  }
  const Value *value = respell_node(b, rewriter->context, node, operands);
  return value && rewrite_replace(rewriter, result(node, 0), build_convert(b, value, dtype_of(result(node, 0))));
}

const Region *respell(Arena *arena, const Region *region, Respelling respelling) {
  return simplify(arena, rewrite_region(arena, region, respell_rule, &respelling));
}
