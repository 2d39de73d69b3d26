/* Raises in rounds, since the larger patterns are made of the smaller ones. */
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raise/rules.h"

/* Neighbouring rows may share a matcher, which runs once. */
static bool match_any(Rewriter *rewriter, const Node *node, RaisingRound round) {
  Matcher *previous = NULL;
  for (Op op = 0; op < OP_COUNT; op++) {
    const RaisedInfo *info = raised_info(op);
    if (!info || info->round != round || info->matcher == previous) continue;
    if (info->matcher(rewriter, node)) return true;
    previous = info->matcher;
  }
  return false;
}

static bool raise_basic_ops(Rewriter *rewriter, const Node *node) {
  return makes_model_floats(node) && (match_any(rewriter, node, FIRST_ROUND) || split_complex(rewriter, node) ||
                                      decompose_unpooling(rewriter, node));
}

static bool raise_compound_ops(Rewriter *rewriter, const Node *node) {
  return makes_model_floats(node) && (absorb_into_norm(rewriter, node) || match_any(rewriter, node, SECOND_ROUND));
}

const Region *raise_ops(Arena *arena, const Region *region) {
  region = simplify(arena, rewrite_with_views(arena, raise_blends(arena, region), tame_fill));
  region = simplify(arena, rewrite_with_views(arena, region, raise_basic_ops));
  return rewrite_with_views(arena, region, raise_compound_ops);
}
