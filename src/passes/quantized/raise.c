/* Finds quantization in a region, and takes it out again. */
#include <math.h>

#include "passes/match.h"
#include "passes/quantized/product.h"
#include "passes/quantized/rounding.h"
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
    bool is_dynamic = node->op == OP_MULTIPLY && l.divisor == factor && is_fine_dynamic_rounding(&l);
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

const Region *raise_quantized(Arena *arena, const Region *region) {
  return rewrite_with_views(arena, region, raise_rule);
}

bool has_quantized_activations(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (node->op == OP_QUANTIZE || node->op == OP_DYNAMIC_QUANTIZE) return true;
  }
  return false;
}

bool has_quantized_weights(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (node->op == OP_CONSTANT && is_converted_constant(result(node, 0))) return true;
    if (node->op != OP_CONVERT || !result(node, 0)->is_constant) continue;
    if (is_narrow_integer(dtype_of(operand(node, 0))) && dtype_of(result(node, 0)) != DT_BOOL) return true;
  }
  return false;
}

static bool skip_rounding(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_QUANTIZE && node->op != OP_DYNAMIC_QUANTIZE) return false;
  const Value *x = rewritten(rewriter, operand(node, 0));
  if (node->op == OP_QUANTIZE) {
    Grid grid = node_grid(node);
    x = build_with_number(&rewriter->builder, OP_MAX, x, (double)grid.lowest * grid.scale);
    x = build_with_number(&rewriter->builder, OP_MIN, x, (double)grid.highest * grid.scale);
  }
  return rewrite_replace(rewriter, result(node, 0), x);
}

const Region *without_rounding(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, skip_rounding, NULL);
}
