/* product(x, w) * a + c  ->  product(x, w * a) + c, for any chain of steps whose constants vary only by channel. */
#include "passes/affine.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raised_info.h"

typedef struct {
  AffineChain steps;             /* their base is the product */
  int weights;                   /* which operand */
  Dims weight_axes, result_axes; /* where the channels are */
} Chain;

static bool find_channels(const Node *product, Chain *chain) {
  chain->weights = product->op == OP_CONVOLUTION || operand(product, 1)->is_constant ? 1 : 0;
  const Value *weights = operand(product, chain->weights);
  if (!weights->is_constant || !is_model_float(dtype_of(weights)) || !is_model_float(dtype_of(result(product, 0))) ||
      node_int(product, ATTR_PRECISION) == PRECISION_HIGHEST) {
    return false;
  }
  if (product->op == OP_DOT) {
    DotSide side = dot_side(product, chain->weights);
    chain->weight_axes = side.free;
    for (int i = 0; i < side.free.count; i++) dims_push(&chain->result_axes, side.first_free + i);
  } else {
    dims_push(&chain->weight_axes, node_ints(product, ATTR_KERNEL_LAYOUT).at[0]);
    dims_push(&chain->result_axes, node_ints(product, ATTR_OUTPUT_LAYOUT).at[1]);
  }
  return true;
}

/* Weights that something else uses, such as a tied embedding, would be stored twice if they were scaled. */
static bool has_shared_weights(const Chain *chain) {
  const Value *weights = operand(chain->steps.base.value->node, chain->weights);
  Access in_order = access_in_order(elements_of(weights));
  return view_through(&chain->steps.base, weights, &in_order).is_shared;
}

static bool match_chain(const View *view, Chain *chain) {
  *chain = (Chain){match_affine_chain(view)};
  View product = chain->steps.base;
  if (!is_product(product.value->node) || product.is_shared || product.value->is_constant) return false;
  return find_channels(product.value->node, chain) &&
         narrow_affine_chain(&chain->steps, &product, VIEW(chain->result_axes)) &&
         !(affine_chain_scales(&chain->steps) && has_shared_weights(chain));
}

/* The scaled sums come out in `dtype` directly, since they may not fit the product's own type. */
static const Value *build_scaled_product(Rewriter *rewriter, const Chain *chain, const Value *scale, DType dtype) {
  Builder *b = &rewriter->builder;
  const Value *sums = chain->steps.base.value;
  const Node *product = sums->node;
  if (!scale) return build_convert(b, rewritten(rewriter, sums), dtype);
  Values operands = rewritten_all(rewriter, product->operands);
  const Value *weights = operands.at[chain->weights];
  scale = build_broadcast(b, scale, VIEW(chain->weight_axes), shape_of(weights));
  const Value *scaled = build_binary(b, OP_MULTIPLY, build_convert(b, weights, DT_F32), scale);
  operands.at[chain->weights] = build_convert(b, scaled, dtype_of(weights));
  Builder there = {b->arena, b->region, product->location};
  return build_op(&there, product->op, operands, product->attrs, (Type){dtype, shape_of(sums)});
}

/* Scaled weights keep their type, and float16, which is also what the NPU holds them in, has little range to spare. */
static bool is_safe(const Chain *chain, Affine affine) {
  const Value *sums = chain->steps.base.value;
  bool is_half = dtype_of(operand(sums->node, chain->weights)) == DT_F16;
  if (affine.scale && has_magnitudes_within(affine.scale, 0, 0x1p-10)) return false;
  return has_magnitudes_within(affine.scale, 0, is_half ? 256 : 0x1p64) &&
         has_magnitudes_within(affine.shift, 0, dtype_of(sums) == DT_F16 ? 0x1p15 : 0x1p120);
}

static bool fold(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node)) return false;
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  Chain chain;
  if (is_product(node) || !match_chain(&view, &chain) || chain.steps.count == 0) return false;
  Builder *b = &rewriter->builder;
  const Value *product = chain.steps.base.value;
  if (chain.steps.count == 1 && node->op == OP_ADD && (operand(node, 0) == product || operand(node, 1) == product)) {
    return false;
  }
  Dims channels = dims_pick(shape_of(product), VIEW(chain.result_axes));
  Affine affine = build_affine(rewriter, &chain.steps, VIEW(channels));
  if (!is_safe(&chain, affine)) return false;
  const Value *y = build_scaled_product(rewriter, &chain, affine.scale, wider_float(dtype_of(product), dtype_of(root)));
  if (affine.shift) {
    const Value *bias = build_convert(b, affine.shift, dtype_of(y));
    y = build_binary(b, OP_ADD, y, build_broadcast(b, bias, VIEW(chain.result_axes), shape_of(y)));
  }
  return replace_root(rewriter, root, build_access(b, y, &chain.steps.base.access, shape_of(root)));
}

