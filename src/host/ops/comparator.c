/* Matches a sort's comparator with a lexicographic comparison of keys. */
#include "host/ops/comparator.h"

#include "host/elementwise/fuse.h"

typedef struct {
  Arena *arena;
  const Value **mirrors; /* by id: the value that it was found to mirror */
  SortKeys keys;
} Matcher;

/* Whether `right` is the same function of the second elements as `left` is of the first. */
static bool mirrors(Matcher *m, const Value *left, const Value *right) {
  if (m->mirrors[left->id] == right) return true;
  const Node *a = left->node;
  const Node *b = right->node;
  if (!a || !b) return !a && !b && left->index % 2 == 0 && right->index == left->index + 1;
  if (a->op != b->op || (a->op != OP_CONSTANT && !is_fusible(a)) || rank_of(left) > 0) return false;
  if (!type_equal(left->type, right->type) || !attrs_equal(a->attrs, b->attrs)) return false;
  FOR_EACH (value, a->operands) {
    if (!mirrors(m, value, operand(b, value_index))) return false;
  }
  m->mirrors[left->id] = right;
  return true;
}

/* key(a) < key(b), or key(a) > key(b) */
static bool match_strict(Matcher *m, const Value *value) {
  const Node *compare = made_by(value, OP_COMPARE);
  int64_t direction = compare ? node_int(compare, ATTR_DIRECTION) : COMPARE_EQ;
  if (direction != COMPARE_LT && direction != COMPARE_GT) return false;
  const Value *key = operand(compare, 0);
  if (dtype_kind(dtype_of(key)) == KIND_COMPLEX || !mirrors(m, key, operand(compare, 1))) return false;
  bool is_total = !dtype_is_float(dtype_of(key)) || node_int(compare, ATTR_TOTAL_ORDER);
  PUSH(m->arena, m->keys, (SortKey){key, direction == COMPARE_GT, is_total});
  return true;
}

static bool is_tie_of(const Value *value, const Node *strict) {
  const Node *tie = made_by(value, OP_COMPARE);
  return tie && node_int(tie, ATTR_DIRECTION) == COMPARE_EQ && operand(tie, 0) == operand(strict, 0) &&
         operand(tie, 1) == operand(strict, 1) && node_int(tie, ATTR_TOTAL_ORDER) == node_int(strict, ATTR_TOTAL_ORDER);
}

/* strict || (tie && the remaining keys), until only a strict comparison is left. */
static bool match_keys(Matcher *m, const Value *value) {
  for (const Node *either = NULL; (either = made_by(value, OP_OR));) {
    int rest = made_by(operand(either, 1), OP_AND) ? 1 : 0;
    const Node *both = made_by(operand(either, rest), OP_AND);
    const Value *strict = operand(either, 1 - rest);
    if (!both || !match_strict(m, strict)) return false;
    int tie = is_tie_of(operand(both, 1), strict->node) ? 1 : 0;
    if (!is_tie_of(operand(both, tie), strict->node)) return false;
    value = operand(both, 1 - tie);
  }
  return match_strict(m, value);
}

SortKeys comparator_keys(Arena *arena, const Region *comparator) {
  enum { LARGEST_COMPARATOR = 2000 }; /* bounds the recursion */
  Matcher m = {arena, NEW_ARRAY(arena, const Value *, comparator->value_count)};
  return comparator->nodes.count <= LARGEST_COMPARATOR && match_keys(&m, comparator->results.at[0]) ? m.keys
                                                                                                    : (SortKeys){0};
}
