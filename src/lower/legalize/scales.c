/* Folds constant scales and shifts into the product after them, and makes one scale and one shift of any other chain.
 * The HTP runs that pair as a single op, several times quicker than a shift alone.
 *
 * It waits until placement is done. Before a graph, the host subtracts a mean in float32, which keeps digits that the
 * graph's input would lose. */
#include "lower/legalize/legalize.h"
#include "lower/lower.h"
#include "passes/affine.h"
#include "passes/encoding.h"
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/passes.h"
#include "passes/quantized.h"
#include "passes/take.h"

/* A scale beyond these might take weights out of float16's normal range. */
static const double LEAST_FOLDED_SCALE = 1.0 / 16;
static const double LARGEST_FOLDED_SCALE = 64;

/* (x - mean) * scale is exact near the mean, where x * scale + shift subtracts two numbers of the shift's size. */
static const double LARGEST_SHIFT = 16;

/* What comes before a product, along the axes that it sums over. */
typedef struct {
  AffineChain chain;
  Dims axes;
  const Value *order; /* if the channels were permuted first: where each one went */
} Prologue;

/* Where each index from 0 to `count` - 1 stands in the constant `indices`; NULL unless it has each once. */
static const Value *inverse_of(Builder *b, const Value *indices, int64_t count) {
  const Blob *numbers =
      indices->is_constant && elements_of(indices) == count ? constant_bytes(b->arena, indices) : NULL;
  if (!numbers || !is_number_type(dtype_of(indices))) return NULL;
  Blob *inverse = blob_in_arena(b->arena, (size_t)count * sizeof(int32_t));
  bool *is_seen = NEW_ARRAY(b->arena, bool, count);
  for (int64_t i = 0; i < count; i++) {
    double index = number_at(dtype_of(indices), numbers->data, i);
    if (index < 0 || index >= (double)count || is_seen[(int64_t)index]) return NULL;
    is_seen[(int64_t)index] = true;
    ((int32_t *)inverse->data)[(int64_t)index] = (int32_t)i;
  }
  return build_constant(b, (Type){DT_I32, INTS(count)}, inverse);
}

/* x[..., ::-1] or x[..., [2, 1, 0]], along the last axis of `images` */
static void peel_permutation(Builder *b, const Value *images, Prologue *p) {
  View *base = &p->chain.base;
  const Node *node = base->value->node;
  Dims axes = {0};
  if (made_by(base->value, OP_REVERSE)) axes = dims_from(node_ints(node, ATTR_AXES));
  if (!node || (!axes.count && !match_taken_axes(node, &axes)) || axes.count != 1) return;
  Access channels = {0};
  Access permuted = {0};
  int64_t count = last_size(images);
  if (base->is_shared || !type_equal(operand(node, 0)->type, base->value->type) ||
      !access_push_through(&channels, (StridedDim){count, 1}, &base->access) ||
      !access_push_axes(&permuted, shape_of(base->value), VIEW(axes)) || !access_equal(&channels, &permuted)) {
    return;
  }
  if (node->op == OP_REVERSE) {
    const Value *counting = build_iota(b, (Type){DT_I32, INTS(count)}, 0);
    p->order = build_op(b, OP_REVERSE, VALUES(counting), ATTRS(INTS_ATTR(AXES, INTS(0))), counting->type);
  } else if (!ints_contain(node_ints(node, ATTR_WINDOW_AXES), axes.at[0])) {
    p->order = inverse_of(b, operand(node, 1), count);
  }
  if (p->order) *base = view_through(base, operand(node, 0), &base->access);
}

