#include "passes/affine.h"

#include <math.h>

#include "host/host.h"
#include "passes/match.h"

static bool match_step(const View *view, AffineStep *step) {
  const Node *node = view->value->node;
  if (!node || view->is_shared || view->value->is_constant || !is_model_float(dtype_of(view->value))) return false;
  if (node->op != OP_ADD && node->op != OP_SUBTRACT && node->op != OP_MULTIPLY && node->op != OP_DIVIDE) return false;
  int side = operand(node, 0)->is_constant ? 0 : 1;
  if (!operand(node, side)->is_constant || (side == 0 && node->op == OP_DIVIDE)) return false;
  *step = (AffineStep){node->op, side == 0 && node->op == OP_SUBTRACT, view_operand(view, 1 - side),
                       view_operand(view, side)};
  return true;
}

AffineChain match_affine_chain(const View *view) {
  AffineChain chain = {*view};
  while (chain.count < MOST_AFFINE_STEPS && match_step(&chain.base, &chain.at[chain.count]))
    chain.base = chain.at[chain.count++].input;
  return chain;
}

bool narrow_affine_chain(AffineChain *chain, const View *frame, Ints axes) {
  for (int i = 0; i < chain->count; i++) {
    if (narrow_to_axes(&chain->at[i].constant, frame, axes)) continue;
    chain->count = i;
    if (i > 0) chain->base = chain->at[i - 1].input;
    return false;
  }
  return true;
}

static bool is_scaling(const AffineStep *step) {
  return step->op == OP_MULTIPLY || step->op == OP_DIVIDE || step->is_reversed;
}

bool affine_chain_scales(const AffineChain *chain) {
  for (int i = 0; i < chain->count; i++) {
    if (is_scaling(&chain->at[i])) return true;
  }
  return false;
}

static Affine scaled(Builder *b, Affine affine, Op op, const Value *constant) {
  const Value *scale = affine.scale ? affine.scale : build_splat(b, constant->type, 1);
  return (Affine){build_binary(b, op, scale, constant),
                  affine.shift ? build_binary(b, op, affine.shift, constant) : NULL};
}

static Affine shifted(Builder *b, Affine affine, Op op, const Value *constant) {
  if (affine.shift) return (Affine){affine.scale, build_binary(b, op, affine.shift, constant)};
  return (Affine){affine.scale, op == OP_ADD ? constant : build_unary(b, OP_NEGATE, constant)};
}

Affine build_affine(Rewriter *rewriter, const AffineChain *chain, Ints shape) {
  Builder *b = &rewriter->builder;
  Affine affine = {0};
  for (int i = chain->count - 1; i >= 0; i--) {
    const AffineStep *step = &chain->at[i];
    const Value *constant = build_view(rewriter, &step->constant, (Type){DT_F32, shape});
    if (step->is_reversed) {
      affine = shifted(b, scaled(b, affine, OP_MULTIPLY, build_splat(b, constant->type, -1)), OP_ADD, constant);
    } else {
      affine = is_scaling(step) ? scaled(b, affine, step->op, constant) : shifted(b, affine, step->op, constant);
    }
  }
  return affine;
}

const Value *apply_affine(Builder *b, const Value *x, Affine affine, Ints axes) {
  if (affine.scale) x = build_binary(b, OP_MULTIPLY, x, build_broadcast(b, affine.scale, axes, shape_of(x)));
  return affine.shift ? build_binary(b, OP_ADD, x, build_broadcast(b, affine.shift, axes, shape_of(x))) : x;
}

bool has_magnitudes_within(const Value *constant, double low, double high) {
  if (!constant) return true;
  Blob *blob = NULL;
  Status status = host_evaluate(constant, &blob);
  bool fits = !status;
  for (int64_t i = 0, count = elements_of(constant); fits && i < count; i++) {
    double magnitude = fabsf(((const float *)blob->data)[i]);
    fits = magnitude >= low && magnitude <= high;
  }
  status_destroy(status);
  blob_release(blob);
  return fits;
}
