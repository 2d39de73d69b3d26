#include "passes/precompute.h"

#include "host/host.h"
#include "ir/rewrite.h"

Status precompute_constants(Arena *arena, const Region *region, const Region **folded) {
  bool *is_read = NEW_ARRAY(arena, bool, region->value_count);
  FOR_EACH (value, region->results) is_read[value->id] = true;
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    bool stays = !node->results.count || !result(node, 0)->is_constant ||
                 (node->op == OP_BROADCAST && is_read[result(node, 0)->id]);
    FOR_EACH (value, node->operands) is_read[value->id] |= stays;
  }
  Rewriter r = rewrite_begin_with_params(arena, region, NULL);
  FOR_EACH (node, region->nodes) {
    Node changed = *node;
    if (node->op == OP_WHILE || node->op == OP_CASE) {
      changed.regions.at = NEW_ARRAY(arena, const Region *, node->regions.count);
      for (int i = 0; i < node->regions.count; i++)
        TRY(precompute_constants(arena, node->regions.at[i], &changed.regions.at[i]));
    }
    rewrite_keep(&r, &changed);
    FOR_EACH (value, node->results) {
      if (!value->is_constant || !is_read[value->id] || node->op == OP_CONSTANT || node->op == OP_BROADCAST) continue;
      Blob *blob = NULL;
      TRY(host_evaluate(rewritten(&r, value), &blob));
      rewrite_replace(&r, value, build_constant(&r.builder, value->type, blob_give_to_arena(arena, blob)));
    }
  }
  *folded = region_prune(arena, build_end(&r.builder, rewritten_all(&r, region->results)));
  return OK;
}
