/* Brings any pooling to forms that QAIRT 2.51 gets right. */
#include "lower/respell.h"

typedef struct {
  const Node *node;
  const Value *x, *initial;
  Dims low, high; /* the padding that is still to do */
  bool is_max;
} Pooling;

/* Pools along `axes` alone. */
static void pool_along(Builder *b, Pooling *p, Ints axes) {
  Dims ones = dims_filled(rank_of(p->x), 1);
  Dims window = ones;
  Dims strides = ones;
  Dims low = dims_filled(ones.count, 0);
  Dims high = low;
  Dims shape = dims_from(shape_of(p->x));
  FOR_EACH (axis, axes) {
    window.at[axis] = node_ints(p->node, ATTR_WINDOW).at[axis];
    strides.at[axis] = node_ints(p->node, ATTR_STRIDES).at[axis];
    low.at[axis] = p->low.at[axis];
    high.at[axis] = p->high.at[axis];
    shape.at[axis] = shape_of(result(p->node, 0)).at[axis];
  }
  FOR_EACH (axis, axes) { /* a long sum is right only at every position, or where its windows do not overlap */
    if (p->is_max || window.at[axis] <= LONGEST_STRIDED_WINDOW || strides.at[axis] >= window.at[axis]) continue;
    strides.at[axis] = 1;
    shape.at[axis] = shape_of(p->x).at[axis] + low.at[axis] + high.at[axis] - window.at[axis] + 1;
  }
  Attrs attrs =
      ATTRS(INTS_ATTR(WINDOW, VIEW(window)), INTS_ATTR(STRIDES, VIEW(strides)), INTS_ATTR(LOW, VIEW(low)),
            INTS_ATTR(HIGH, VIEW(high)), INTS_ATTR(BASE_DILATION, VIEW(ones)), INTS_ATTR(WINDOW_DILATION, VIEW(ones)));
  Type type = {dtype_of(p->x), VIEW(shape)};
  p->x = result(build_node(b, p->node->op, VALUES(p->x, p->initial), attrs, p->node->regions, TYPES(type)), 0);
  FOR_EACH (axis, axes) {
    int64_t stride = node_ints(p->node, ATTR_STRIDES).at[axis] / strides.at[axis];
    p->x = build_strided_slice(b, p->x, (int)axis, 0, shape_of(result(p->node, 0)).at[axis], stride);
  }
}

/* Padding is less than a window, so a maximum may as well see its first and last entries again. */
static void repeat_the_ends(Builder *b, Pooling *p, int axis) {
  int64_t size = shape_of(p->x).at[axis];
  Values parts = {0};
  for (int64_t i = 0; i < p->low.at[axis]; i++) PUSH(b->arena, parts, build_slice(b, p->x, axis, 0, 1));
  PUSH(b->arena, parts, p->x);
  for (int64_t i = 0; i < p->high.at[axis]; i++) PUSH(b->arena, parts, build_slice(b, p->x, axis, size - 1, size));
  p->x = build_concatenate(b, parts, axis);
  p->low.at[axis] = p->high.at[axis] = 0;
}

/* With a stride of 2 on both axes, it pools some oblong windows wrongly, and crashes on those of width 1. So a window
 * of 1 becomes a slice, and an oblong one, or a long maximum, is taken an axis at a time. Where windows do not overlap,
 * it gets the maximum of padded ones wrong. */
const Value *respell_pool(Builder *b, const Node *node, Values operands) {
  Pooling p = {node, operands.at[0], operands.at[1], dims_from(node_ints(node, ATTR_LOW)),
               dims_from(node_ints(node, ATTR_HIGH))};
  Op op = OP_ADD;
  p.is_max = region_is_binary_op(node->regions.at[0], &op) && op == OP_MAX;
  Ints window = node_ints(node, ATTR_WINDOW);
  Dims axes = {0};
  for (int axis = 0; axis < window.count; axis++) {
    int64_t stride = node_ints(node, ATTR_STRIDES).at[axis];
    int64_t count = shape_of(result(node, 0)).at[axis];
    if (shape_of(p.x).at[axis] == 1 && count == 1) continue; /* the rest is padding */
    if (window.at[axis] > 1) dims_push(&axes, axis);
    if (window.at[axis] == 1 && stride > 1) p.x = build_strided_slice(b, p.x, axis, 0, count, stride);
    if (p.is_max && window.at[axis] <= stride && p.low.at[axis]) repeat_the_ends(b, &p, axis);
  }
  bool is_square = axes.count == 2 && window.at[axes.at[0]] == window.at[axes.at[1]];
  if (is_square && !(p.is_max && window.at[axes.at[0]] > LONGEST_STRIDED_WINDOW)) {
    pool_along(b, &p, VIEW(axes));
  } else {
    FOR_EACH (axis, axes) pool_along(b, &p, INTS(axis));
  }
  return p.x;
}
