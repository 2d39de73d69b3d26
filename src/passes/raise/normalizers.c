/* Lists the softmaxes and norms of a region, each with the values inside it. */
#include "passes/raise/normalizers.h"

#include "base/json.h"
#include "base/map.h"
#include "passes/match.h"
#include "passes/passes.h"

typedef LIST(int64_t) ResultList;

/* By value id: the positions of the results that are that value, moved or converted. */
static ResultList *results_by_source(Arena *arena, const Region *region) {
  ResultList *lists = NEW_ARRAY(arena, ResultList, region->value_count);
  FOR_EACH (value, region->results) {
    ResultList *list = &lists[strip_moves(value)->id];
    PUSH(arena, *list, value_index);
  }
  return lists;
}

/* The floats between the operands of a pattern and its root, as strip_moves() gives them. The root comes first. */
static Values values_of(Arena *arena, const Normalizer *pattern, const Value *root) {
  Map seen = {0};
  FOR_EACH (value, pattern->operands) *map_slot(arena, &seen, (uintptr_t)strip_moves(value)) = value;
  Values values = {0};
  PUSH(arena, values, root);
  for (int i = 0; i < values.count; i++) {
    FOR_EACH (moved, values.at[i]->node->operands) {
      const Value *value = strip_moves(moved);
      const void **slot = map_slot(arena, &seen, (uintptr_t)value);
      if (*slot || !value->node || value->is_constant || !is_model_float(dtype_of(value))) continue;
      *slot = value;
      PUSH(arena, values, value);
    }
  }
  return values;
}

static void write_pattern(Text *json, const Normalizer *pattern, const Value *root, const ResultList *results) {
  ResultList inner = {0};
  Values values = values_of(json->arena, pattern, root);
  FOR_EACH (value, values) {
    if (value == root) continue;
    FOR_EACH (position, results[value->id]) PUSH(json->arena, inner, position);
  }
  json_open(json, NULL, '{');
  json_string(json, "op", op_name(pattern->op));
  json_ints(json, "inner", VIEW(inner));
  json_ints(json, "roots", VIEW(results[root->id]));
  json_close(json, '}');
}

void normalizers_write(Text *json, const Region *region) {
  Arena *arena = json->arena;
  region = simplify(arena, region);
  const ResultList *results = results_by_source(arena, region);
  Map uses_by_region = {0};
  Rewriter rewriter = rewrite_begin(arena, region, &uses_by_region);
  json_open(json, NULL, '[');
  FOR_EACH (node, region->nodes) {
    if (!makes_model_floats(node)) continue;
    View root = view_root(&rewriter, result(node, 0));
    Normalizer found;
    if (find_softmax(&root, &found) || find_log_softmax(&root, &found) || find_norm(&root, &found)) {
      write_pattern(json, &found, root.value, results);
    }
  }
  json_close(json, ']');
}
