#include "passes/overflow.h"

#include "npu/check.h"
#include "passes/match.h"
#include "passes/raised_info.h"
#include "passes/ranges.h"

/* A factor within this is a gate or a mask. It does not make a product grow faster than the other factor. */
static const double LARGEST_GATE = 8;

bool is_made_of_squares(const Value *value) {
  if (made_by(value, OP_REDUCE)) value = strip_moves(operand(value->node, 0));
  return made_by(value, OP_MULTIPLY) && operand(value->node, 0) == operand(value->node, 1);
}

/* A parameter may be a weight that changes, a rotary angle's sine, or a factor of rescaling. */
static bool is_activation(const Value *value) {
  value = strip_moves(value);
  while (made_by(value, OP_SLICE)) value = strip_moves(operand(value->node, 0));
  return value->node && !value->is_constant && !made_by(value, OP_PRELUDE);
}

static bool multiplies_activations(Ranges *ranges, const Node *node) {
  if (node->op != OP_MULTIPLY && node->op != OP_DOT) return false;
  const Value *x = operand(node, 0);
  const Value *y = operand(node, 1);
  if (x != y && !(is_activation(x) && is_activation(y))) return false;
  /* The second first: it is the gate of a SiLU, which needs no pass over weights. */
  return range_peak(range_of(ranges, y)) > LARGEST_GATE && range_peak(range_of(ranges, x)) > LARGEST_GATE;
}

static bool sums_squares(const Node *node) {
  return node->op == OP_REDUCE && is_made_of_squares(result(node, 0));
}

/* Whether the result is still huge if that operand was. */
static bool shows_overflow(const Node *node) {
  bool copies_all = op_is_view(node->op) || node->op == OP_CONCATENATE || node->op == OP_PAD;
  return copies_all || sums_squares(node) || node->op == OP_ADD || node->op == OP_SUBTRACT || node->op == OP_CONVERT;
}

/* What becomes of a value. */
typedef enum {
  IS_SEEN = 1,       /* an overflow would show in an output or in a watched value */
  IS_NORMALISED = 2, /* a norm reads it, perhaps after moves */
  IS_SCORE = 4,      /* it goes into a softmax. Those are too many to scan, so verification watches their headroom */
} Use;

static bool computes(const Node *node) {
  return !op_is(node->op, OP_MOVES) && node->op != OP_CONVERT;
}

static bool needs_watching(Ranges *ranges, const Node *node, unsigned use) {
  if (!computes(node) || use & (IS_SEEN | IS_SCORE)) return false;
  bool is_at_risk = use & IS_NORMALISED || sums_squares(node) || multiplies_activations(ranges, node);
  return is_at_risk && range_peak(range_of(ranges, result(node, 0))) > NPU_LARGEST;
}

/* What becomes of the operands of an op, given what becomes of its result. */
static unsigned use_of_operand(const Node *node, unsigned use) {
  if (node->op == OP_SOFTMAX) return IS_SCORE;
  if (raised_info(node->op) && raised_info(node->op)->scaling == NORMALISES_SCALE) return IS_NORMALISED;
  unsigned kept = shows_overflow(node) ? IS_SEEN | IS_SCORE : 0;
  return use & (computes(node) ? kept : kept | IS_NORMALISED | IS_SCORE);
}

const bool *find_watched_values(Arena *arena, const Region *graph) {
  bool *is_watched = NEW_ARRAY(arena, bool, graph->value_count);
  unsigned *uses = NEW_ARRAY(arena, unsigned, graph->value_count);
  Ranges *ranges = ranges_create(arena, graph);
  FOR_EACH (value, graph->results) uses[value->id] = IS_SEEN;
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    const Node *node = graph->nodes.at[i];
    int made = result(node, 0)->id;
    if (result(node, 0)->is_constant || node->op == OP_PRELUDE) continue;
    is_watched[made] = needs_watching(ranges, node, uses[made]);
    if (is_watched[made]) uses[made] |= IS_SEEN;
    FOR_EACH (input, node->operands) uses[input->id] |= use_of_operand(node, uses[made]);
  }
  return is_watched;
}
