/* Finds resizes. jax.image.resize multiplies each axis by a matrix of interpolation weights, at Precision.HIGHEST,
 * which would keep it on the host. A blend of a few neighbours cancels nothing, so it needs no such precision. */
#include <math.h>

#include "host/host.h"
#include "passes/match.h"
#include "passes/raise/rules.h"

enum { LARGEST_MATRIX = 1 << 22, WIDEST_KERNEL = 12 };

static const double WEIGHT_SLACK = 1e-4;

/* [from, to] */
typedef struct {
  const float *at;
  int64_t from, to;
} Matrix;

/* Each column sums to 1, and has only the weights that the widest of JAX's kernels would. */
static bool interpolates(Matrix m) {
  bool blends = false;
  for (int64_t column = 0; column < m.to; column++) {
    double total = 0;
    int64_t taps = 0;
    for (int64_t row = 0; row < m.from; row++) {
      float weight = m.at[row * m.to + column];
      if (!(weight > -0.5F && weight < 1.5F)) return false;
      total += weight;
      if (weight != 0) taps++;
    }
    if (fabs(total - 1) > WEIGHT_SLACK || taps > WIDEST_KERNEL * (m.from / m.to + 1)) return false;
    blends |= taps > 1;
  }
  return blends;
}

/* Whether it enlarges, by straight lines between the centres of pixels. */
static bool is_linear(Matrix m) {
  for (int64_t column = 0; column < m.to; column++) {
    double place = fmin(fmax(((double)column + 0.5) * (double)m.from / (double)m.to - 0.5, 0), (double)m.from - 1);
    for (int64_t row = 0; row < m.from; row++) {
      if (fabs(m.at[row * m.to + column] - fmax(1 - fabs(place - (double)row), 0)) > WEIGHT_SLACK) return false;
    }
  }
  return m.to > m.from;
}

/* The axes of an array of `rank`, with `axis` moved to the front or to the back. */
static Dims moved_to_end(int rank, int64_t axis, bool to_front) {
  Dims others = dims_other_axes(rank, INTS(axis));
  Dims order = dims_from(to_front ? INTS(axis) : VIEW(others));
  dims_append(&order, to_front ? VIEW(others) : INTS(axis));
  return order;
}

static const Value *build_resample(Builder *outer, const Value *x, int64_t axis, Blob *weights, Matrix m, DType dtype) {
  Builder b = build_begin(outer->arena, outer->location);
  const Value *input = build_convert(&b, build_param(&b, x->type), DT_F32);
  Dims order = moved_to_end(rank_of(x), axis, /*to_front=*/false);
  const Value *matrix = build_constant(&b, (Type){DT_F32, INTS(m.from, m.to)}, weights);
  const Value *y = build_dot(&b, (DotOperand){input, NO_INTS, INTS(axis)}, (DotOperand){matrix, NO_INTS, INTS(0)},
                             PRECISION_HIGHEST, DT_F32);
  Dims back = dims_inverse(VIEW(order));
  y = build_convert(&b, build_transpose(&b, y, VIEW(back)), dtype);
  return result(
      build_node(outer, OP_RESAMPLE, VALUES(x), ATTRS(INT_ATTR(AXIS, axis), INT_ATTR(IS_LINEAR, is_linear(m))),
                 REGIONS(build_end(&b, VALUES(y))), TYPES(y->type)),
      0);
}

bool raise_resample(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_DOT || node_int(node, ATTR_PRECISION) != PRECISION_HIGHEST) return false;
  int weights_index = operand(node, 1)->is_constant ? 1 : 0;
  DotSide weights = dot_side(node, weights_index);
  DotSide image = dot_side(node, 1 - weights_index);
  if (!weights.value->is_constant || image.value->is_constant || !is_model_float(dtype_of(image.value)) ||
      weights.batch.count || weights.contracting.count != 1 || weights.free.count != 1 ||
      elements_of(weights.value) > LARGEST_MATRIX) {
    return false;
  }
  Builder *b = &rewriter->builder;
  const Value *matrix =
      build_transpose(b, rewritten(rewriter, weights.value), INTS(weights.contracting.at[0], weights.free.at[0]));
  Matrix m = {NULL, shape_of(matrix).at[0], shape_of(matrix).at[1]};
  Blob *blob = NULL;
  if (m.from != m.to) status_destroy(host_evaluate(build_convert(b, matrix, DT_F32), &blob));
  if (!blob) return false;
  m.at = blob_give_to_arena(b->arena, blob)->data;
  if (!interpolates(m)) return false;
  int64_t axis = image.contracting.at[0];
  const Value *y = build_resample(b, rewritten(rewriter, image.value), axis, blob, m, dtype_of(result(node, 0)));
  Dims order = moved_to_end(rank_of(y), axis, /*to_front=*/weights_index == 0);
  return rewrite_replace(rewriter, result(node, 0), build_transpose(b, y, VIEW(order)));
}
