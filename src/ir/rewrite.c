#include "ir/rewrite.h"

#include <stdlib.h>

#include "base/map.h"

Rewriter rewrite_begin(Arena *arena, const Region *source, void *context) {
  return (Rewriter){build_begin(arena, (Location){0}), source, NEW_ARRAY(arena, const Value *, source->value_count),
                    context};
}

const Value *rewritten(const Rewriter *rewriter, const Value *value) {
  return rewriter->copies[value->id];
}

Values rewritten_all(const Rewriter *rewriter, Values values) {
  Values found = {values.count, NEW_ARRAY(rewriter->builder.arena, const Value *, values.count)};
  for (int i = 0; i < values.count; i++) found.at[i] = rewritten(rewriter, values.at[i]);
  return found;
}

bool rewrite_replace(Rewriter *rewriter, const Value *value, const Value *replacement) {
  rewriter->copies[value->id] = replacement;
  return true;
}

bool rewrite_replace_all(Rewriter *rewriter, Values values, Values replacements) {
  for (int i = 0; i < values.count; i++) rewrite_replace(rewriter, values.at[i], replacements.at[i]);
  return true;
}

const Node *rewrite_keep(Rewriter *rewriter, const Node *node) {
  const Node *copy = build_clone(&rewriter->builder, node, rewritten_all(rewriter, node->operands));
  rewrite_replace_all(rewriter, node->results, copy->results);
  return copy;
}

bool rewrite_each_region(Rewriter *rewriter, const Node *node, const Region *(*pass)(Arena *, const Region *)) {
  Arena *arena = rewriter->builder.arena;
  Node changed = *node;
  changed.regions = NO_REGIONS;
  FOR_EACH (inner, node->regions) PUSH(arena, changed.regions, pass(arena, inner));
  return rewrite_keep(rewriter, &changed);
}

Rewriter rewrite_begin_with_params(Arena *arena, const Region *source, void *context) {
  Rewriter rewriter = rewrite_begin(arena, source, context);
  FOR_EACH (param, source->params) rewrite_replace(&rewriter, param, build_param(&rewriter.builder, param->type));
  return rewriter;
}

const Region *rewrite_region(Arena *arena, const Region *region, RewriteRule rule, void *context) {
  Rewriter rewriter = rewrite_begin_with_params(arena, region, context);
  FOR_EACH (node, region->nodes) {
    rewriter.builder.location = node->location;
    if (rule(&rewriter, node)) continue;
    Node changed = *node;
    if (node->op == OP_WHILE || node->op == OP_CASE) {
      changed.regions = NO_REGIONS;
      FOR_EACH (inner, node->regions) PUSH(arena, changed.regions, rewrite_region(arena, inner, rule, context));
    }
    rewrite_keep(&rewriter, &changed);
  }
  return region_prune(arena, build_end(&rewriter.builder, rewritten_all(&rewriter, region->results)));
}

static void mark_makers(bool *is_live, Values values) {
  FOR_EACH (value, values) {
    if (value->node) is_live[value->node->id] = true;
  }
}

const Region *region_prune(Arena *arena, const Region *region) {
  bool *is_live = NEW_ARRAY(arena, bool, region->nodes.count);
  bool all_live = true;
  mark_makers(is_live, region->results);
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    is_live[i] |= region->nodes.at[i]->has_effects;
    if (is_live[i]) mark_makers(is_live, region->nodes.at[i]->operands);
    all_live &= is_live[i];
  }
  if (all_live) return region;
  Rewriter rewriter = rewrite_begin_with_params(arena, region, NULL);
  FOR_EACH (node, region->nodes) {
    if (is_live[node->id]) rewrite_keep(&rewriter, node);
  }
  return build_end(&rewriter.builder, rewritten_all(&rewriter, region->results));
}

const Region *region_for(Arena *arena, const Region *region, Values results) {
  Builder b = {arena, arena_copy(arena, region, 1, sizeof *region)};
  return region_prune(arena, build_end(&b, results));
}

/* `copied` maps each region to its copy, so that those which are shared stay so. */
static const Region *copy_deeply(Arena *arena, const Region *region, Map *copied) {
  const Region *known = map_get(copied, (uintptr_t)region);
  if (known) return known;
  Rewriter rewriter = rewrite_begin_with_params(arena, region, NULL);
  FOR_EACH (node, region->nodes) {
    Node changed = *node;
    changed.regions = NO_REGIONS;
    FOR_EACH (inner, node->regions) PUSH(arena, changed.regions, copy_deeply(arena, inner, copied));
    FOR_EACH (attr, node->attrs) {
      if (attr.datum.kind == IS_TENSOR) blob_give_to_arena(arena, blob_retain(attr.datum.tensor.blob));
    }
    rewrite_keep(&rewriter, &changed);
  }
  const Region *copy = build_end(&rewriter.builder, rewritten_all(&rewriter, region->results));
  *map_slot(arena, copied, (uintptr_t)region) = copy;
  return copy;
}

const Region *region_copy(Arena *arena, const Region *region) {
  return copy_deeply(arena, region, &(Map){0});
}

typedef LIST(const Node *) Nodes;

static void add_makers(Arena *arena, Map *seen, Nodes *nodes, Values values) {
  FOR_EACH (value, values) {
    const void **slot = map_slot(arena, seen, (uint64_t)value->node->id);
    if (*slot) continue;
    *slot = value->node;
    PUSH(arena, *nodes, value->node);
  }
}

static Values copies_of(Arena *arena, const Map *copies, Values values) {
  Values found = {0};
  FOR_EACH (value, values) PUSH(arena, found, result(map_get(copies, (uint64_t)value->node->id), value->index));
  return found;
}

static int by_position(const void *a, const void *b) {
  return (*(const Node *const *)a)->id - (*(const Node *const *)b)->id;
}

const Region *region_of_constants(Arena *arena, Values constants) {
  Map copies = {0};
  Nodes needed = {0};
  add_makers(arena, &copies, &needed, constants);
  for (int i = 0; i < needed.count; i++) add_makers(arena, &copies, &needed, needed.at[i]->operands);
  if (needed.count) qsort(needed.at, (size_t)needed.count, sizeof(Node *), by_position);
  Builder b = build_begin(arena, (Location){0});
  FOR_EACH (node, needed) {
    const Node *copy = build_clone(&b, node, copies_of(arena, &copies, node->operands));
    *map_slot(arena, &copies, (uint64_t)node->id) = copy;
  }
  return build_end(&b, copies_of(arena, &copies, constants));
}
