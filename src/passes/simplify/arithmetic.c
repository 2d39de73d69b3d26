/* Rules for elementwise ops and products. */
#include <math.h>

#include "passes/match.h"
#include "passes/simplify/rules.h"

/* Whether `x op number` is x, for every x. Of the floats' zeros only -0 adds nothing, since -0 + 0 is 0. */
static bool is_neutral(Op op, DType dtype, double number) {
  bool is_float = dtype_is_float(dtype);
  if (!is_float && !dtype_is_integer(dtype) && dtype != DT_BOOL) return false;
  switch (op) {
    case OP_ADD: return number == 0 && (!is_float || signbit(number));
    case OP_SUBTRACT: return number == 0 && !signbit(number);
    case OP_MULTIPLY:
    case OP_DIVIDE: return number == 1;
    case OP_MAX: return number == -INFINITY;
    case OP_MIN: return number == INFINITY;
    case OP_AND: return number == (dtype == DT_BOOL ? 1 : -1);
    case OP_OR:
    case OP_XOR:
    case OP_SHIFT_LEFT:
    case OP_SHIFT_RIGHT_ARITHMETIC:
    case OP_SHIFT_RIGHT_LOGICAL: return number == 0;
    default: return false;
  }
}

/* Whether `x op number` is the number, for every x. */
static bool is_absorbing(Op op, DType dtype, double number) {
  return (op == OP_AND && number == 0) || (op == OP_OR && dtype == DT_BOOL && number == 1);
}

static const Value *with_splat(Op op, const Value *x, const Value *splat) {
  double number = 0;
  if (!match_splat(splat, &number)) return NULL;
  if (is_neutral(op, dtype_of(x), number)) return x;
  return is_absorbing(op, dtype_of(x), number) ? splat : NULL;
}

static const Value *simplify_binary(const Node *node) {
  const Value *better = with_splat(node->op, operand(node, 0), operand(node, 1));
  if (better || !op_is(node->op, OP_COMMUTES)) return better;
  return with_splat(node->op, operand(node, 1), operand(node, 0));
}

static const Value *simplify_select(Builder *b, const Node *node) {
  const Value *condition = operand(node, 0);
  const Value *if_true = operand(node, 1);
  const Value *if_false = operand(node, 2);
  if (if_true == if_false || is_splat_of(condition, 1)) return if_true;
  if (is_splat_of(condition, 0)) return if_false;
  if (made_by(condition, OP_NOT))
    return build_select(b, operand(condition->node, 0), operand(node, 2), operand(node, 1));
  if (dtype_of(if_true) == DT_BOOL && is_splat_of(if_false, 0)) return build_binary(b, OP_AND, condition, if_true);
  return NULL;
}

/* Whether every value of `from` is also one of `to`, and a further convert treats the two alike. */
static bool widens(DType from, DType to) {
  if (from == DT_BOOL) return dtype_is_integer(to) || is_model_float(to) || to == DT_F64;
  if (dtype_bits(to) <= dtype_bits(from)) return false;
  if (dtype_is_integer(from)) return dtype_kind(to) == KIND_SIGNED || dtype_kind(to) == dtype_kind(from);
  return is_model_float(from) && (to == DT_F32 || to == DT_F64);
}

static const Value *simplify_convert(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  DType dtype = dtype_of(result(node, 0));
  if (dtype_of(x) == dtype) return x;
  const Node *earlier = made_by(x, OP_CONVERT);
  if (!earlier || !widens(dtype_of(operand(earlier, 0)), dtype_of(x))) return NULL;
  bool is_plain = dtype_is_integer(dtype) || is_model_float(dtype) || dtype == DT_F64 || dtype == DT_BOOL;
  return is_plain ? build_convert(b, operand(earlier, 0), dtype) : NULL;
}

/* op(broadcast(x), broadcast(y))  ->  broadcast(op(x, y)), on only the axes along which x or y varies */
static const Value *before_broadcast(Builder *b, const Node *node) {
  const Value *y = result(node, 0);
  FOR_EACH (x, node->operands) {
    if (!made_by(x, OP_BROADCAST)) return NULL;
  }
  Dims varying = {0};
  for (int axis = 0; axis < rank_of(y); axis++) {
    bool varies = false;
    FOR_EACH (x, node->operands) varies |= ints_contain(node_ints(x->node, ATTR_AXES), axis);
    if (varies) dims_push(&varying, axis);
  }
  Dims shape = dims_pick(shape_of(y), VIEW(varying));
  if (ints_product(VIEW(shape)) == elements_of(y)) return NULL;
  Values operands = {0};
  FOR_EACH (x, node->operands) {
    Dims axes = {0};
    FOR_EACH (axis, node_ints(x->node, ATTR_AXES)) dims_push(&axes, ints_find(VIEW(varying), axis));
    PUSH(b->arena, operands, build_broadcast(b, operand(x->node, 0), VIEW(axes), VIEW(shape)));
  }
  const Value *small = build_op(b, node->op, operands, node->attrs, (Type){dtype_of(y), VIEW(shape)});
  return build_broadcast(b, small, VIEW(varying), shape_of(y));
}

