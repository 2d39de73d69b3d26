/* Rules for dynamic updates of a stacked array, such as one KV cache for all layers. Afterwards each layer reads only
 * its own part, and the stack is written only where it changes. */
#include "passes/match.h"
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

/* Whether two shapes differ only in axes of one element. `axes` gets, for each axis of `to`, that of `from`, or -1. */
static bool match_unit_reshape(Ints from, Ints to, Dims *axes) {
  *axes = (Dims){0};
  int next = 0;
  FOR_EACH (size, to) {
    while (next < from.count && from.at[next] == 1) next++;
    if (size != 1 && (next == from.count || from.at[next] != size)) return false;
    dims_push(axes, size == 1 ? -1 : next++);
  }
  return true;
}

/* One operand of a concatenation: a box of a stack, updated. Reshapes may stand on either side of the update. */
typedef struct {
  const Node *update;
  const Value *stack;
  Box box;
  Dims window;                   /* the shape of the new rows, along the axes of the operand */
  const Value *starts[MAX_RANK]; /* along the same */
} UpdatedEntry;

static bool match_updated_entry(const Value *part, UpdatedEntry *entry) {
  const Node *update = made_by(strip_reshapes(part), OP_DYNAMIC_UPDATE_SLICE);
  const Node *slice = update ? made_by(strip_reshapes(operand(update, 0)), OP_SLICE) : NULL;
  Dims axes;
  if (!slice || update->operands.count == FIRST_UPDATE_START || !ints_all_are(node_ints(slice, ATTR_STRIDES), 1) ||
      !match_unit_reshape(shape_of(result(update, 0)), shape_of(part), &axes))
    return false;
  *entry = (UpdatedEntry){update, operand(slice, 0), box_of_slice(slice)};
  FOR_EACH (axis, axes) { /* an axis of one element is filled, so any start will do for it */
    dims_push(&entry->window, axis < 0 ? 1 : shape_of(operand(update, 1)).at[axis]);
    entry->starts[axis_index] = operand(update, FIRST_UPDATE_START + (int)MAX(axis, 0));
  }
  return true;
}

/* Apart from `axis`, along which parts differ in size where jnp.stack has joined them 16 at a time. */
static bool have_same_window(const UpdatedEntry *a, const UpdatedEntry *b, Ints shape, int axis) {
  FOR_EACH (size, shape) {
    if (size_index == axis) continue;
    if (a->window.at[size_index] != b->window.at[size_index]) return false;
    if (a->window.at[size_index] < size && a->starts[size_index] != b->starts[size_index]) return false;
  }
  return true;
}

/* Grows `joined` by a box that follows it along `axis`, if `next` does. */
static bool extend_box(Box *joined, const Box *next, int axis) {
  Box wanted = *joined;
  wanted.starts.at[axis] += joined->sizes.at[axis];
  wanted.sizes.at[axis] = next->sizes.at[axis];
  joined->sizes.at[axis] += next->sizes.at[axis];
  return ints_equal(VIEW(wanted.starts), VIEW(next->starts)) && ints_equal(VIEW(wanted.sizes), VIEW(next->sizes));
}

/* The axis of the stack along which the entries follow each other as they do along `axis` of `shape`, or -1. */
static int stacking_axis(const UpdatedEntry *first, const UpdatedEntry *second, Ints shape, int axis) {
  FOR_EACH (start, first->box.starts) {
    if (start == second->box.starts.at[start_index]) continue;
    int64_t before = ints_product(ints_range(VIEW(first->box.sizes), 0, start_index));
    return before == ints_product(ints_range(shape, 0, axis)) ? start_index : -1;
  }
  return -1;
}

const Value *restack_updates(Builder *b, const Node *concatenate) {
  int axis = (int)node_int(concatenate, ATTR_AXIS);
  Ints shape = shape_of(operand(concatenate, 0));
  LIST(UpdatedEntry) entries = {0};
  FOR_EACH (part, concatenate->operands) {
    UpdatedEntry entry;
    if (!match_updated_entry(part, &entry) || entry.window.at[axis] != shape_of(part).at[axis]) return NULL;
    PUSH(b->arena, entries, entry);
    if (entry.stack != entries.at[0].stack || !have_same_window(&entry, entries.at, shape, axis)) return NULL;
  }
  if (entries.count < 2) return NULL;
  Box joined = entries.at[0].box;
  int along = stacking_axis(&entries.at[0], &entries.at[1], shape, axis);
  for (int i = 1; i < entries.count; i++) {
    if (along < 0 || !extend_box(&joined, &entries.at[i].box, along)) return NULL;
  }
  Type type = result(concatenate, 0)->type;
  Values pieces = {0};
  FOR_EACH (entry, entries) PUSH(b->arena, pieces, build_reshape(b, operand(entry.update, 1), VIEW(entry.window)));
  Values operands = {0};
  PUSH(b->arena, operands, build_reshape(b, build_box(b, entries.at[0].stack, &joined), type.shape));
  PUSH(b->arena, operands, build_concatenate(b, pieces, axis));
  for (int i = 0; i < shape.count; i++) PUSH(b->arena, operands, entries.at[0].starts[i]);
  return build_op(b, OP_DYNAMIC_UPDATE_SLICE, operands, NO_ATTRS, type);
}

const Value *slice_of_entry(Builder *b, const Node *reshape, const Box *box) {
  const Node *entry = made_by(operand(reshape, 0), OP_SLICE);
  Dims axes;
  if (!entry || operand(entry, 0)->node || !ints_all_are(node_ints(entry, ATTR_STRIDES), 1) ||
      !match_unit_reshape(shape_of(result(entry, 0)), shape_of(result(reshape, 0)), &axes))
    return NULL;
  Box inner = box_of_slice(entry);
  FOR_EACH (axis, axes) {
    if (axis < 0) continue;
    inner.starts.at[axis] += box->starts.at[axis_index];
    inner.sizes.at[axis] = box->sizes.at[axis_index];
    inner.strides.at[axis] = box->strides.at[axis_index];
  }
  return build_reshape(b, build_box(b, operand(entry, 0), &inner), VIEW(box->sizes));
}
