/* Copies a region node by node. Each copy is merged with an equal one, or handed to the rules, whose own nodes get the
 * same treatment. What that leaves unused is pruned at the end. */
#include <string.h>

#include "base/map.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/simplify/rules.h"

/* How deep rules may build on rules. It bounds the stack, and the work for one node. */
enum { DEEPEST_RULE = 24 };

static const Rule RULES[OP_COUNT] = {
    [OP_CONSTANT] = simplify_constant,
    [OP_IOTA] = simplify_iota,
    [OP_RESHAPE] = simplify_reshape,
    [OP_TRANSPOSE] = simplify_transpose,
    [OP_BROADCAST] = simplify_broadcast,
    [OP_REVERSE] = simplify_reverse,
    [OP_SLICE] = simplify_slice,
    [OP_CONCATENATE] = simplify_concatenate,
    [OP_PAD] = simplify_pad,
    [OP_DYNAMIC_SLICE] = simplify_dynamic_slice,
    [OP_DYNAMIC_UPDATE_SLICE] = simplify_dynamic_update,
    [OP_GATHER] = simplify_gather,
    [OP_SCATTER] = simplify_scatter,
    [OP_REDUCE] = simplify_reduce,
    [OP_REDUCE_WINDOW] = simplify_pool,
    [OP_DOT] = simplify_product,
    [OP_CONVOLUTION] = simplify_product,
};

typedef struct {
  Builder b;
  Values best; /* by id: the simplest form of each value that has been built */
  Map seen;    /* by hash: the first node of each kind */
  bool is_in_loop;
} Simplifier;

/* ---- Equal nodes */

static uint64_t hash_tensor(Tensor tensor) {
  if (type_elements(tensor.type) > LARGEST_FOLDED) return (uintptr_t)tensor.blob;
  const unsigned char *bytes = tensor.blob->data;
  size_t size = type_bytes(tensor.type);
  uint64_t hash = 0;
  for (size_t i = 0; i < size; i += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, bytes + i, MIN(sizeof word, size - i));
    hash = hash_mix(hash, word);
  }
  return hash;
}

static uint64_t hash_node(const Node *node) {
  uint64_t hash = node->op;
  FOR_EACH (value, node->operands) hash = hash_mix(hash, (uint64_t)value->id);
  FOR_EACH (value, node->results) hash = hash_ints(hash_mix(hash, dtype_of(value)), shape_of(value));
  FOR_EACH (attr, node->attrs) { /* summed, since attributes come in any order */
    if (attr.datum.kind == IS_INT) hash += hash_mix(attr.key, (uint64_t)attr.datum.integer);
    if (attr.datum.kind == IS_INTS) hash += hash_ints(attr.key, attr.datum.ints);
    if (attr.datum.kind == IS_TENSOR) hash += hash_tensor(attr.datum.tensor);
  }
  return hash;
}

static bool same_ids(Values a, Values b) {
  if (a.count != b.count) return false;
  for (int i = 0; i < a.count; i++) {
    if (a.at[i]->id != b.at[i]->id) return false;
  }
  return true;
}

static bool regions_equal(const Region *a, const Region *b);

static bool nodes_equal(const Node *a, const Node *b) {
  if (a->op != b->op || !same_ids(a->operands, b->operands) || !attrs_equal(a->attrs, b->attrs) ||
      a->results.count != b->results.count || a->regions.count != b->regions.count) {
    return false;
  }
  FOR_EACH (value, a->results) {
    if (!type_equal(value->type, result(b, value->index)->type)) return false;
  }
  for (int i = 0; i < a->regions.count; i++) {
    if (!regions_equal(a->regions.at[i], b->regions.at[i])) return false;
  }
  return true;
}

static bool regions_equal(const Region *a, const Region *b) {
  if (a == b) return true;
  if (a->nodes.count != b->nodes.count || !same_ids(a->params, b->params) || !same_ids(a->results, b->results)) {
    return false;
  }
  FOR_EACH (node, a->nodes) {
    const Node *other = b->nodes.at[node->id];
    if (!same_ids(node->results, other->results) || !nodes_equal(node, other)) return false;
  }
  return true;
}

/* The first node that equals `node`, which may be itself. */
static const Node *first_equal(Simplifier *s, const Node *node) {
  if (node->has_effects || op_is(node->op, OP_OPAQUE)) return node;
  for (uint64_t key = hash_node(node);; key++) {
    const void **slot = map_slot(s->b.arena, &s->seen, key);
    if (!*slot) *slot = node;
    if (*slot == node || nodes_equal(*slot, node)) return *slot;
  }
}

/* ---- Applying the rules */

static const Value *best_of(const Simplifier *s, const Value *value) {
  return value->id < s->best.count && s->best.at[value->id] ? s->best.at[value->id] : value;
}

static void set_best(Simplifier *s, const Value *value, const Value *best) {
  while (s->best.count <= value->id) PUSH(s->b.arena, s->best, NULL);
  s->best.at[value->id] = best;
}

