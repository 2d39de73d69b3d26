/* Finds resizes. jax.image.resize multiplies each axis by a matrix of interpolation weights, at Precision.HIGHEST,
 * which would keep it on the host. A blend of a few neighbours cancels nothing, so it needs no such precision. */
#include "passes/raise/resample.h"

#include <math.h>
#include <string.h>

#include "host/host.h"
#include "passes/match.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"

enum { WIDEST_KERNEL = 12 };

/* Each column sums to 1, and has only the weights that the widest of JAX's kernels would. */
bool interpolates(Matrix m) {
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
  }
  return true;
}

static bool blends(Matrix m) {
  for (int64_t i = 0; i < m.from * m.to; i++) {
    if (m.at[i] != 0 && m.at[i] != 1) return true;
  }
  return false;
}

/* Whether it enlarges by straight lines, with the first and last pixels lined up by their centres or their edges. */
static bool is_linear(Matrix m, bool aligns_centres) {
  if (m.to <= m.from) return false;
  for (int64_t column = 0; column < m.to; column++) {
    double place = fmin(fmax(((double)column + 0.5) * (double)m.from / (double)m.to - 0.5, 0), (double)m.from - 1);
    if (aligns_centres) place = (double)(column * (m.from - 1)) / (double)(m.to - 1);
    for (int64_t row = 0; row < m.from; row++) {
      if (fabs(m.at[row * m.to + column] - fmax(1 - fabs(place - (double)row), 0)) > WEIGHT_SLACK) return false;
    }
  }
  return true;
}

/* The axes of an array of `rank`, with `axis` moved to the front or to the back. */
static Dims moved_to_end(int rank, int64_t axis, bool to_front) {
  Dims others = dims_other_axes(rank, INTS(axis));
  Dims order = dims_from(to_front ? INTS(axis) : VIEW(others));
  dims_append(&order, to_front ? VIEW(others) : INTS(axis));
  return order;
}

const Value *build_resample(Builder *outer, const Value *x, int64_t axis, Matrix m, DType dtype) {
  Blob *weights = blob_in_arena(outer->arena, (size_t)(m.from * m.to) * sizeof(float));
  memcpy(weights->data, m.at, weights->size);
  Builder b = build_begin(outer->arena, outer->location);
  const Value *input = build_convert(&b, build_param(&b, x->type), DT_F32);
  Dims order = moved_to_end(rank_of(x), axis, /*to_front=*/false);
  const Value *matrix = build_constant(&b, (Type){DT_F32, INTS(m.from, m.to)}, weights);
  const Value *y = build_dot(&b, (DotOperand){input, NO_INTS, INTS(axis)}, (DotOperand){matrix, NO_INTS, INTS(0)},
                             PRECISION_HIGHEST, DT_F32);
  Dims back = dims_inverse(VIEW(order));
  y = build_convert(&b, build_transpose(&b, y, VIEW(back)), dtype);
  bool aligns_centres = is_linear(m, true);
  Attrs attrs = ATTRS(INT_ATTR(AXIS, axis), INT_ATTR(IS_LINEAR, aligns_centres || is_linear(m, false)),
                      INT_ATTR(ALIGNS_CENTRES, aligns_centres));
  return result(build_node(outer, OP_RESAMPLE, VALUES(x), attrs, REGIONS(build_end(&b, VALUES(y))), TYPES(y->type)), 0);
}

const Node *resample_matrix(const Node *resample) {
  const Node *constant = NULL;
  FOR_EACH (node, resample->regions.at[0]->nodes) {
    if (node->op == OP_CONSTANT) constant = node;
  }
  return constant;
}

/* A resize from one pixel multiplies it by ones, along one axis or several. */
static bool repeat_the_pixel(Rewriter *rewriter, const Node *node, const DotSide *image) {
  Builder *b = &rewriter->builder;
  const Value *y = result(node, 0);
  Dims kept = dims_pick(shape_of(image->value), VIEW(image->free));
  if (image->batch.count || ints_product(VIEW(kept)) != elements_of(image->value)) return false;
  Dims axes = dot_result_axes(image);
  const Value *x = build_convert(b, build_reshape(b, rewritten(rewriter, image->value), VIEW(kept)), dtype_of(y));
  return rewrite_replace(rewriter, y, build_broadcast(b, x, VIEW(axes), shape_of(y)));
}

/* Each dot of a resize moves its axis to one end. The image keeps its own order through them all. */
static const Value *resample_in_place(Builder *b, const Value *x, int64_t axis, Matrix m, DType dtype) {
  const Node *transpose = made_by(x, OP_TRANSPOSE);
  const Node *earlier = made_by(x, OP_RESAMPLE);
  if (earlier && node_int(earlier, ATTR_AXIS) > axis && m.to < m.from) { /* whole rows are the cheapest to drop */
    const Node *constant = resample_matrix(earlier);
    Matrix first = {node_constant(constant)->data, shape_of(result(constant, 0)).at[0], last_size(result(constant, 0))};
    x = build_resample(b, operand(earlier, 0), axis, m, dtype);
    return build_resample(b, x, node_int(earlier, ATTR_AXIS), first, dtype);
  }
  if (!transpose) return build_resample(b, x, axis, m, dtype);
  Ints permutation = node_ints(transpose, ATTR_PERMUTATION);
  return build_transpose(b, resample_in_place(b, operand(transpose, 0), permutation.at[axis], m, dtype), permutation);
}

bool raise_resample(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_DOT || node_int(node, ATTR_PRECISION) != PRECISION_HIGHEST) return false;
  int weights_index = operand(node, 1)->is_constant ? 1 : 0;
  DotSide weights = dot_side(node, weights_index);
  DotSide image = dot_side(node, 1 - weights_index);
  if (is_splat_of(weights.value, 1) && is_model_float(dtype_of(image.value)) &&
      repeat_the_pixel(rewriter, node, &image))
    return true;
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
  if (!interpolates(m) || !blends(m)) return false;
  int64_t axis = image.contracting.at[0];
  const Value *y = resample_in_place(b, rewritten(rewriter, image.value), axis, m, dtype_of(result(node, 0)));
  Dims order = moved_to_end(rank_of(y), axis, /*to_front=*/weights_index == 0);
  return rewrite_replace(rewriter, result(node, 0), build_transpose(b, y, VIEW(order)));
}
