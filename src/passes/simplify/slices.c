/* Rules for slices, concatenations and pads. */
#include "passes/simplify/rules.h"

/* Nested concatenations merge up to this many parts, so that a long chain of them takes linear time. */
enum { MOST_PARTS = 512 };

static const Value *slice_of_slice(Builder *b, const Node *inner, Box *box) {
  Box first = box_of_slice(inner);
  for (int axis = 0; axis < box->sizes.count; axis++) {
    box->starts.at[axis] = first.starts.at[axis] + box->starts.at[axis] * first.strides.at[axis];
    box->strides.at[axis] = box->sizes.at[axis] == 1 ? 1 : box->strides.at[axis] * first.strides.at[axis];
  }
  return build_box(b, operand(inner, 0), box);
}

static const Value *slice_of_broadcast(Builder *b, const Node *broadcast, const Box *box) {
  const Value *x = operand(broadcast, 0);
  if (ints_contain(shape_of(x), 1)) return NULL;
  Ints axes = node_ints(broadcast, ATTR_AXES);
  Box inner = box_pick(box, axes);
  return build_broadcast(b, build_box(b, x, &inner), axes, VIEW(box->sizes));
}

/* slice(concatenate(a, b))  ->  concatenate(slice(a), slice(b)), if the slice leaves out a part, or cuts only along the
 * joined axis. Otherwise it would only turn one slice into several. */
static const Value *slice_of_concatenate(Builder *b, const Node *concatenate, const Box *box) {
  int axis = (int)node_int(concatenate, ATTR_AXIS);
  int64_t start = box->starts.at[axis];
  int64_t limit = box_last(box, axis) + 1;
  const Value *whole = result(concatenate, 0);
  bool cuts_one_axis =
      ints_product(VIEW(box->sizes)) / box->sizes.at[axis] == elements_of(whole) / shape_of(whole).at[axis];
  bool drops_part =
      start >= shape_of(operand(concatenate, 0)).at[axis] ||
      limit <= shape_of(whole).at[axis] - shape_of(operand(concatenate, concatenate->operands.count - 1)).at[axis];
  if (limit - start != box->sizes.at[axis] || !(cuts_one_axis || drops_part)) return NULL;
  Values parts = {0};
  Box piece = *box;
  int64_t offset = 0;
  FOR_EACH (part, concatenate->operands) {
    int64_t end = offset + shape_of(part).at[axis];
    piece.starts.at[axis] = MAX(start, offset) - offset;
    piece.sizes.at[axis] = MIN(limit, end) - MAX(start, offset);
    if (piece.sizes.at[axis] > 0) PUSH(b->arena, parts, build_box(b, part, &piece));
    offset = end;
  }
  return build_concatenate(b, parts, axis);
}

/* Applies when the slice takes only padding, or none. */
static const Value *slice_of_pad(Builder *b, const Node *pad, Box *box) {
  if (!ints_all_are(node_ints(pad, ATTR_INTERIOR), 0)) return NULL;
  const Value *x = operand(pad, 0);
  bool is_inside = true;
  for (int axis = 0; axis < rank_of(x); axis++) {
    box->starts.at[axis] -= node_ints(pad, ATTR_LOW).at[axis];
    if (box_last(box, axis) < 0 || box->starts.at[axis] >= shape_of(x).at[axis]) {
      return build_broadcast(b, operand(pad, 1), NO_INTS, VIEW(box->sizes));
    }
    is_inside &= box->starts.at[axis] >= 0 && box_last(box, axis) < shape_of(x).at[axis];
  }
  return is_inside ? build_box(b, x, box) : NULL;
}

/* Applies when the slice takes a run of whole rows, both before the reshape and after it. */
static const Value *slice_of_reshape(Builder *b, const Node *reshape, const Box *box) {
  const Value *x = operand(reshape, 0);
  Ints shape = shape_of(result(reshape, 0));
  if (rank_of(x) == 0 || !ints_all_are(VIEW(box->strides), 1)) return NULL;
  Dims places = dims_strides(shape);
  int64_t first = 0;
  int64_t last = 0;
  for (int axis = 0; axis < shape.count; axis++) {
    first += box->starts.at[axis] * places.at[axis];
    last += box_last(box, axis) * places.at[axis];
  }
  int64_t count = ints_product(VIEW(box->sizes));
  int64_t row = elements_of(x) / shape_of(x).at[0];
  if (last + 1 - first != count || first % row || count % row) return NULL;
  return build_reshape(b, build_slice(b, x, 0, first / row, (first + count) / row), VIEW(box->sizes));
}