static Values best_of_all(const Simplifier *s, Values values) {
  Values best = {values.count, NEW_ARRAY(s->b.arena, const Value *, values.count)};
  for (int i = 0; i < values.count; i++) best.at[i] = best_of(s, values.at[i]);
  return best;
}

/* A reduction of nothing is its initial value, and a scatter of nothing is its operand. */
static const Value *without_empty_operand(Builder *b, const Node *node, const Value *y) {
  if (node->op == OP_REDUCE && elements_of(operand(node, 0)) == 0) {
    return build_broadcast(b, build_convert(b, operand(node, node->results.count + y->index), dtype_of(y)), NO_INTS,
                           shape_of(y));
  }
  if (node->op == OP_SCATTER && elements_of(operand(node, node->operands.count - 1)) == 0) {
    return build_convert(b, operand(node, y->index), dtype_of(y));
  }
  return NULL;
}

static const Value *apply_rules(Simplifier *s, const Node *node, const Value *y) {
  Builder *b = &s->b;
  b->location = node->location;
  if (elements_of(y) == 0)
    return node->op == OP_CONSTANT ? NULL : build_constant(b, y->type, blob_in_arena(b->arena, 0));
  const Value *better = without_empty_operand(b, node, y);
  if (better || node->results.count != 1) return better;
  /* In a loop an update happens in place, where its static form would copy the whole array at each step. */
  if (s->is_in_loop && node->op == OP_DYNAMIC_UPDATE_SLICE) return NULL;
  Rule rule = op_is(node->op, OP_ELEMENTWISE) ? simplify_elementwise : RULES[node->op];
  better = rule ? rule(b, node) : NULL;
  return better ? better : fold_constants(b, node);
}

static void settle(Simplifier *s, const Node *node, int depth);

/* Settles the nodes from position `first` on, as they stand now. */
static void settle_from(Simplifier *s, int first, int depth) {
  int end = s->b.region->nodes.count;
  for (int i = first; i < end; i++) {
    const Node *node = s->b.region->nodes.at[i];
    Values operands = best_of_all(s, node->operands);
    const Node *current = same_ids(operands, node->operands) ? node : build_clone(&s->b, node, operands);
    settle(s, current, depth);
    FOR_EACH (y, node->results) set_best(s, y, best_of(s, result(current, y->index)));
  }
}

/* Finds the best form of each result of `node`, whose operands have theirs. */
static void settle(Simplifier *s, const Node *node, int depth) {
  const Node *twin = first_equal(s, node);
  FOR_EACH (y, node->results) {
    int first = s->b.region->nodes.count;
    const Value *better = twin != node ? result(twin, y->index) : NULL;
    if (!better && depth < DEEPEST_RULE) better = apply_rules(s, node, y);
    if (!better) continue;
    settle_from(s, first, depth + 1);
    set_best(s, y, best_of(s, better));
  }
}

/* ---- Regions */

static const Region *simplify_region(Arena *arena, const Region *region, bool is_in_loop);
static Values add_region(Simplifier *s, const Region *region, Values arguments);

static Values add_node(Simplifier *s, const Node *node, Values operands) {
  double index = 0;
  if (node->op == OP_CASE && match_splat(operands.at[0], &index)) {
    int branch = index >= 0 && index < node->regions.count ? (int)index : node->regions.count - 1;
    return add_region(s, node->regions.at[branch], (Values){operands.count - 1, operands.at + 1});
  }
  Node changed = *node;
  if (node->op == OP_WHILE || node->op == OP_CASE) {
    changed.regions = NO_REGIONS;
    FOR_EACH (inner, node->regions) {
      PUSH(s->b.arena, changed.regions, simplify_region(s->b.arena, inner, s->is_in_loop || node->op == OP_WHILE));
    }
  }
  const Node *copy = build_clone(&s->b, &changed, operands);
  settle(s, copy, 0);
  return best_of_all(s, copy->results);
}

static Values add_region(Simplifier *s, const Region *region, Values arguments) {
  Rewriter copies = rewrite_begin(s->b.arena, region, NULL);
  rewrite_replace_all(&copies, region->params, arguments);
  FOR_EACH (node, region->nodes) {
    rewrite_replace_all(&copies, node->results, add_node(s, node, rewritten_all(&copies, node->operands)));
  }
  return rewritten_all(&copies, region->results);
}

static const Region *simplify_region(Arena *arena, const Region *region, bool is_in_loop) {
  Simplifier s = {build_begin(arena, (Location){0}), .is_in_loop = is_in_loop};
  FOR_EACH (param, region->params) build_param(&s.b, param->type);
  return region_prune(arena, build_end(&s.b, add_region(&s, region, s.b.region->params)));
}

const Region *simplify(Arena *arena, const Region *region) {
  return simplify_region(arena, region, /*is_in_loop=*/false);
}

const Region *simplify_loop_region(Arena *arena, const Region *region) {
  return simplify_region(arena, region, /*is_in_loop=*/true);
}
