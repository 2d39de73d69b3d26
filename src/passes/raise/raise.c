/* Raises in rounds, since the larger patterns are made of the smaller ones. */
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raise/rules.h"

static bool raise_basic_ops(Rewriter *rewriter, const Node *node) {
  return makes_model_floats(node) &&
         (raise_activation(rewriter, node) || raise_softmax(rewriter, node) || raise_log_softmax(rewriter, node) ||
          raise_norm(rewriter, node) || raise_mean(rewriter, node) || raise_resample(rewriter, node) ||
          split_complex(rewriter, node) || decompose_unpooling(rewriter, node));
}

static bool raise_compound_ops(Rewriter *rewriter, const Node *node) {
  return makes_model_floats(node) &&
         (raise_attention(rewriter, node) || absorb_into_norm(rewriter, node) || raise_slope(rewriter, node));
}

const Region *raise_ops(Arena *arena, const Region *region) {
  region = simplify(arena, rewrite_with_views(arena, region, raise_basic_ops));
  return rewrite_with_views(arena, region, raise_compound_ops);
}