static bool match_prologue(Rewriter *rewriter, const Node *product, Prologue *p) {
  const Value *x = operand(product, 0);
  const Value *weights = operand(product, 1);
  if (x->is_constant || !weights->is_constant || has_encoding(weights) || node_ints(product, ATTR_LHS_BATCH).count)
    return false;
  View root = view_root(rewriter, result(product, 0));
  View frame = view_root(rewriter, x);
  View input = view_through(&root, x, &frame.access);
  Access in_order = access_in_order(elements_of(weights));
  if (view_through(&root, weights, &in_order).is_shared && product->op == OP_DOT) return false;
  *p = (Prologue){match_affine_chain(&input),
                  dims_from(product->op == OP_DOT ? node_ints(product, ATTR_LHS_CONTRACTING) : INTS(3))};
  narrow_affine_chain(&p->chain, &frame, VIEW(p->axes));
  if (p->chain.count == 0) p->chain.base = input;
  if (node_int(product, ATTR_FEATURE_GROUPS) == 1) peel_permutation(&rewriter->builder, x, p);
  return (p->chain.count > 0 || p->order) && !made_by(p->chain.base.value, OP_QUANTIZE);
}

/* `factors`, which has an entry for each number that the product sums over, times the weights. */
static const Value *times_weights(Builder *b, const Node *product, const Value *weights, const Value *factors) {
  Ints shape = shape_of(weights);
  if (product->op == OP_DOT) {
    factors = build_broadcast(b, factors, node_ints(product, ATTR_RHS_CONTRACTING), shape);
  } else {
    int64_t groups = node_int(product, ATTR_FEATURE_GROUPS);
    factors = build_reshape(b, factors, INTS(groups, shape.at[2]));
    factors = build_broadcast(b, factors, INTS(3, 2),
                              INTS(shape.at[0], shape.at[1], shape.at[2], groups, shape.at[3] / groups));
  }
  return build_binary(b, OP_MULTIPLY, weights, build_reshape(b, factors, shape));
}

static const Value *build_folded(Builder *b, const Node *product, const Value *x, const Value *weights, Affine affine) {
  Type type = {DT_F32, shape_of(result(product, 0))};
  const Value *scaled = affine.scale ? times_weights(b, product, weights, affine.scale) : weights;
  const Value *y = build_op(b, product->op, VALUES(x, scaled), product->attrs, type);
  if (!affine.shift) return y;
  Dims summed = dims_iota(3);
  if (product->op == OP_DOT) {
    DotSide side = dot_side(product, 1);
    summed = dims_other_axes(rank_of(weights), VIEW(side.free));
  }
  const Value *bias = build_reduce(b, OP_ADD, times_weights(b, product, weights, affine.shift), VIEW(summed), 0);
  Dims all = dims_iota(type.shape.count);
  Ints channels = ints_range(VIEW(all), all.count - rank_of(bias), all.count);
  return build_binary(b, OP_ADD, y, build_broadcast(b, bias, channels, type.shape));
}

static bool fits_one_op(Affine affine) {
  return has_magnitudes_within(affine.scale, NPU_SMALLEST_NORMAL, NPU_LARGEST) &&
         has_magnitudes_within(affine.shift, 0, affine.scale ? LARGEST_SHIFT : NPU_LARGEST);
}

/* Padding adds zeros that were never shifted. A shift that so stays comes right before its convolution, where the
 * lowering looks for it. */
static bool fold_into_product(Rewriter *rewriter, const Node *node) {
  Prologue p;
  if (!is_product(node) || !match_prologue(rewriter, node, &p)) return false;
  Builder *b = &rewriter->builder;
  Dims sizes = dims_pick(shape_of(operand(node, 0)), VIEW(p.axes));
  Affine affine = build_affine(rewriter, &p.chain, VIEW(sizes));
  if (!has_magnitudes_within(affine.shift, 0, LARGEST_SHIFT) || !fits_one_op(affine)) return false;
  const Value *x = build_view(rewriter, &p.chain.base, (Type){DT_F32, shape_of(operand(node, 0))});
  const Value *weights = build_convert(b, rewritten(rewriter, operand(node, 1)), DT_F32);
  if (p.order) {
    weights = build_take(b, weights, 2, p.order);
    if (affine.scale) affine.scale = build_take(b, affine.scale, 0, p.order);
    if (affine.shift) affine.shift = build_take(b, affine.shift, 0, p.order);
  }
  bool is_padded = !ints_all_are(node_ints(node, ATTR_LOW), 0) || !ints_all_are(node_ints(node, ATTR_HIGH), 0) ||
                   !ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1);
  if ((is_padded && affine.shift) || !has_magnitudes_within(affine.scale, LEAST_FOLDED_SCALE, LARGEST_FOLDED_SCALE)) {
    if (node->op == OP_DOT) return false;
    x = apply_affine(b, x, affine, VIEW(p.axes));
    affine = (Affine){0};
  }
  return replace_root(rewriter, result(node, 0), build_folded(b, node, x, weights, affine));
}

