#include "ir/argmax.h"

static bool is_compare(const Value *value, Direction direction, const Value *x, const Value *y) {
  const Node *node = made_by(value, OP_COMPARE);
  return node && node_int(node, ATTR_DIRECTION) == direction && !node_int(node, ATTR_TOTAL_ORDER) &&
         operand(node, 0) == x && operand(node, 1) == y;
}

/* `x > y` or `x < y`, or else that `x` is NaN. */
static bool is_better(const Value *value, const Value *x, const Value *y, Op *extreme) {
  const Node *either = made_by(value, OP_OR);
  if (either) {
    int nan_test = is_compare(operand(either, 1), COMPARE_NE, x, x);
    if (!is_compare(operand(either, nan_test), COMPARE_NE, x, x)) return false;
    value = operand(either, 1 - nan_test);
  } else if (dtype_is_float(dtype_of(x))) {
    return false;
  }
  *extreme = is_compare(value, COMPARE_GT, x, y) ? OP_MAX : OP_MIN;
  return is_compare(value, *extreme == OP_MAX ? COMPARE_GT : COMPARE_LT, x, y);
}

/* x == y && i < j, where the parameters are x, i, y, j. */
static bool is_earlier_tie(const Value *value, const Value *const *params) {
  const Node *both = made_by(value, OP_AND);
  if (!both) return false;
  int order_test = is_compare(operand(both, 1), COMPARE_LT, params[1], params[3]);
  return is_compare(operand(both, order_test), COMPARE_LT, params[1], params[3]) &&
         is_compare(operand(both, 1 - order_test), COMPARE_EQ, params[0], params[2]);
}

/* The condition of `select(condition, x, y)`, or NULL. */
static const Value *choice_between(const Value *value, const Value *x, const Value *y) {
  const Node *select = made_by(value, OP_SELECT);
  return select && operand(select, 1) == x && operand(select, 2) == y ? operand(select, 0) : NULL;
}

/* (x, i, y, j) -> (better ? x : y, better || earlier tie ? i : j) */
bool region_is_argmax(const Region *body, Op *extreme) {
  const Value *const *params = body->params.at;
  const Value *better = choice_between(body->results.at[0], params[0], params[2]);
  const Value *keep = choice_between(body->results.at[1], params[1], params[3]);
  const Node *either = keep ? made_by(keep, OP_OR) : NULL;
  if (!better || !either || !is_better(better, params[0], params[2], extreme)) return false;
  int tie = operand(either, 0) == better;
  return operand(either, 1 - tie) == better && is_earlier_tie(operand(either, tie), params);
}
