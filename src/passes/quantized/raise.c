/* Finds the rounding of activations. */
#include <math.h>

#include "passes/match.h"
#include "passes/passes.h"
#include "passes/quantized/product.h"
#include "passes/quantized/rounding.h"
#include "passes/raised_info.h"
#include "passes/view.h"

/* Levels scaled back by this much more or less than they were divided by are the same grid. */
static const double SCALE_SLACK = 1e-6;

/* clamp(round(x / s)) * s  ->  quantize(x) */
static bool raise_rounding(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_MULTIPLY && node->op != OP_DIVIDE) return false;
  Builder *b = &rewriter->builder;
  const Value *root = result(node, 0);
  for (int side = 0; side < (node->op == OP_MULTIPLY ? 2 : 1); side++) {
    Levels l;
    if (!match_levels(operand(node, side), &l) || l.offset != 0 || dtype_of(l.x) != dtype_of(root)) continue;
    const Value *factor = operand(node, 1 - side);
    double scale = 0;
    bool is_static = levels_are_static(&l) && match_splat(factor, &scale) &&
                     fabs((node->op == OP_DIVIDE ? 1 / scale : scale) / l.scale - 1) <= SCALE_SLACK;
    bool is_dynamic = (node->op == OP_DIVIDE) == l.is_inverse && l.divisor == factor && is_fine_dynamic_rounding(&l);
    const Region *definition = is_static || is_dynamic ? region_between(b->arena, l.x, root) : NULL;
    if (!definition) continue;
    const Value *x = rewritten(rewriter, l.x);
    return rewrite_replace(rewriter, root, build_rounding(b, x, &l, definition));
  }
  return false;
}

static bool raise_rule(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node) || result(node, 0)->is_constant) return false;
  return raise_integer_product(rewriter, node) || raise_rounding(rewriter, node);
}

/* quantize(pad(x, 0))  ->  pad(quantize(x), 0), since zero is on every grid. A convolution can then absorb the pad. */
static bool round_before_padding(Rewriter *rewriter, const Node *node) {
  const Node *pad = node->op == OP_QUANTIZE ? made_by(rewritten(rewriter, operand(node, 0)), OP_PAD) : NULL;
  if (!pad || !is_splat_of(operand(pad, 1), 0)) return false;
  Builder *b = &rewriter->builder;
  const Value *rounded = rebuild_elementwise(b, node, VALUES(operand(pad, 0)));
  return rewrite_replace(rewriter, result(node, 0), result(build_clone(b, pad, VALUES(rounded, operand(pad, 1))), 0));
}

const Region *raise_quantized(Arena *arena, const Region *region) {
  return rewrite_region(arena, rewrite_with_views(arena, region, raise_rule), round_before_padding, NULL);
}
