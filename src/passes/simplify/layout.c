/* Rules for reshapes, transposes and broadcasts. In the end a transpose really reorders elements, and a broadcast
 * really repeats them, comes last, and has ascending axes and an operand with no unit axis. */
#include "ir/access.h"
#include "passes/simplify/rules.h"

/* Merging two transposes may split axes. Up to this rank that costs nothing on the NPU. */
enum { CHEAP_RANK = 4 };

/* broadcast(x), then a move that `access` describes  ->  one broadcast, unless an axis is repeated only in part */
static const Value *broadcast_last(Builder *b, const Value *x, Access access, Ints shape) {
  Dims small = dims_from(shape);
  access_drop_repeats(&access, &small);
  if (access_repeats(&access)) return NULL;
  Dims axes = {0};
  for (int axis = 0; axis < small.count; axis++) {
    if (small.at[axis] != 1) dims_push(&axes, axis);
  }
  Dims squeezed = dims_pick(shape, VIEW(axes));
  return build_broadcast(b, build_access(b, x, &access, VIEW(squeezed)), VIEW(axes), shape);
}

/* Extends `access` from a value to the operand of the move that makes it. */
static bool pass_through(const Node *move, Access *access) {
  Access inner;
  return move && access_of_move(move, &inner) && access_compose(access, &inner, access);
}

static const Value *merge_with_broadcast(Builder *b, const Node *node) {
  const Node *broadcast = made_by(operand(node, 0), OP_BROADCAST);
  Access access;
  if (!broadcast || !access_of_move(node, &access) || !pass_through(broadcast, &access)) return NULL;
  return broadcast_last(b, operand(broadcast, 0), access, shape_of(result(node, 0)));
}

const Value *simplify_reshape(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  Ints shape = shape_of(result(node, 0));
  if (ints_equal(shape_of(x), shape)) return x;
  if (made_by(x, OP_RESHAPE)) return build_reshape(b, operand(x->node, 0), shape);
  return merge_with_broadcast(b, node);
}

/* transpose(reshape(transpose(x)))  ->  at most one transpose */
static const Value *merge_across_reshape(Builder *b, const Node *node, Access access) {
  const Node *reshape = made_by(operand(node, 0), OP_RESHAPE);
  const Node *earlier = reshape ? made_by(operand(reshape, 0), OP_TRANSPOSE) : NULL;
  if (!pass_through(earlier, &access)) return NULL;
  const Value *y = result(node, 0);
  if (access.count > MAX(CHEAP_RANK, MAX(rank_of(y), rank_of(result(earlier, 0))))) return NULL;
  return build_access(b, operand(earlier, 0), &access, shape_of(y));
}

const Value *simplify_transpose(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  if (made_by(x, OP_TRANSPOSE)) {
    Dims both = dims_pick(node_ints(x->node, ATTR_PERMUTATION), node_ints(node, ATTR_PERMUTATION));
    return build_transpose(b, operand(x->node, 0), VIEW(both));
  }
  Access access;
  if (!access_of_move(node, &access)) return NULL;
  if (access_is_in_order(&access)) return build_reshape(b, x, shape_of(result(node, 0)));
  const Value *better = merge_with_broadcast(b, node);
  return better ? better : merge_across_reshape(b, node, access);
}

const Value *simplify_broadcast(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  Ints axes = node_ints(node, ATTR_AXES);
  Dims order = {0}; /* the operand's axes, unit ones aside, as the result has them */
  Dims places = {0};
  for (int axis = 0; axis < rank_of(y); axis++) {
    int source = ints_find(axes, axis);
    if (source < 0 || shape_of(x).at[source] == 1) continue;
    dims_push(&order, source);
    dims_push(&places, axis);
  }
  bool repeats = elements_of(x) != elements_of(y);
  if (repeats && ints_equal(axes, VIEW(places))) return merge_with_broadcast(b, node);
  Dims squeezed = dims_pick(shape_of(x), VIEW(order));
  Dims units = dims_other_axes(rank_of(x), VIEW(order));
  dims_append(&order, VIEW(units));
  x = build_transpose(b, x, VIEW(order));
  if (!repeats) return build_reshape(b, x, shape_of(y));
  return build_broadcast(b, build_reshape(b, x, VIEW(squeezed)), VIEW(places), shape_of(y));
}

const Value *simplify_reverse(Builder *b, const Node *node) {
  (void)b;
  const Value *x = operand(node, 0);
  Ints axes = node_ints(node, ATTR_AXES);
  Dims sizes = dims_pick(shape_of(x), axes);
  if (ints_all_are(VIEW(sizes), 1)) return x;
  return made_by(x, OP_REVERSE) && ints_equal(axes, node_ints(x->node, ATTR_AXES)) ? operand(x->node, 0) : NULL;
}
