#include "export/state.h"

#include "ir/rewrite.h"
#include "passes/passes.h"
#include "passes/simplify/rules.h"

/* A start that is computed, so that the keys and values of all layers can share one result. */
typedef struct {
  const Value *index;
  int64_t last;
  const char *name;
} ComputedStart;

typedef struct {
  Arena *arena;
  Rewriter rewriter;
  Values results;
  Strings names;
  LIST(ComputedStart) starts;
} Splitter;

typedef LIST(const Node *) Updates;

/* The dynamic updates that lead from `state` to `value`, last first. Returns false if anything else does. */
static bool match_updates(Arena *arena, const Value *value, const Value *state, Updates *updates) {
  for (; made_by(value, OP_DYNAMIC_UPDATE_SLICE); value = operand(value->node, 0)) PUSH(arena, *updates, value->node);
  return value == state;
}

static int add_result(Splitter *s, const Value *value, const char *name) {
  PUSH(s->arena, s->results, value);
  PUSH(s->arena, s->names, name);
  return s->results.count - 1;
}

/* Its `result` counts among the computed starts, until return_only_changes() knows how many results precede them. */
static RowStart start_along(Splitter *s, const Node *update, int axis, const char *name) {
  int64_t size = shape_of(operand(update, 1)).at[axis];
  RowStart start = {-1};
  if (match_window_start(update, FIRST_UPDATE_START, axis, size, &start.offset)) return start;
  ComputedStart wanted = {operand(update, FIRST_UPDATE_START + axis), shape_of(result(update, 0)).at[axis] - size,
                          arena_printf(s->arena, "%s_start", name)};
  FOR_EACH (known, s->starts) {
    if (known.index == wanted.index && known.last == wanted.last) return (RowStart){known_index};
  }
  PUSH(s->arena, s->starts, wanted);
  return (RowStart){s->starts.count - 1};
}

static StateUpdate update_of(Splitter *s, const Value *rows, const char *name) {
  StateUpdate update = {add_result(s, rewritten(&s->rewriter, rows), name),
                        NEW_ARRAY(s->arena, RowStart, rank_of(rows))};
  for (int axis = 0; axis < rank_of(rows); axis++) update.starts[axis].result = -1;
  return update;
}

static StateRule split_state(Splitter *s, const Value *next, const Value *state, const char *name) {
  StateRule rule = {state->index};
  Updates updates = {0};
  if (!match_updates(s->arena, next, state, &updates)) {
    PUSH(s->arena, rule.updates, update_of(s, next, name));
    return rule;
  }
  for (int i = updates.count - 1; i >= 0; i--) {
    const char *own = updates.count == 1 ? name : arena_printf(s->arena, "%s_%d", name, rule.updates.count);
    StateUpdate update = update_of(s, operand(updates.at[i], 1), own);
    for (int axis = 0; axis < rank_of(state); axis++) update.starts[axis] = start_along(s, updates.at[i], axis, own);
    PUSH(s->arena, rule.updates, update);
  }
  return rule;
}

/* Clamped as the update would clamp it, so that a client has only to copy. */
static const Value *build_start(Splitter *s, ComputedStart start) {
  Builder *b = &s->rewriter.builder;
  const Value *index = rewritten(&s->rewriter, start.index);
  if (index->node) b->location = index->node->location;
  if (dtype_bits(dtype_of(index)) < 32) index = build_convert(b, index, DT_I32);
  index = build_with_number(b, OP_MIN, build_with_number(b, OP_MAX, index, 0), (double)start.last);
  return build_convert(b, index, DT_I32);
}

const Region *return_only_changes(Arena *arena, const Region *main, const int *updated, Signature *signature) {
  const Region *region = simplify(arena, unroll(arena, simplify(arena, main)));
  Splitter s = {arena, rewrite_begin_with_params(arena, region, NULL)};
  FOR_EACH (node, region->nodes) rewrite_keep(&s.rewriter, node);
  FOR_EACH (value, region->results) {
    const char *name = signature->result_names.at[value_index];
    if (updated[value_index] < 0) {
      add_result(&s, rewritten(&s.rewriter, value), name);
    } else {
      PUSH(arena, signature->states, split_state(&s, value, region->params.at[updated[value_index]], name));
    }
  }
  FOR_EACH (rule, signature->states) {
    FOR_EACH (update, rule.updates) {
      for (int axis = 0; axis < rank_of(region->params.at[rule.param]); axis++) {
        if (update.starts[axis].result >= 0) update.starts[axis].result += s.results.count;
      }
    }
  }
  FOR_EACH (start, s.starts) add_result(&s, build_start(&s, start), start.name);
  signature->result_names = s.names;
  return region_prune(arena, build_end(&s.rewriter.builder, s.results));
}