/* min(max(y, low), high) * c  ->  min(max(y * c, low * c), high * c), if the product that makes y can take c in. So a
 * hard sigmoid, relu6(y + 3) / 6, becomes one clamp. */
static bool scale_before_clamp(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node)) return false;
  const Value *root = result(node, 0);
  View y = view_root(rewriter, root);
  double factor = 1;
  double low = 0;
  double high = 0;
  Chain chain;
  if (!peel_scale(&y, &factor) || !match_with_number(&y, OP_MIN, &y, &high) ||
      !match_with_number(&y, OP_MAX, &y, &low) || !match_chain(&y, &chain)) {
    return false;
  }
  Builder *b = &rewriter->builder;
  const Value *scaled = build_with_number(b, OP_MULTIPLY, build_view(rewriter, &y, root->type), factor);
  scaled = build_with_number(b, OP_MIN, build_with_number(b, OP_MAX, scaled, low * factor), high * factor);
  return rewrite_replace(rewriter, root, scaled);
}

/* Whether the view is the only use of a concatenation, along the channels, of products and their biases. */
static bool joins_products(const View *whole) {
  const Node *concatenate = made_by(whole->value, OP_CONCATENATE);
  if (!concatenate || whole->is_shared) return false;
  int64_t axis = node_int(concatenate, ATTR_AXIS);
  FOR_EACH (part, concatenate->operands) {
    Access in_order = access_in_order(elements_of(part));
    View inner = view_through(whole, part, &in_order);
    Chain chain;
    if (!match_chain(&inner, &chain) || !ints_equal(VIEW(chain.result_axes), INTS(axis))) return false;
  }
  return true;
}

/* concatenate(a, b) * scale + shift  ->  concatenate(a * scale_a + shift_a, ...), if products make all the parts */
static bool scale_before_joining(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node)) return false;
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  AffineChain steps = match_affine_chain(&view);
  View whole = steps.base;
  if (steps.count == 0 || !joins_products(&whole)) return false;
  const Node *concatenate = whole.value->node;
  int axis = (int)node_int(concatenate, ATTR_AXIS);
  if (!narrow_affine_chain(&steps, &whole, INTS(axis))) return false;
  Builder *b = &rewriter->builder;
  Affine affine = build_affine(rewriter, &steps, INTS(shape_of(whole.value).at[axis]));
  Values parts = rewritten_all(rewriter, concatenate->operands);
  for (int64_t i = 0, start = 0; i < parts.count; i++) {
    int64_t limit = start + shape_of(parts.at[i]).at[axis];
    Affine own = {affine.scale ? build_slice(b, affine.scale, 0, start, limit) : NULL,
                  affine.shift ? build_slice(b, affine.shift, 0, start, limit) : NULL};
    parts.at[i] = apply_affine(b, build_convert(b, parts.at[i], DT_F32), own, INTS(axis));
    start = limit;
  }
  return replace_root(rewriter, root,
                      build_access(b, build_concatenate(b, parts, axis), &whole.access, shape_of(root)));
}

/* silu(concatenate(a, b))  ->  concatenate(silu(a), silu(b)). The HTP folds an activation into the product before it,
 * where it costs as little as a tenth. */
static bool activate_before_joining(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_SILU && node->op != OP_GELU) return false;
  View root = view_root(rewriter, result(node, 0));
  View whole = view_operand(&root, 0);
  if (whole.value != operand(node, 0) || !joins_products(&whole)) return false;
  Builder *b = &rewriter->builder;
  Values parts = rewritten_all(rewriter, whole.value->node->operands);
  for (int i = 0; i < parts.count; i++) parts.at[i] = rebuild_elementwise(b, node, VALUES(parts.at[i]));
  return rewrite_replace(rewriter, result(node, 0), result(build_clone(b, whole.value->node, parts), 0));
}

static bool bring_scales_nearer(Rewriter *rewriter, const Node *node) {
  return scale_before_clamp(rewriter, node) || scale_before_joining(rewriter, node);
}

const Region *fold_weights(Arena *arena, const Region *region) {
  region = rewrite_with_views(arena, rewrite_with_views(arena, region, bring_scales_nearer), fold);
  return rewrite_with_views(arena, region, activate_before_joining);
}
