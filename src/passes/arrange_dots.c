/* Brings dots with constant weights into the form of a dense layer over as many rows as there are. */
#include "base/map.h"
#include "ir/rewrite.h"
#include "passes/encoding.h"
#include "passes/match.h"
#include "passes/passes.h"

/* Whether `node` is a dot with no batch axes, of which only operand `weights` is constant. */
static bool is_dense(const Node *node, int weights) {
  return node->op == OP_DOT && operand(node, weights)->is_constant && !operand(node, 1 - weights)->is_constant &&
         node_ints(node, ATTR_LHS_BATCH).count == 0;
}

/* A dot like `model`, with no batch axes. */
static const Value *build_dense(Builder *b, const Node *model, const Value *x, Ints summed, DotSide weights) {
  return build_dot(b, (DotOperand){x, NO_INTS, summed}, (DotOperand){weights.value, NO_INTS, weights.contracting},
                   node_int(model, ATTR_PRECISION), dtype_of(result(model, 0)));
}

static DotSide rewritten_operand(const Rewriter *rewriter, const Node *dot, int index) {
  DotSide found = dot_side(dot, index);
  found.value = rewritten(rewriter, found.value);
  return found;
}

/* w . x  ->  transpose(x . w). A vmap of `w @ x` ends in the opposite transpose, and the two cancel. */
static bool put_weights_last(Rewriter *rewriter, const Node *node) {
  if (!is_dense(node, 0)) return false;
  DotSide weights = rewritten_operand(rewriter, node, 0);
  DotSide x = rewritten_operand(rewriter, node, 1);
  const Value *y = build_dense(&rewriter->builder, node, x.value, x.contracting, weights);
  Dims permutation = {0};
  for (int axis = 0; axis < rank_of(y); axis++) dims_push(&permutation, (axis + x.free.count) % rank_of(y));
  return rewrite_replace(rewriter, result(node, 0), build_transpose(&rewriter->builder, y, VIEW(permutation)));
}

/* ---- An unrolled recurrence multiplies each step of its input by the same weights. One dot can do them all. */

/* If `node` multiplies the rows of one step of a sequence by weights, the slice that takes that step. */
static const Node *match_step(const Node *node) {
  if (!is_dense(node, 1)) return NULL;
  const Value *x = operand(node, 0);
  const Node *slice = made_by(made_by(x, OP_RESHAPE) ? operand(x->node, 0) : x, OP_SLICE);
  if (!slice || !ints_equal(node_ints(node, ATTR_LHS_CONTRACTING), INTS(rank_of(x) - 1))) return NULL;
  const Value *sequence = operand(slice, 0);
  bool is_step = rank_of(sequence) > 1 && last_size(sequence) == last_size(x) &&
                 shape_of(result(slice, 0)).at[0] == 1 &&
                 elements_of(x) * shape_of(sequence).at[0] == elements_of(sequence);
  return is_step ? slice : NULL;
}

/* The count of the steps of the node's sequence that are multiplied by the node's weights. */
static int64_t *steps_taken(Arena *arena, Map *counts, const Node *node, const Node *slice) {
  const void **slot =
      map_slot(arena, counts, hash_mix((uintptr_t)operand(node, 1), hash_mix(0, (uintptr_t)operand(slice, 0))));
  if (!*slot) *slot = NEW(arena, int64_t);
  return (int64_t *)*slot;
}

static void count_steps(Arena *arena, Map *counts, const Region *region) {
  FOR_EACH (node, region->nodes) {
    const Node *slice = match_step(node);
    if (slice) ++*steps_taken(arena, counts, node, slice);
    if (node->op != OP_WHILE && node->op != OP_CASE) continue;
    FOR_EACH (inner, node->regions) count_steps(arena, counts, inner);
  }
}

/* sequence[t] . w  ->  (sequence . w)[t], if every step does so. simplify() merges the copies of the larger dot. */
static bool join_steps(Rewriter *rewriter, const Node *node) {
  Builder *b = &rewriter->builder;
  const Node *slice = match_step(node);
  if (!slice || *steps_taken(b->arena, rewriter->context, node, slice) < shape_of(operand(slice, 0)).at[0])
    return false;
  const Value *sequence = rewritten(rewriter, operand(slice, 0));
  const Value *all = build_dense(b, node, sequence, INTS(rank_of(sequence) - 1), rewritten_operand(rewriter, node, 1));
  int64_t step = node_ints(slice, ATTR_STARTS).at[0];
  const Value *y = result(node, 0);
  return rewrite_replace(rewriter, y, build_reshape(b, build_slice(b, all, 0, step, step + 1), shape_of(y)));
}

/* ---- A classifier flattens its last image. In NCHW that would take a transpose, which the weights can take instead.
 */

/* reshape(x, [batch, -1]) . w  ->  x . reshape(w), over the axes that were merged */
static bool sum_over_flattened_axes(Rewriter *rewriter, const Node *node) {
  const Node *reshape = is_dense(node, 1) ? made_by(operand(node, 0), OP_RESHAPE) : NULL;
  if (!reshape || rank_of(operand(node, 0)) != 2 || rank_of(operand(node, 1)) != 2 || has_encoding(operand(node, 1)) ||
      !ints_equal(node_ints(node, ATTR_LHS_CONTRACTING), INTS(1)))
    return false;
  Builder *b = &rewriter->builder;
  const Value *x = rewritten(rewriter, operand(reshape, 0));
  if (rank_of(x) != 4 || shape_of(x).at[0] != shape_of(result(node, 0)).at[0] ||
      ints_contain(shape_of(x), last_size(operand(node, 0))))
    return false;
  DotSide weights = rewritten_operand(rewriter, node, 1);
  const Value *matrix = build_transpose(b, weights.value, INTS(weights.contracting.at[0], weights.free.at[0]));
  Dims shape = dims_from(ints_range(shape_of(x), 1, 4));
  dims_push(&shape, last_size(matrix));
  weights = (DotSide){build_reshape(b, matrix, VIEW(shape)), .contracting = INTS(0, 1, 2)};
  return rewrite_replace(rewriter, result(node, 0), build_dense(b, node, x, INTS(1, 2, 3), weights));
}

const Region *arrange_dots(Arena *arena, const Region *region) {
  region = rewrite_region(arena, region, put_weights_last, NULL);
  region = rewrite_region(arena, region, sum_over_flattened_axes, NULL);
  Map counts = {0};
  count_steps(arena, &counts, region);
  return rewrite_region(arena, region, join_steps, &counts);
}
