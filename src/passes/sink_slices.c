/* slice(op(x))  ->  op(slice(x)), wherever all users of an op want the same part of it. A model that returns x[:, -1]
 * then runs its last layer on one row. Demands flow backward, and then each op is rebuilt at the size demanded. */
#include "ir/rewrite.h"
#include "passes/box.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raised.h"

enum { WHOLE = -1, BLOCKED = -2 };

/* A range along one axis, or the whole array. */
typedef struct {
  int axis;
  int64_t start, limit;
} Window;

typedef struct {
  bool is_used;
  Window window;
} Demand;

/* ---- How an axis of a result maps to each operand: an axis, WHOLE if it has none, or BLOCKED if it is mixed in. */

static int through_reshape(const Node *node, int axis) {
  Ints from = shape_of(result(node, 0));
  Ints to = shape_of(operand(node, 0));
  Dims from_places = dims_strides(from);
  Dims to_places = dims_strides(to);
  for (int i = 0; i < to.count; i++) {
    if (to.at[i] == from.at[axis] && to_places.at[i] == from_places.at[axis]) return i;
  }
  return BLOCKED;
}

static int through_dot(const Node *node, int axis, int index) {
  DotSide side = dot_side(node, index);
  if (axis < side.batch.count) return (int)side.batch.at[axis];
  int position = axis - side.first_free;
  return position >= 0 && position < side.free.count ? (int)side.free.at[position] : WHOLE;
}

/* A bias or a mask may have size 1 where the logits have more. */
static int unless_repeated(const Value *term, int axis) {
  return shape_of(term).at[axis] == 1 ? WHOLE : axis;
}

static int through_attention(const Node *node, int axis, int index) {
  enum { BATCH, QUERIES, QUERIES_OF_LOGITS };
  if (axis > QUERIES) return BLOCKED;
  if (index >= 3) return unless_repeated(operand(node, index), axis == BATCH ? BATCH : QUERIES_OF_LOGITS);
  return axis == BATCH || index == 0 ? axis : WHOLE;
}

static int operand_axis(const Node *node, int axis, int index) {
  switch (node->op) {
    case OP_RESHAPE: return through_reshape(node, axis);
    case OP_TRANSPOSE: return (int)node_ints(node, ATTR_PERMUTATION).at[axis];
    case OP_DOT: return through_dot(node, axis, index);
    case OP_ATTENTION: return through_attention(node, axis, index);
    case OP_SLICE: return shape_of(operand(node, 0)).at[axis] == shape_of(result(node, 0)).at[axis] ? axis : BLOCKED;
    case OP_CONCATENATE:
    case OP_LOG_SOFTMAX:
    case OP_SOFTMAX: return axis == node_int(node, ATTR_AXIS) ? BLOCKED : unless_repeated(operand(node, index), axis);
    case OP_LAYER_NORM:
    case OP_RMS_NORM:
      if (ints_contain(node_ints(node, ATTR_AXES), axis)) return BLOCKED;
      return index == 0 ? axis : WHOLE;
    default: return op_is(node->op, OP_ELEMENTWISE) ? axis : BLOCKED;
  }
}

/* ---- Backward */

static Window window_on(const Node *node, Window window, int index) {
  if (window.axis != WHOLE) window.axis = operand_axis(node, window.axis, index);
  return window;
}

/* The first axis along which a slice takes a plain range. */
static Window window_of_slice(const Node *node) {
  for (int axis = 0; axis < rank_of(result(node, 0)); axis++) {
    Window window = {axis, node_ints(node, ATTR_STARTS).at[axis], node_ints(node, ATTR_LIMITS).at[axis]};
    int64_t size = shape_of(result(node, 0)).at[axis];
    if (size == window.limit - window.start && size < shape_of(operand(node, 0)).at[axis]) return window;
  }
  return (Window){WHOLE};
}

static void add_demand(Demand *demand, Window window) {
  Window earlier = demand->window;
  bool agrees = earlier.axis == window.axis && earlier.start == window.start && earlier.limit == window.limit;
  *demand = (Demand){true, !demand->is_used || agrees ? window : (Window){WHOLE}};
}

/* By value id: the window that its op will compute. */
static Demand *find_demands(Arena *arena, const Region *region) {
  Demand *demands = NEW_ARRAY(arena, Demand, region->value_count);
  FOR_EACH (value, region->results) add_demand(&demands[value->id], (Window){WHOLE});
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    Window window = {WHOLE};
    if (node->results.count == 1 && demands[result(node, 0)->id].is_used && !result(node, 0)->is_constant) {
      window = demands[result(node, 0)->id].window;
    }
    if (window_on(node, window, 0).axis == BLOCKED) window = (Window){WHOLE};
    FOR_EACH (value, node->results) demands[value->id].window = window;
    FOR_EACH (value, node->operands) {
      bool starts_here = node->op == OP_SLICE && window.axis == WHOLE;
      add_demand(&demands[value->id], starts_here ? window_of_slice(node) : window_on(node, window, value_index));
    }
  }
  FOR_EACH (param, region->params) demands[param->id].window = (Window){WHOLE};
  return demands;
}

/* ---- Forward */

static Window computed(const Rewriter *rewriter, const Value *value) {
  return ((const Demand *)rewriter->context)[value->id].window;
}

/* A slice of a value that has been narrowed, or one that is narrowed itself, to `window`. */
static const Value *build_narrow_slice(Builder *b, const Node *node, const Value *x, Window window) {
  Box box = box_of_slice(node);
  box.starts.at[window.axis] = 0;
  box.sizes.at[window.axis] = window.limit - window.start;
  box.strides.at[window.axis] = 1;
  return build_box(b, x, &box);
}

static const Value *build_narrow(Rewriter *rewriter, const Node *node, Window window) {
  Builder *b = &rewriter->builder;
  Values operands = rewritten_all(rewriter, node->operands);
  for (int i = 0; i < operands.count; i++) {
    Window part = window_on(node, window, i);
    if (part.axis == WHOLE || computed(rewriter, operand(node, i)).axis != WHOLE) continue;
    operands.at[i] = build_slice(b, operands.at[i], part.axis, part.start, part.limit);
  }
  if (node->op == OP_SLICE) return build_narrow_slice(b, node, operands.at[0], window);
  if (op_is(node->op, OP_RAISED)) return build_raised_like(b, node, operands);
  Dims shape = dims_from(shape_of(result(node, 0)));
  shape.at[window.axis] = window.limit - window.start;
  return build_op(b, node->op, operands, node->attrs, (Type){dtype_of(result(node, 0)), VIEW(shape)});
}

static bool narrow(Rewriter *rewriter, const Node *node) {
  Builder *b = &rewriter->builder;
  if (node->op == OP_WHILE || node->op == OP_CASE) return rewrite_each_region(rewriter, node, sink_slices);
  if (node->results.count != 1) return false;
  const Value *y = result(node, 0);
  if (computed(rewriter, y).axis != WHOLE) {
    return rewrite_replace(rewriter, y, build_narrow(rewriter, node, computed(rewriter, y)));
  }
  if (node->op != OP_SLICE || computed(rewriter, operand(node, 0)).axis == WHOLE) return false;
  const Value *x = rewritten(rewriter, operand(node, 0));
  return rewrite_replace(rewriter, y, build_narrow_slice(b, node, x, window_of_slice(node)));
}

const Region *sink_slices(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, narrow, find_demands(arena, region));
}
