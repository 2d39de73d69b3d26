/* product(x, w) * a + c  ->  product(x, w * a) + c, for any chain of steps whose constants vary only by channel. */
#include <math.h>

#include "host/host.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/view.h"

enum { MAX_STEPS = 8 };

typedef struct {
  Op op;
  bool is_reversed; /* constant - x */
  View constant;
} AffineStep;

typedef struct {
  View product;
  int weights;                   /* which operand */
  Dims weight_axes, result_axes; /* where the channels are */
  int count;
  AffineStep steps[MAX_STEPS]; /* in the order they apply */
} Chain;

static bool start_chain(const View *product, Chain *chain) {
  const Node *node = product->value->node;
  *chain = (Chain){*product, .weights = node->op == OP_CONVOLUTION || operand(node, 1)->is_constant};
  const Value *weights = operand(node, chain->weights);
  if (!weights->is_constant || !is_model_float(dtype_of(weights)) || !is_model_float(dtype_of(product->value)) ||
      node_int(node, ATTR_PRECISION) == PRECISION_HIGHEST) {
    return false;
  }
  if (node->op == OP_DOT) {
    DotSide side = dot_side(node, chain->weights);
    chain->weight_axes = side.free;
    for (int i = 0; i < side.free.count; i++) dims_push(&chain->result_axes, side.first_free + i);
  } else {
    dims_push(&chain->weight_axes, node_ints(node, ATTR_KERNEL_LAYOUT).at[0]);
    dims_push(&chain->result_axes, node_ints(node, ATTR_OUTPUT_LAYOUT).at[1]);
  }
  return true;
}

static bool is_scaling(AffineStep step) {
  return step.op == OP_MULTIPLY || step.op == OP_DIVIDE || step.is_reversed;
}

/* Weights that something else uses, such as a tied embedding, would be stored twice if they were scaled. */
static bool has_shared_weights(const Chain *chain) {
  const Value *weights = operand(chain->product.value->node, chain->weights);
  Access in_order = access_in_order(elements_of(weights));
  return view_through(&chain->product, weights, &in_order).is_shared;
}

static bool match_chain(const View *view, int depth, Chain *chain) {
  const Node *node = view->value->node;
  if (!node || view->is_shared || view->value->is_constant) return false;
  if (is_product(node)) return start_chain(view, chain);
  if (depth == MAX_STEPS ||
      (node->op != OP_ADD && node->op != OP_SUBTRACT && node->op != OP_MULTIPLY && node->op != OP_DIVIDE)) {
    return false;
  }
  int side = operand(node, 0)->is_constant ? 0 : 1;
  if (!operand(node, side)->is_constant || (side == 0 && node->op == OP_DIVIDE)) return false;
  View inner = view_operand(view, 1 - side);
  AffineStep step = {node->op, side == 0 && node->op == OP_SUBTRACT, view_operand(view, side)};
  if (!match_chain(&inner, depth + 1, chain) ||
      !narrow_to_axes(&step.constant, &chain->product, VIEW(chain->result_axes)) ||
      (is_scaling(step) && has_shared_weights(chain))) {
    return false;
  }
  chain->steps[chain->count++] = step;
  return true;
}

/* Either may be NULL, for 1 and for 0. */
typedef struct {
  const Value *scale, *bias;
} Affine;

static Affine apply_step(Builder *b, Affine affine, AffineStep step, const Value *constant) {
  if (step.is_reversed) {
    affine = apply_step(b, affine, (AffineStep){OP_MULTIPLY}, build_splat(b, constant->type, -1));
    step = (AffineStep){OP_ADD};
  }
  if (is_scaling(step)) {
    affine.scale = build_binary(b, step.op, affine.scale ? affine.scale : build_splat(b, constant->type, 1), constant);
  } else if (!affine.bias) {
    return (Affine){affine.scale, step.op == OP_ADD ? constant : build_unary(b, OP_NEGATE, constant)};
  }
  return (Affine){affine.scale, affine.bias ? build_binary(b, step.op, affine.bias, constant) : NULL};
}

/* Whether every element of the float32 constant `vector`, which may be NULL, is at most `limit` in magnitude. */
static bool is_within(const Value *vector, float limit) {
  if (!vector) return true;
  Blob *blob = NULL;
  Status status = host_evaluate(vector, &blob);
  bool fits = !status;
  for (int64_t i = 0; fits && i < elements_of(vector); i++) fits = fabsf(((const float *)blob->data)[i]) <= limit;
  status_destroy(status);
  blob_release(blob);
  return fits;
}

/* The scaled sums come out in `dtype` directly, since they may not fit the product's own type. */
static const Value *build_scaled_product(Rewriter *rewriter, const Chain *chain, const Value *scale, DType dtype) {
  Builder *b = &rewriter->builder;
  const Node *product = chain->product.value->node;
  if (!scale) return build_convert(b, rewritten(rewriter, chain->product.value), dtype);
  Values operands = rewritten_all(rewriter, product->operands);
  const Value *weights = operands.at[chain->weights];
  scale = build_broadcast(b, scale, VIEW(chain->weight_axes), shape_of(weights));
  const Value *scaled = build_binary(b, OP_MULTIPLY, build_convert(b, weights, DT_F32), scale);
  operands.at[chain->weights] = build_convert(b, scaled, dtype_of(weights));
  Builder there = {b->arena, b->region, product->location};
  return build_op(&there, product->op, operands, product->attrs, (Type){dtype, shape_of(chain->product.value)});
}

/* Scaled weights keep their type, and float16, which is also what the NPU holds them in, has little range to spare. */
static bool is_safe(const Chain *chain, Affine affine) {
  bool is_half = dtype_of(operand(chain->product.value->node, chain->weights)) == DT_F16;
  if (affine.scale && is_within(affine.scale, 0x1p-10F)) return false;
  return is_within(affine.scale, is_half ? 256 : 0x1p64F) &&
         is_within(affine.bias, dtype_of(chain->product.value) == DT_F16 ? 0x1p15F : 0x1p120F);
}

static bool fold(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node)) return false;
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  Chain chain;
  if (is_product(node) || !match_chain(&view, 0, &chain)) return false;
  Builder *b = &rewriter->builder;
  const Value *product = chain.product.value;
  if (chain.count == 1 && node->op == OP_ADD && (operand(node, 0) == product || operand(node, 1) == product)) {
    return false;
  }
  Dims channels = dims_pick(shape_of(product), VIEW(chain.result_axes));
  Affine affine = {0};
  for (int i = 0; i < chain.count; i++) {
    const Value *constant = build_view(rewriter, &chain.steps[i].constant, (Type){DT_F32, VIEW(channels)});
    affine = apply_step(b, affine, chain.steps[i], constant);
  }
  if (!is_safe(&chain, affine)) return false;
  const Value *y = build_scaled_product(rewriter, &chain, affine.scale, wider_float(dtype_of(product), dtype_of(root)));
  if (affine.bias) {
    const Value *bias = build_convert(b, affine.bias, dtype_of(y));
    y = build_binary(b, OP_ADD, y, build_broadcast(b, bias, VIEW(chain.result_axes), shape_of(y)));
  }
  return replace_root(rewriter, root, build_access(b, y, &chain.product.access, shape_of(root)));
}

const Region *fold_weights(Arena *arena, const Region *region) {
  return rewrite_with_views(arena, region, fold);
}