/* slice(op(constant))  ->  op(slice(constant)). A constant is evaluated anew for each use, so transpose(w)[i] would
 * otherwise transpose all of a stack of weights for each layer. */
static const Value *slice_of_computed_constant(Builder *b, const Node *maker, const Box *box) {
  if (maker->op == OP_RESHAPE) return slice_of_reshape(b, maker, box);
  if (maker->op == OP_TRANSPOSE) {
    Ints permutation = node_ints(maker, ATTR_PERMUTATION);
    Dims inverse = dims_inverse(permutation);
    Box inner = box_pick(box, VIEW(inverse));
    return build_transpose(b, build_box(b, operand(maker, 0), &inner), permutation);
  }
  if (!op_is(maker->op, OP_ELEMENTWISE) || op_is(maker->op, OP_RAISED)) return NULL;
  Values operands = {0};
  FOR_EACH (x, maker->operands) PUSH(b->arena, operands, build_box(b, x, box));
  return build_op(b, maker->op, operands, maker->attrs, (Type){dtype_of(result(maker, 0)), VIEW(box->sizes)});
}

const Value *simplify_slice(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  if (type_equal(x->type, result(node, 0)->type)) return x;
  if (!x->node) return NULL;
  Box box = box_of_slice(node);
  switch (x->node->op) {
    case OP_SLICE: return slice_of_slice(b, x->node, &box);
    case OP_BROADCAST: return slice_of_broadcast(b, x->node, &box);
    case OP_CONCATENATE: return slice_of_concatenate(b, x->node, &box);
    case OP_DYNAMIC_UPDATE_SLICE: return slice_of_update(b, x->node, &box);
    case OP_PAD: return slice_of_pad(b, x->node, &box);
    case OP_RESHAPE:
      return x->is_constant ? slice_of_computed_constant(b, x->node, &box) : slice_of_entry(b, x->node, &box);
    default: return x->is_constant ? slice_of_computed_constant(b, x->node, &box) : NULL;
  }
}

/* Slices of one array that follow each other along `axis`  ->  one slice */
static const Value *rejoin_slices(Builder *b, const Node *node, int axis) {
  const Node *first = made_by(operand(node, 0), OP_SLICE);
  if (!first) return NULL;
  Box box = box_of_slice(first);
  Dims next = box.starts;
  FOR_EACH (part, node->operands) {
    const Node *slice = made_by(part, OP_SLICE);
    if (!slice || operand(slice, 0) != operand(first, 0) || !ints_all_are(node_ints(slice, ATTR_STRIDES), 1) ||
        !ints_equal(node_ints(slice, ATTR_STARTS), VIEW(next))) {
      return NULL;
    }
    next.at[axis] += shape_of(part).at[axis];
  }
  box.sizes = dims_from(shape_of(result(node, 0)));
  return build_box(b, operand(first, 0), &box);
}

const Value *simplify_concatenate(Builder *b, const Node *node) {
  int axis = (int)node_int(node, ATTR_AXIS);
  Values parts = {0};
  bool has_changed = node->operands.count == 1;
  FOR_EACH (part, node->operands) {
    const Node *inner = made_by(part, OP_CONCATENATE);
    if (inner && node_int(inner, ATTR_AXIS) == axis &&
        MAX(parts.count, node->operands.count) + inner->operands.count <= MOST_PARTS) {
      FOR_EACH (piece, inner->operands) PUSH(b->arena, parts, piece);
      has_changed = true;
    } else if (elements_of(part) == 0) {
      has_changed = true;
    } else {
      PUSH(b->arena, parts, part);
    }
  }
  if (has_changed) return build_concatenate(b, parts, axis);
  const Value *rejoined = rejoin_slices(b, node, axis);
  return rejoined ? rejoined : restack_updates(b, node);
}

/* A pad of nothing  ->  its padding value. A pad that only crops  ->  a slice. */
const Value *simplify_pad(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  Box box = box_of_whole(shape_of(result(node, 0)));
  if (elements_of(x) == 0) return build_broadcast(b, operand(node, 1), NO_INTS, VIEW(box.sizes));
  for (int axis = 0; axis < rank_of(x); axis++) {
    int64_t low = node_ints(node, ATTR_LOW).at[axis];
    if (low > 0 || node_ints(node, ATTR_HIGH).at[axis] > 0 || node_ints(node, ATTR_INTERIOR).at[axis]) return NULL;
    box.starts.at[axis] = -low;
  }
  return build_box(b, x, &box);
}
