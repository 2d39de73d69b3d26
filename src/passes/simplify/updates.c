/* Rules for dynamic updates of a stacked array, such as one KV cache for all layers. Afterwards each layer reads only
 * its own part, and the stack is written only where it changes. */
#include "passes/simplify/rules.h"

/* Whether a dynamic update is known to leave every element of `box` alone. */
static bool misses(const Node *update, const Box *box) {
  for (int axis = 0; axis < box->sizes.count; axis++) {
    int64_t size = shape_of(operand(update, 1)).at[axis];
    int64_t start = 0;
    if (!match_window_start(update, FIRST_UPDATE_START, axis, size, &start)) continue;
    if (start > box_last(box, axis) || start + size <= box->starts.at[axis]) return true;
  }
  return false;
}

const Value *before_updates_outside(const Value *x, const Box *box) {
  while (made_by(x, OP_DYNAMIC_UPDATE_SLICE) && misses(x->node, box)) x = operand(x->node, 0);
  return x;
}

const Value *slice_of_update(Builder *b, const Node *update, const Box *box) {
  const Value *whole = result(update, 0);
  if (misses(update, box)) return build_box(b, before_updates_outside(whole, box), box);
  const Value **operands =
      arena_copy(b->arena, (const void *)update->operands.at, (size_t)update->operands.count, sizeof(void *));
  Box piece = box_of_whole(shape_of(operand(update, 1)));
  for (int axis = 0; axis < rank_of(whole); axis++) {
    if (box->sizes.at[axis] == shape_of(whole).at[axis]) continue;
    int64_t start = 0;
    if (!match_window_start(update, FIRST_UPDATE_START, axis, piece.sizes.at[axis], &start) ||
        start > box->starts.at[axis] || start + piece.sizes.at[axis] <= box_last(box, axis)) {
      return NULL;
    }
    piece.starts.at[axis] = box->starts.at[axis] - start;
    piece.sizes.at[axis] = box->sizes.at[axis];
    piece.strides.at[axis] = box->strides.at[axis];
  }
  operands[0] = build_box(b, operands[0], box);
  /* The piece fills each axis that was cut, so its start there is clamped to 0. */
  operands[1] = build_box(b, operands[1], &piece);
  return build_op(b, OP_DYNAMIC_UPDATE_SLICE, (Values){update->operands.count, operands}, NO_ATTRS, operands[0]->type);
}

static const Value *before_reshape(const Value *x) {
  return made_by(x, OP_RESHAPE) ? operand(x->node, 0) : x;
}

/* If `part` is one entry of a stack, and an update of the same entry of another, that update. */
static const Node *match_updated_entry(const Value *part, int64_t entry, const Value **stack) {
  const Node *update = made_by(before_reshape(part), OP_DYNAMIC_UPDATE_SLICE);
  const Node *slice = update ? made_by(before_reshape(operand(update, 0)), OP_SLICE) : NULL;
  if (!slice || shape_of(part).at[0] != 1 || !ints_equal(shape_of(result(slice, 0)), shape_of(part)) ||
      !ints_equal(shape_of(result(update, 0)), ints_range(shape_of(part), 1, rank_of(part))) ||
      node_ints(slice, ATTR_STARTS).at[0] != entry) {
    return NULL;
  }
  *stack = operand(slice, 0);
  return update;
}

static bool have_same_window(const Node *a, const Node *b) {
  for (int i = FIRST_UPDATE_START; i < a->operands.count; i++) {
    if (operand(a, i) != operand(b, i)) return false;
  }
  return type_equal(operand(a, 1)->type, operand(b, 1)->type);
}

const Value *restack_updates(Builder *b, const Node *concatenate) {
  const Value *stack = NULL;
  const Node *first = match_updated_entry(operand(concatenate, 0), 0, &stack);
  if (!first || first->operands.count == FIRST_UPDATE_START || !type_equal(stack->type, result(concatenate, 0)->type))
    return NULL;
  Dims shape = dims_from(INTS(1));
  dims_append(&shape, shape_of(operand(first, 1)));
  Values pieces = {0};
  FOR_EACH (part, concatenate->operands) {
    const Value *source = NULL;
    const Node *update = match_updated_entry(part, pieces.count, &source);
    if (!update || source != stack || !have_same_window(update, first)) return NULL;
    PUSH(b->arena, pieces, build_reshape(b, operand(update, 1), VIEW(shape)));
  }
  Values operands = {0};
  FOR_EACH (value, VALUES(stack, build_concatenate(b, pieces, 0), operand(first, FIRST_UPDATE_START)))
    PUSH(b->arena, operands, value); /* the first axis is filled, so any start will do for it */
  for (int i = FIRST_UPDATE_START; i < first->operands.count; i++) PUSH(b->arena, operands, operand(first, i));
  return build_op(b, OP_DYNAMIC_UPDATE_SLICE, operands, NO_ATTRS, stack->type);
}
