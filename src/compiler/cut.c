#include "compiler/cut.h"

#include "ir/rewrite.h"
#include "passes/match.h"

static bool is_light(const Node *node) {
  return result(node, 0)->is_constant || op_is_view(node->op);
}

/* A view costs nothing until an op reads it, so the cut passes before it. */
static const Value *before_views(const Value *value) {
  while (value->node && op_is_view(value->node->op)) value = operand(value->node, 0);
  return value;
}

static void mark_needed(bool *is_needed, Values values) {
  FOR_EACH (value, values) is_needed[before_views(value)->id] = true;
}

/* By value id, whether a result, or a node from `position` on, needs it. */
static const bool *needed_from(Arena *arena, const Region *region, int position) {
  bool *is_needed = NEW_ARRAY(arena, bool, region->value_count);
  mark_needed(is_needed, region->results);
  for (int i = position; i < region->nodes.count; i++) {
    if (!is_light(region->nodes.at[i])) mark_needed(is_needed, region->nodes.at[i]->operands);
  }
  return is_needed;
}

/* A rounded value is rounded again, which changes nothing but lets its readers keep their integer kernels. */
static const Value *build_entry(Builder *b, const Value *value) {
  const Value *param = build_param(b, value->type);
  return made_by(value, OP_QUANTIZE) ? result(build_clone(b, value->node, VALUES(param)), 0) : param;
}

/* Copies the nodes before `stop`, with a parameter for each value that enters at `start`. */
static Rewriter copy_from(Arena *arena, const Region *region, int start, int stop) {
  const bool *enters = needed_from(arena, region, start);
  Rewriter part = rewrite_begin_with_params(arena, region, NULL);
  for (int i = 0; i < stop; i++) {
    const Node *node = region->nodes.at[i];
    const Value *value = result(node, 0);
    rewrite_keep(&part, node);
    if (i < start && !is_light(node) && enters[value->id])
      rewrite_replace(&part, value, build_entry(&part.builder, value));
  }
  return part;
}

const Region *region_cut(Arena *arena, const Region *region, int start, int stop) {
  const bool *leaves = needed_from(arena, region, stop);
  Rewriter part = copy_from(arena, region, start, stop);
  Values results = {0};
  for (int i = start; i < stop; i++) {
    const Node *node = region->nodes.at[i];
    if (!is_light(node) && leaves[result(node, 0)->id]) PUSH(arena, results, rewritten(&part, result(node, 0)));
  }
  return region_prune(arena, build_end(&part.builder, results));
}

static const Region *region_after(Arena *arena, const Region *region, int start) {
  Rewriter rest = copy_from(arena, region, start, region->nodes.count);
  return region_prune(arena, build_end(&rest.builder, rewritten_all(&rest, region->results)));
}

Status find_first_failure(Arena *arena, const Region *region, PartTest test, void *context, const Node **culprit) {
  LIST(const Node *) suspects = {0};
  FOR_EACH (node, region->nodes) {
    if (!is_light(node)) PUSH(arena, suspects, node);
  }
  *culprit = region->nodes.at[region->nodes.count - 1];
  for (int low = 0, high = suspects.count; low < high;) {
    int middle = (low + high) / 2;
    bool fails = false;
    int cut = suspects.at[middle]->id + 1;
    TRY(test(context, region_cut(arena, region, 0, cut), region_after(arena, region, cut), &fails));
    if (fails) {
      *culprit = suspects.at[middle];
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return OK;
}
