/* product(x, w) * a + c  ->  product(x, w * a) + c, for any chain of steps whose constants vary only by channel. */
#include "passes/affine.h"
#include "passes/match.h"
#include "passes/passes.h"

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

const Region *fold_weights(Arena *arena, const Region *region) {
  return rewrite_with_views(arena, rewrite_with_views(arena, region, scale_before_clamp), fold);
}
