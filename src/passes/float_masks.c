/* softmax(x + (1 - mask) * -1e9), for a float mask that is an input, as Hugging Face's models have it. A call's host
 * prepares that bias in float32. An export has no host, and its NPU cannot hold the factor. So each term of a bias that
 * only hides entries becomes a mask. */
#include <math.h>

#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/passes.h"
#include "passes/raised.h"

static const double LOWEST_HALF = -65504;

/* A bias as where(mask, rest, fill). NULL is a mask that keeps all, and a rest of 0. */
typedef struct {
  const Value *mask, *rest;
  double fill;
  bool has_several_terms; /* that hide */
} Split;

static Split split_bias(Builder *b, const Value *bias);

static bool is_fill(const Value *value, double *fill) {
  return match_splat(value, fill) && *fill < LOWEST_HALF;
}

static const Value *is_zero(Builder *b, const Value *x) {
  return build_compare(b, COMPARE_EQ, x, build_splat(b, x->type, 0));
}

static const Value *either_or_both(Builder *b, Op op, const Value *x, const Value *y) {
  if (x && y) return build_binary(b, op, x, y);
  return x ? x : y;
}

/* A causal mask of 0 and a huge negative number */
static Split split_constant(Builder *b, const Value *bias) {
  const Value *wide = build_convert(b, bias, DT_F32);
  const Blob *numbers = constant_bytes(b->arena, wide);
  Split split = {.rest = bias};
  bool has_rest = false;
  for (int64_t i = 0; numbers && i < elements_of(bias); i++) {
    float number = ((const float *)numbers->data)[i];
    if (number < LOWEST_HALF) split.fill = number;
    has_rest |= number != 0 && !(number < LOWEST_HALF);
  }
  if (split.fill == 0) return split;
  split.mask = build_unary(b, OP_NOT, build_compare(b, COMPARE_LT, wide, build_splat(b, wide->type, LOWEST_HALF)));
  split.rest = has_rest ? build_select(b, split.mask, bias, build_splat(b, bias->type, 0)) : NULL;
  return split;
}

static Split split_through_move(Builder *b, const Node *move) {
  Split split = split_bias(b, operand(move, 0));
  if (!split.mask) return (Split){.rest = result(move, 0)};
  if (split.rest) split.rest = result(build_clone(b, move, VALUES(split.rest)), 0);
  if (move->op != OP_CONVERT)
    split.mask = build_op(b, move->op, VALUES(split.mask), move->attrs, (Type){DT_BOOL, shape_of(result(move, 0))});
  return split;
}

/* In a row that two terms hide between them, the entries that only one hides would share the weight. No one fill gives
 * that, so it becomes -inf, for which such a row fails a check. */
static Split joined(Builder *b, Split x, Split y) {
  double fill = x.mask ? x.fill : y.fill;
  return (Split){either_or_both(b, OP_AND, x.mask, y.mask), either_or_both(b, OP_ADD, x.rest, y.rest),
                 x.mask && y.mask ? -INFINITY : fill, (x.mask && y.mask) || x.has_several_terms || y.has_several_terms};
}

/* Whether `condition` is x != 0, as in torch's x.masked_fill(x.bool(), fill) */
static bool tests_for_nonzero(const Value *condition, const Value *x) {
  const Node *test = made_by(condition, OP_COMPARE);
  if (made_by(condition, OP_CONVERT)) return operand(condition->node, 0) == x;
  return test && node_int(test, ATTR_DIRECTION) == COMPARE_NE && operand(test, 0) == x &&
         is_splat_of(operand(test, 1), 0);
}

