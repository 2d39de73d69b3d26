/* Dots that are better done elementwise, and norms whose coefficients are not constant. */
#include "lower/legalize/legalize.h"
#include "passes/match.h"

/* A few weights for each of many rows, as in einsum("te,tef->tf"), would make as many tiny matmuls. */
const Value *legalize_dot(Legalizer *z, const Node *node, Values operands) {
  enum { FEWEST_ROWS = 32, MOST_TERMS = 16 };
  if (!is_for_htp(z->target)) return NULL;
  Builder *b = z->builder;
  int narrow = dot_side(node, 0).free.count > 0 ? 1 : 0;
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

/* With channels first, a group norm is written on [batch, groups, channels of a group x pixels]. This gives the
 * channels and the pixels their own axes again, so that they need not be stored together. Otherwise it returns NULL. */
static const Value *group_norm_of_image(Builder *b, const Value *rows, Norm norm) {
  const Node *reshape = made_by(rows, OP_RESHAPE);
  if (!reshape || norm.scale || norm.bias || !ints_equal(norm.axes, INTS(rank_of(rows) - 1))) return NULL;
  Ints image = shape_of(operand(reshape, 0));
  if (image.count < 3) return NULL;
  Ints pixels = ints_range(image, 2, image.count);
  int64_t channels = last_size(rows) / ints_product(pixels);
  if (channels < 2 || channels * ints_product(pixels) != last_size(rows) || image.at[1] % channels) return NULL;
  Dims shape = dims_from(INTS(image.at[0], image.at[1] / channels, channels));
  dims_append(&shape, pixels);
  Dims axes = dims_other_axes(shape.count, INTS(0, 1));
  norm.axes = VIEW(axes);
  return build_reshape(b, build_layer_norm(b, build_reshape(b, operand(reshape, 0), VIEW(shape)), norm),
                       shape_of(rows));
}

/* rms_norm(x)  ->  the first half of layer_norm(concat(x, -x)), since that has a mean of 0 and the same squares.
 * In 16 bits, QNN's layer norm of a few rows takes a third of the cycles of its RMS norm. */
static const Value *rms_norm_as_layer_norm(Legalizer *z, const Value *x, Norm norm) {
  enum { FEW_ROWS = 4, NARROWEST = 256, WIDEST = 1024 };
  Builder *b = z->builder;
  const Node *rounding = made_by(strip_reshapes(x), OP_QUANTIZE);
  int axis = rank_of(x) - 1;
  int64_t width = last_size(x);
  if (!rounding || !is_for_htp(z->target) || !ints_equal(norm.axes, INTS(axis)) || width < NARROWEST) return NULL;
  Grid grid = node_grid(rounding);
  int64_t rows = elements_of(x) / width;
  if (grid.highest != INT16_MAX || grid.lowest > -INT16_MAX || rows > FEW_ROWS ||
      !choose_whether(z->scheduler, "rms norm", INTS(rows, width), /*guess=*/width <= WIDEST))
    return NULL;
  /* The product can round by itself, if it is given levels. */
  if (made_by(strip_reshapes(operand(rounding, 0)), OP_QUANTIZE))
    x = build_reshape(b, operand(rounding, 0), shape_of(x));
  Ints pairs = INTS(rows, 2, width);
  const Value *signs = build_iota(b, (Type){dtype_of(x), INTS(2)}, 0);
  signs = build_with_number(b, OP_ADD, build_with_number(b, OP_MULTIPLY, signs, -2), 1);
  const Value *both =
      build_binary(b, OP_MULTIPLY, build_broadcast(b, build_reshape(b, x, INTS(rows, width)), INTS(0, 2), pairs),
                   build_broadcast(b, signs, INTS(1), pairs));
  Dims doubled = dims_from(shape_of(x));
  doubled.at[axis] *= 2;
  both = build_reshape(b, build_rounded(b, both, grid), VIEW(doubled));
  if (norm.scale) norm.scale = build_concatenate(b, VALUES(norm.scale, norm.scale), 0);
  return build_slice(b, build_layer_norm(b, both, norm), axis, 0, width);
}

/* QNN's norms take only constant coefficients. */
const Value *legalize_norm(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  Node changed = *node;
  changed.operands = operands;
  Norm norm = node_norm(&changed);
  if ((!norm.scale || norm.scale->is_constant) && (!norm.bias || norm.bias->is_constant))
    return node->op == OP_LAYER_NORM ? group_norm_of_image(b, operands.at[0], norm)
                                     : rms_norm_as_layer_norm(z, operands.at[0], norm);
  Norm plain = {norm.axes, norm.epsilon};
  const Value *y = (node->op == OP_LAYER_NORM ? build_layer_norm : build_rms_norm)(b, operands.at[0], plain);
  if (norm.scale) y = build_binary(b, OP_MULTIPLY, y, build_broadcast(b, norm.scale, norm.axes, shape_of(y)));
  if (norm.bias) y = build_binary(b, OP_ADD, y, build_broadcast(b, norm.bias, norm.axes, shape_of(y)));
  return y;
}
