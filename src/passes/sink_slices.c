/* slice(op(x))  ->  op(slice(x)), wherever all users of an op want the same part of it. A model that returns x[:, -1]
 * then runs its last layer on one row, and so does one that returns x[:, position]. Demands flow backward, and then
 * each op is rebuilt at the size demanded. */
#include "ir/rewrite.h"
#include "passes/box.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raised_info.h"
#include "passes/take.h"

enum { WHOLE = NO_SUCH_AXIS, DEEPEST_INDEX = 10 };

/* A range along one axis, or the whole array. */
typedef struct {
  int axis;
  int64_t start, limit;
  const Node *taker; /* if not NULL, the gather or dynamic slice whose indices say which entries, `limit` of them */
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

static bool repeats_along(const Value *value, int axis) {
  return made_by(value, OP_BROADCAST) && !ints_contain(node_ints(value->node, ATTR_AXES), axis);
}

/* Whether a few ops on integers make `value` from the parameters, so that it can be computed early. */
static bool is_plain_index(const Value *value, int depth) {
  const Node *node = value->node;
  if (!node) return true;
  bool is_simple = op_is(node->op, OP_ELEMENTWISE | OP_MOVES) || node->op == OP_CONSTANT || node->op == OP_IOTA;
  if (!is_simple || dtype_is_float(dtype_of(value)) || depth == DEEPEST_INDEX) return false;
  FOR_EACH (input, node->operands) {
    if (!is_plain_index(input, depth + 1)) return false;
  }
  return true;
}

/* The few entries that a gather or a dynamic slice takes along one axis. */
static Portion portion_of_taker(const Node *node) {
  const Value *x = operand(node, 0);
  Dims axes = {0};
  for (int axis = 0; node->op == OP_DYNAMIC_SLICE && axis < rank_of(x); axis++) {
    if (shape_of(result(node, 0)).at[axis] != shape_of(x).at[axis]) dims_push(&axes, axis);
  }
  if ((node->op == OP_GATHER && !match_taken_axes(node, &axes)) || axes.count != 1) return (Portion){WHOLE};
  for (int i = 1; i < node->operands.count; i++) {
    if (!is_plain_index(operand(node, i), 0)) return (Portion){WHOLE};
  }
  int64_t size = shape_of(x).at[axes.at[0]];
  int64_t count = elements_of(result(node, 0)) / (elements_of(x) / size);
  bool is_few = 2 * count <= size && (node->op == OP_GATHER || count == 1) && is_model_float(dtype_of(x));
  return is_few ? (Portion){(int)axes.at[0], 0, count, node} : (Portion){WHOLE};
}

static bool takes(const Node *node) {
  return node->op == OP_GATHER || node->op == OP_DYNAMIC_SLICE;
}

/* What `node` wants of its first operand, when all of its own result is wanted. */
static Portion portion_taken_by(const Node *node) {
  if (takes(node)) return portion_of_taker(node);
  return node->op == OP_SLICE ? portion_of_slice(node) : (Portion){WHOLE};
}

/* A lookup in a mask or in a constant would cost more than it saves. */
static bool can_narrow(const Node *node, Portion portion) {
  if (portion_on(node, portion, 0).axis == AXIS_IS_MIXED) return false;
  for (int i = 0; portion.taker && i < node->operands.count; i++) {
    const Value *value = operand(node, i);
    bool is_logits_term = (node->op == OP_ATTENTION && i >= 3) || (node->op == OP_SOFTMAX && i >= 1);
    bool is_awkward = is_logits_term || !dtype_is_float(dtype_of(value)) || strip_broadcasts(value)->is_constant;
    int axis = portion_on(node, portion, i).axis;
    if (axis != WHOLE && is_awkward && !repeats_along(value, axis)) return false;
  }
  return true;
}

static void add_demand(UsedPortion *demand, Portion portion) {
  Portion earlier = demand->portion;
  bool agrees = earlier.axis == portion.axis && earlier.start == portion.start && earlier.limit == portion.limit &&
                earlier.taker == portion.taker;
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
    if (!can_narrow(node, portion)) portion = (Portion){WHOLE};
    FOR_EACH (value, node->results) demands[value->id].portion = portion;
    FOR_EACH (value, node->operands) {
      bool starts_here = value_index == 0 && portion.axis == WHOLE;
      add_demand(&demands[value->id], starts_here ? portion_taken_by(node) : portion_on(node, portion, value_index));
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

/* Copies the nodes of an index before their turn. simplify() merges the copies. */
static const Value *build_early(Rewriter *rewriter, const Value *value) {
  if (!value->node) return rewritten(rewriter, value);
  Values operands = {0};
  FOR_EACH (input, value->node->operands) PUSH(rewriter->builder.arena, operands, build_early(rewriter, input));
  return result(build_clone(&rewriter->builder, value->node, operands), 0);
}

/* `portion` of `value`, of which `x` is the whole. */
static const Value *build_portion(Rewriter *rewriter, const Value *value, const Value *x, Portion portion) {
  Builder *b = &rewriter->builder;
  const Node *taker = portion.taker;
  if (!taker || repeats_along(value, portion.axis))
    return build_slice(b, x, portion.axis, portion.start, portion.limit);
  int axis = portion_of_taker(taker).axis;
  const Value *starts = taker->op == OP_GATHER ? build_starts(b, taker, build_early(rewriter, operand(taker, 1)), axis)
                                               : build_early(rewriter, operand(taker, 1 + axis));
  return build_take(b, x, portion.axis, build_reshape(b, starts, INTS(portion.limit)));
}

static const Value *build_narrow(Rewriter *rewriter, const Node *node, Portion portion) {
  Builder *b = &rewriter->builder;
  Values operands = rewritten_all(rewriter, node->operands);
  for (int i = 0; i < operands.count; i++) {
    Portion part = portion_on(node, portion, i);
    if (part.axis == WHOLE || computed(rewriter, operand(node, i)).axis != WHOLE) continue;
    operands.at[i] = build_portion(rewriter, operand(node, i), operands.at[i], part);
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
  if ((node->op != OP_SLICE && !takes(node)) || computed(rewriter, operand(node, 0)).axis == WHOLE) return false;
  const Value *x = rewritten(rewriter, operand(node, 0));
  if (node->op == OP_DYNAMIC_SLICE) return rewrite_replace(rewriter, y, x);
  if (node->op == OP_GATHER)
    return rewrite_replace(rewriter, y, build_gathered(b, node, x, INTS(portion_of_taker(node).axis)));
  return rewrite_replace(rewriter, y, build_narrow_slice(b, node, x, portion_of_slice(node)));
}

const Region *sink_slices(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, narrow, find_demands(arena, region));
}