static const Value *compare_each(Builder *b, Direction direction, const Node *extreme, double number) {
  if (direction == COMPARE_EQ || direction == COMPARE_NE) {
    const Value *above = compare_each(b, COMPARE_GT, extreme, number);
    const Value *differs = build_binary(b, OP_OR, above, compare_each(b, COMPARE_LT, extreme, number));
    return direction == COMPARE_NE ? differs : build_unary(b, OP_NOT, differs);
  }
  const Value *bound = build_splat(b, result(extreme, 0)->type, number);
  const Value *first = build_compare(b, direction, operand(extreme, 0), bound);
  bool needs_both = compare_holds(direction, 1, 0) == (extreme->op == OP_MIN);
  return build_binary(b, needs_both ? OP_AND : OP_OR, first, build_compare(b, direction, operand(extreme, 1), bound));
}

/* min(padding, causal) > 0  ->  padding > 0 and causal > 0, for integers that are spread or constant, as Keras joins
 * its masks. Only the last op then has the full size. */
static const Value *simplify_compare(Builder *b, const Node *node) {
  const Node *extreme = strip_reshapes(operand(node, 0))->node;
  double number = 0;
  if (!extreme || (extreme->op != OP_MIN && extreme->op != OP_MAX) || dtype_of(operand(node, 0)) != DT_I32 ||
      !match_splat(operand(node, 1), &number) || result(node, 0)->is_constant)
    return NULL;
  FOR_EACH (x, extreme->operands) {
    if (elements_of(strip_broadcasts(x)) == 1 || !(x->is_constant || made_by(x, OP_BROADCAST))) return NULL;
  }
  const Value *holds = compare_each(b, (Direction)node_int(node, ATTR_DIRECTION), extreme, number);
  return build_reshape(b, holds, shape_of(result(node, 0)));
}

static const Value *without_needless_op(Builder *b, const Node *node) {
  if (node->op == OP_SELECT) return simplify_select(b, node);
  if (node->op == OP_CONVERT) return simplify_convert(b, node);
  if (node->op == OP_COMPARE) return simplify_compare(b, node);
  if (node->operands.count == 2) return simplify_binary(node);
  const Node *twice = node->op == OP_NEGATE || node->op == OP_NOT ? made_by(operand(node, 0), node->op) : NULL;
  return twice ? operand(twice, 0) : NULL;
}

/* Whether its operand is on the same grid already. */
static bool rounds_again(const Node *quantize) {
  const Node *earlier = made_by(strip_reshapes(operand(quantize, 0)), OP_QUANTIZE);
  return earlier && dtype_of(result(quantize, 0)) == DT_F32 && attrs_equal(earlier->attrs, quantize->attrs);
}

const Value *simplify_elementwise(Builder *b, const Node *node) {
  if (node->op == OP_QUANTIZE && rounds_again(node)) return operand(node, 0);
  if (op_is(node->op, OP_RAISED)) return NULL; /* its decomposition has its shape built in */
  const Value *better = without_needless_op(b, node);
  return better ? better : before_broadcast(b, node);
}

/* A reduction over unit axes, from a neutral value  ->  a reshape */
const Value *simplify_reduce(Builder *b, const Node *node) {
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  Op op = OP_COUNT;
  bool is_copy = elements_of(x) == elements_of(y) && dtype_of(x) == dtype_of(y) &&
                 region_is_binary_op(node->regions.at[0], &op) && op_is(op, OP_COMMUTES) &&
                 with_splat(op, x, operand(node, 1)) == x;
  return is_copy ? build_reshape(b, x, shape_of(y)) : NULL;
}

/* max_pool(pad(x, -inf))  ->  max_pool(x) with that padding as its own, as for timm's "same" pools */
const Value *simplify_pool(Builder *b, const Node *node) {
  const Node *pad = made_by(operand(node, 0), OP_PAD);
  Op op = OP_COUNT;
  if (!pad || !region_is_binary_op(node->regions.at[0], &op) || op != OP_MAX ||
      !is_splat_of(operand(pad, 1), -INFINITY) || !ints_all_are(node_ints(pad, ATTR_INTERIOR), 0) ||
      !is_splat_of(operand(node, 1), -INFINITY) || !ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1))
    return NULL;
  LIST(Attr) attrs = {0};
  FOR_EACH (attr, node->attrs) {
    if (attr.key == ATTR_LOW || attr.key == ATTR_HIGH) {
      Dims amounts = dims_from(attr.datum.ints);
      FOR_EACH (more, node_ints(pad, attr.key)) {
        if (more < 0 || amounts.at[more_index] < 0) return NULL;
        amounts.at[more_index] += more;
      }
      attr.datum.ints = ints_copy(b->arena, VIEW(amounts));
    }
    PUSH(b->arena, attrs, attr);
  }
  Node merged = *node;
  merged.attrs = (Attrs){attrs.count, attrs.at};
  return result(build_clone(b, &merged, VALUES(operand(pad, 0), operand(node, 1))), 0);
}

/* A sum of no products  ->  0 */
const Value *simplify_product(Builder *b, const Node *node) {
  if (elements_of(operand(node, 0)) && elements_of(operand(node, 1))) return NULL;
  return build_splat(b, result(node, 0)->type, 0);
}