/* conv(transpose(round(x * scale + shift)))  ->  conv(round(transpose(x) * scale + shift)), for an image of a few
 * channels. No scale folds through a rounding, but the lowering has a quick form of one that stands right there. */
static bool gather_before_rounding(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_CONVOLUTION || last_size(operand(node, 0)) > MOST_CHANNELS_IN_BLOCKS) return false;
  const Value *x = operand(node, 0);
  View root = view_root(rewriter, result(node, 0));
  View frame = view_root(rewriter, x);
  View rounded = view_through(&root, x, &frame.access);
  if (x->is_constant || !made_by(rounded.value, OP_QUANTIZE) || rounded.is_shared) return false;
  View input = view_operand(&rounded, 0);
  AffineChain chain = match_affine_chain(&input);
  narrow_affine_chain(&chain, &frame, INTS(3));
  if (!chain.count || made_by(chain.base.value, OP_QUANTIZE)) return false;
  Builder *b = &rewriter->builder;
  Affine affine = build_affine(rewriter, &chain, INTS(last_size(x)));
  if (!fits_one_op(affine)) return false;
  const Value *y = apply_affine(b, build_view(rewriter, &chain.base, (Type){DT_F32, shape_of(x)}), affine, INTS(3));
  y = build_convert(b, build_rounded(b, y, node_grid(rounded.value->node)), dtype_of(x));
  return rewrite_replace(rewriter, result(node, 0),
                         result(build_clone(b, node, VALUES(y, rewritten(rewriter, operand(node, 1)))), 0));
}

static bool fold_or_gather(Rewriter *rewriter, const Node *node) {
  return fold_into_product(rewriter, node) || gather_before_rounding(rewriter, node);
}

/* The axes along which any of the chain's constants vary. Fails if two vary along different ones. */
static bool find_varying_axes(const AffineChain *chain, Ints shape, Dims *axes) {
  axes->count = 0;
  FOR_EACH (step, *chain) {
    Dims compact = dims_from(shape);
    access_drop_repeats(&step.constant.access, &compact);
    Dims own = {0};
    FOR_EACH (size, compact) {
      if (size > 1) dims_push(&own, size_index);
    }
    if (own.count && axes->count && !ints_equal(VIEW(own), VIEW(*axes))) return false;
    if (own.count) *axes = own;
  }
  return true;
}

static bool merge_chain(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node)) return false;
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  AffineChain chain = match_affine_chain(&view);
  bool is_merged = chain.count == 2 && node->op == OP_ADD && chain.at[1].op == OP_MULTIPLY;
  /* A product adds its own bias for nothing. */
  bool would_lose_bias = is_product(chain.base.value->node) && affine_chain_scales(&chain) && chain.count &&
                         chain.at[chain.count - 1].op == OP_ADD;
  Dims axes;
  if (chain.count < 2 || is_merged || would_lose_bias || made_by(chain.base.value, OP_QUANTIZE) ||
      access_repeats(&chain.base.access) || !find_varying_axes(&chain, shape_of(root), &axes) ||
      !narrow_affine_chain(&chain, &view, VIEW(axes))) {
    return false;
  }
  Dims sizes = dims_pick(shape_of(root), VIEW(axes));
  Affine affine = build_affine(rewriter, &chain, VIEW(sizes));
  if (!fits_one_op(affine)) return false;
  const Value *x = build_view(rewriter, &chain.base, (Type){DT_F32, shape_of(root)});
  return replace_root(rewriter, root, apply_affine(&rewriter->builder, x, affine, VIEW(axes)));
}

const Region *fold_scales(Arena *arena, const Region *region) {
  return simplify(arena, rewrite_with_views(arena, rewrite_with_views(arena, region, fold_or_gather), merge_chain));
}
