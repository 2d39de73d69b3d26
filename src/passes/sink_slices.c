/* slice(op(x))  ->  op(slice(x)), wherever all users of an op want the same part of it. A model that returns x[:, -1]
 * then runs its last layer on one row. Demands flow backward, and then each op is rebuilt at the size demanded. */
#include "ir/rewrite.h"
#include "passes/box.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raised_info.h"

enum { WHOLE = NO_SUCH_AXIS };

/* A range along one axis, or the whole array. */
typedef struct {
  int axis;
  int64_t start, limit;
} Portion;

typedef struct {
  bool is_used;
  Portion portion;
} UsedPortion;

/* ---- How an axis of a result maps to each operand, as an AxisMap says it */

static int through_reshape(const Node *node, int axis) {
  Ints from = shape_of(result(node, 0));
  Ints to = shape_of(operand(node, 0));
  Dims from_places = dims_strides(from);
  Dims to_places = dims_strides(to);
  for (int i = 0; i < to.count; i++) {
    if (to.at[i] == from.at[axis] && to_places.at[i] == from_places.at[axis]) return i;
  }
  return AXIS_IS_MIXED;
}

static int through_dot(const Node *node, int axis, int index) {
  DotSide side = dot_side(node, index);
  if (axis < side.batch.count) return (int)side.batch.at[axis];
  int position = axis - side.first_free;
  return position >= 0 && position < side.free.count ? (int)side.free.at[position] : WHOLE;
}

static int operand_axis(const Node *node, int axis, int index) {
  if (raised_info(node->op)) return raised_info(node->op)->axes(node, axis, index);
  switch (node->op) {
    case OP_RESHAPE: return through_reshape(node, axis);
    case OP_TRANSPOSE: return (int)node_ints(node, ATTR_PERMUTATION).at[axis];
    case OP_DOT: return through_dot(node, axis, index);
    case OP_SLICE:
      return shape_of(operand(node, 0)).at[axis] == shape_of(result(node, 0)).at[axis] ? axis : AXIS_IS_MIXED;
    case OP_CONCATENATE: return axis == node_int(node, ATTR_AXIS) ? AXIS_IS_MIXED : axis;
    default: return op_is(node->op, OP_ELEMENTWISE) ? axis : AXIS_IS_MIXED;
  }
}

/* ---- Backward */

static Portion portion_on(const Node *node, Portion portion, int index) {
  if (portion.axis != WHOLE) portion.axis = operand_axis(node, portion.axis, index);
  return portion;
}

/* The first axis along which a slice takes a plain range. */
static Portion portion_of_slice(const Node *node) {
  for (int axis = 0; axis < rank_of(result(node, 0)); axis++) {
    Portion portion = {axis, node_ints(node, ATTR_STARTS).at[axis], node_ints(node, ATTR_LIMITS).at[axis]};
    int64_t size = shape_of(result(node, 0)).at[axis];
    if (size == portion.limit - portion.start && size < shape_of(operand(node, 0)).at[axis]) return portion;
  }
  return (Portion){WHOLE};
}

static void add_demand(UsedPortion *demand, Portion portion) {
  Portion earlier = demand->portion;
  bool agrees = earlier.axis == portion.axis && earlier.start == portion.start && earlier.limit == portion.limit;
  *demand = (UsedPortion){true, !demand->is_used || agrees ? portion : (Portion){WHOLE}};
}

/* By value id: the portion that its op will compute. */
static UsedPortion *find_demands(Arena *arena, const Region *region) {
  UsedPortion *demands = NEW_ARRAY(arena, UsedPortion, region->value_count);
  FOR_EACH (value, region->results) add_demand(&demands[value->id], (Portion){WHOLE});
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    Portion portion = {WHOLE};
    if (node->results.count == 1 && demands[result(node, 0)->id].is_used && !result(node, 0)->is_constant) {
      portion = demands[result(node, 0)->id].portion;
    }
    if (portion_on(node, portion, 0).axis == AXIS_IS_MIXED) portion = (Portion){WHOLE};
    FOR_EACH (value, node->results) demands[value->id].portion = portion;
    FOR_EACH (value, node->operands) {
      bool starts_here = node->op == OP_SLICE && portion.axis == WHOLE;
      add_demand(&demands[value->id], starts_here ? portion_of_slice(node) : portion_on(node, portion, value_index));
    }
  }
  FOR_EACH (param, region->params) demands[param->id].portion = (Portion){WHOLE};
  return demands;
}

/* ---- Forward */

static Portion computed(const Rewriter *rewriter, const Value *value) {
  return ((const UsedPortion *)rewriter->context)[value->id].portion;
}

/* A slice of a value that has been narrowed, or one that is narrowed itself, to `portion`. */
static const Value *build_narrow_slice(Builder *b, const Node *node, const Value *x, Portion portion) {
  Box box = box_of_slice(node);
  box.starts.at[portion.axis] = 0;
  box.sizes.at[portion.axis] = portion.limit - portion.start;
  box.strides.at[portion.axis] = 1;
  return build_box(b, x, &box);
}

static const Value *build_narrow(Rewriter *rewriter, const Node *node, Portion portion) {
  Builder *b = &rewriter->builder;
  Values operands = rewritten_all(rewriter, node->operands);
  for (int i = 0; i < operands.count; i++) {
    Portion part = portion_on(node, portion, i);
    if (part.axis == WHOLE || computed(rewriter, operand(node, i)).axis != WHOLE) continue;
    operands.at[i] = build_slice(b, operands.at[i], part.axis, part.start, part.limit);
  }
  if (node->op == OP_SLICE) return build_narrow_slice(b, node, operands.at[0], portion);
  if (raised_info(node->op)) return raised_info(node->op)->rebuild(b, node, operands);
  Dims shape = dims_from(shape_of(result(node, 0)));
  shape.at[portion.axis] = portion.limit - portion.start;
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
  return rewrite_replace(rewriter, y, build_narrow_slice(b, node, x, portion_of_slice(node)));
}

const Region *sink_slices(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, narrow, find_demands(arena, region));
}