static Split split_select(Builder *b, const Node *select) {
  const Value *condition = operand(select, 0);
  double fill = 0;
  bool keeps_if_true = is_fill(operand(select, 2), &fill);
  if ((!keeps_if_true && !is_fill(operand(select, 1), &fill)) ||
      !ints_equal(shape_of(condition), shape_of(result(select, 0))))
    return (Split){.rest = result(select, 0)};
  const Value *kept = operand(select, keeps_if_true ? 1 : 2);
  bool keeps_zeros = is_splat_of(kept, 0) || (!keeps_if_true && tests_for_nonzero(condition, kept));
  Split inner = keeps_zeros ? (Split){0} : split_bias(b, kept);
  Split split = joined(b, (Split){keeps_if_true ? condition : build_unary(b, OP_NOT, condition), .fill = fill}, inner);
  if (inner.fill == fill) split.fill = fill; /* a select does not add its fill to the other's */
  return split;
}

static Split split_bias(Builder *b, const Value *bias) {
  const Node *node = bias->node;
  if (!node || !is_model_float(dtype_of(bias))) return (Split){.rest = bias};
  if (op_is_view(node->op) || node->op == OP_CONVERT) return split_through_move(b, node);
  if (bias->is_constant) return split_constant(b, bias);
  if (node->op == OP_SELECT) return split_select(b, node);
  if (node->op == OP_ADD) {
    Split left = split_bias(b, operand(node, 0));
    Split sum = joined(b, left, split_bias(b, operand(node, 1)));
    return sum.mask ? sum : (Split){.rest = bias};
  }
  double fill = 0;
  for (int side = 0; node->op == OP_MULTIPLY && side < 2; side++) {
    if (is_fill(operand(node, side), &fill)) return (Split){is_zero(b, operand(node, 1 - side)), .fill = fill};
  }
  return (Split){.rest = bias};
}

/* `x` with size 1 along the axes that it only repeats on, as far as its broadcasts show. */
static const Value *compacted(Builder *b, const Value *x) {
  const Node *node = x ? x->node : NULL;
  if (!node || (node->op != OP_BROADCAST && node->op != OP_AND)) return x;
  Dims all = dims_iota(rank_of(x));
  Dims shape = dims_filled(all.count, 1);
  if (node->op == OP_BROADCAST) {
    FOR_EACH (axis, node_ints(node, ATTR_AXES)) shape.at[axis] = shape_of(operand(node, 0)).at[axis_index];
    return build_broadcast(b, operand(node, 0), node_ints(node, ATTR_AXES), VIEW(shape));
  }
  const Value *left = compacted(b, operand(node, 0));
  const Value *right = compacted(b, operand(node, 1));
  FOR_EACH (axis, all) shape.at[axis] = MAX(shape_of(left).at[axis], shape_of(right).at[axis]);
  left = build_broadcast(b, left, VIEW(all), VIEW(shape));
  return build_binary(b, OP_AND, left, build_broadcast(b, right, VIEW(all), VIEW(shape)));
}

static bool take_as_mask(Rewriter *rewriter, const Node *node) {
  const bool *is_data = rewriter->context;
  if (node->op == OP_WHILE || node->op == OP_CASE) return rewrite_keep(rewriter, node);
  if (node->op != OP_SOFTMAX && node->op != OP_ATTENTION) return false;
  Builder *b = &rewriter->builder;
  Logits logits = node_logits(node);
  if (!logits.bias || logits.bias->is_constant || logits.mask) return false;
  Split split = split_bias(b, rewritten(rewriter, logits.bias));
  /* A table can hold what one term makes of an integer mask, but not a sum of two. */
  if (!split.mask || !(is_data[logits.bias->id] || split.has_several_terms)) return false;
  logits.mask = compacted(b, split.mask);
  logits.bias = compacted(b, split.rest);
  logits.fill = split.fill;
  Values operands = rewritten_all(rewriter, node->operands);
  if (node->op == OP_SOFTMAX)
    return rewrite_replace(rewriter, result(node, 0),
                           build_softmax(b, operands.at[0], (int)node_int(node, ATTR_AXIS), logits));
  Attention attention = node_attention(node, operands);
  attention.logits = logits;
  return rewrite_replace(rewriter, result(node, 0), build_attention(b, attention));
}

const Region *raise_float_masks(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, take_as_mask, find_float_data(arena, region));
}
