#include "passes/quantized/levels.h"

#include <math.h>

#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/view.h"

enum { MOST_STEPS = 12, MOST_LEVELS = 1 << 16, FEWEST_DYNAMIC_STEPS = 126 };

static const double LARGEST_GUARD = 1e-4;

/* `value` as `x op number`, or `number op x` if the op commutes. */
static bool match_number(const Value *value, Op op, const Value **x, double *number) {
  const Node *node = made_by(value, op);
  for (int side = 0; node && side < (op_is(op, OP_COMMUTES) ? 2 : 1); side++) {
    if (!match_splat(operand(node, 1 - side), number) || isnan(*number)) continue;
    *x = operand(node, side);
    return true;
  }
  return false;
}

/* The value under the current step is clamped to these bounds. Bounds before the rounding are rounded with it. */
static void narrow(Levels *l, double low, double high) {
  l->lowest = fmax(l->lowest, nearbyint(low));
  l->highest = fmin(l->highest, nearbyint(high));
}

static void shift(Levels *l, double amount) {
  l->offset += amount;
  l->lowest -= amount;
  l->highest -= amount;
}

static Levels range_of_type(DType dtype) {
  double count = ldexp(1, dtype_bits(dtype));
  double lowest = dtype_kind(dtype) == KIND_SIGNED ? -count / 2 : 0;
  return (Levels){.lowest = lowest, .highest = lowest + count - 1};
}

/* Steps from `l->x` down through a clamp or an integer shift. */
static bool peel_step(Levels *l) {
  const Node *clamp = made_by(l->x, OP_CLAMP);
  double low = -INFINITY;
  double high = INFINITY;
  double amount = 0;
  if (clamp && match_splat(operand(clamp, 0), &low) && match_splat(operand(clamp, 2), &high)) {
    l->x = operand(clamp, 1);
  } else if (match_number(l->x, OP_ADD, &l->x, &amount)) {
    shift(l, amount);
  } else if (match_number(l->x, OP_SUBTRACT, &l->x, &amount)) {
    shift(l, -amount);
  } else if (clamp || !(match_number(l->x, OP_MAX, &l->x, &low) || match_number(l->x, OP_MIN, &l->x, &high))) {
    return false;
  }
  narrow(l, low, high);
  return amount == trunc(amount);
}

/* Like peel_step(), but leaves `l` alone where it fails. */
static bool try_step(Levels *l) {
  Levels next = *l;
  if (!peel_step(&next)) return false;
  *l = next;
  return true;
}

/* Floats saturate when they become integers. Integers wrap, which stays_in_type() rules out. */
static bool peel_convert(Levels *l) {
  const Node *convert = made_by(l->x, OP_CONVERT);
  if (!convert || dtype_of(l->x) == DT_BOOL) return false;
  if (dtype_is_integer(dtype_of(l->x)) && dtype_is_float(dtype_of(operand(convert, 0)))) {
    Levels type = range_of_type(dtype_of(l->x));
    narrow(l, type.lowest, type.highest);
  }
  l->x = operand(convert, 0);
  return true;
}

/* Whether no integer on the way from the rounding to `value` has wrapped. */
static bool stays_in_type(const Value *value, const Levels *l) {
  if (!dtype_is_integer(dtype_of(value))) return true;
  Levels type = range_of_type(dtype_of(value));
  return l->lowest + l->offset >= type.lowest && l->highest + l->offset <= type.highest;
}

/* `value` as moves of `number / x`, where x is computed. */
static bool match_reciprocal(const Value *value, const Value **x, double *number) {
  const Node *division = made_by(strip_moves(value), OP_DIVIDE);
  if (!division || value->is_constant || !match_splat(operand(division, 0), number)) return false;
  *x = operand(division, 1);
  return true;
}

static void peel_division(Levels *l) {
  const Node *division = made_by(l->x, OP_DIVIDE);
  const Value *x = NULL;
  double number = 0;
  if (match_number(l->x, OP_MULTIPLY, &x, &number) && number > 0) {
    *l = (Levels){x, 1 / number, l->lowest, l->highest, l->offset};
  } else if (match_number(l->x, OP_DIVIDE, &x, &number) && number > 0) {
    *l = (Levels){x, number, l->lowest, l->highest, l->offset};
  } else if (division && !operand(division, 1)->is_constant) {
    l->x = operand(division, 0);
    l->divisor = operand(division, 1);
  }
  const Node *product = l->scale == 1 && !l->divisor ? made_by(l->x, OP_MULTIPLY) : NULL;
  for (int side = 0; product && side < 2 && !l->divisor; side++) {
    if (!match_reciprocal(operand(product, side), &x, &number)) continue;
    l->x = operand(product, 1 - side);
    l->divisor = operand(product, side);
    l->is_inverse = true;
  }
}

static bool match_levels_within(const Value *value, int steps, Levels *l) {
  *l = (Levels){value, 1, -INFINITY, INFINITY};
  if (value->is_constant || !value->node || !steps) return false;
  if (value->node->op == OP_ROUND_EVEN || value->node->op == OP_ROUND_AWAY) {
    l->x = operand(value->node, 0);
    while (try_step(l)) continue;
    peel_division(l);
    return is_model_float(dtype_of(l->x));
  }
  Levels inner;
  if (!(peel_convert(l) || try_step(l)) || !match_levels_within(l->x, steps - 1, &inner)) return false;
  narrow(&inner, l->lowest - inner.offset, l->highest - inner.offset);
  inner.offset += l->offset;
  *l = inner;
  return stays_in_type(value, l);
}

bool match_levels(const Value *value, Levels *levels) {
  return match_levels_within(value, MOST_STEPS, levels);
}

bool levels_are_static(const Levels *l) {
  return !l->divisor && isnormal((float)l->scale) && l->lowest <= 0 && l->highest >= 0 && l->lowest < l->highest &&
         l->highest - l->lowest < MOST_LEVELS;
}

bool is_narrow_integer(DType dtype) {
  return dtype_is_integer(dtype) && dtype_bits(dtype) <= 8;
}

bool is_converted_constant(const Value *value, DType *dtype) {
  enum { FEWEST_ELEMENTS = 1024, FEWEST_LEVELS = 4 };
  int64_t count = elements_of(value);
  if (!made_by(value, OP_CONSTANT) || !is_model_float(dtype_of(value)) || count < FEWEST_ELEMENTS) return false;
  const void *data = node_constant(value->node)->data;
  double lowest = 0;
  double highest = 0;
  for (int64_t i = 0; i < count; i++) {
    double number = number_at(dtype_of(value), data, i);
    if (!(fabs(number) <= UINT8_MAX) || number != (int)number) return false;
    lowest = MIN(lowest, number);
    highest = MAX(highest, number);
  }
  *dtype = lowest < 0 ? DT_I8 : DT_U8;
  return highest - lowest >= FEWEST_LEVELS && (lowest == 0 || (lowest >= INT8_MIN && highest <= INT8_MAX));
}

/* Steps down through what only keeps a scale away from zero: max(s, tiny), s + tiny, and where(s < tiny, 1, s). */
static const Value *without_guard(const Value *scale) {
  const Value *x = NULL;
  double number = 0;
  scale = strip_moves(scale);
  bool is_bounded = match_number(scale, OP_MAX, &x, &number) || match_number(scale, OP_ADD, &x, &number);
  if (is_bounded && fabs(number) <= LARGEST_GUARD) return strip_moves(x);
  const Node *select = made_by(scale, OP_SELECT);
  const Node *test = select ? made_by(strip_moves(operand(select, 0)), OP_COMPARE) : NULL;
  if (!test || !match_splat(operand(test, 1), &number) || fabs(number) > LARGEST_GUARD) return scale;
  Direction direction = (Direction)node_int(test, ATTR_DIRECTION);
  bool is_small = direction == COMPARE_LT || direction == COMPARE_LE || direction == COMPARE_EQ;
  return strip_moves(operand(select, is_small ? 2 : 1));
}

bool is_fine_dynamic_rounding(const Levels *l) {
  if (!l->divisor) return false;
  const Value *peak = NULL;
  double steps = 0;
  const Value *scale = without_guard(l->divisor);
  if (l->is_inverse) {
    if (!match_reciprocal(l->divisor, &peak, &steps)) return false;
  } else if (match_number(scale, OP_MULTIPLY, &peak, &steps)) {
    steps = 1 / steps;
  } else if (!match_number(scale, OP_DIVIDE, &peak, &steps)) {
    return false;
  }
  const Node *reduction = without_guard(peak)->node;
  const Node *abs = reduction && is_reduction(reduction, OP_MAX) ? made_by(operand(reduction, 0), OP_ABS) : NULL;
  return abs && strip_moves(operand(abs, 0)) == strip_moves(l->x) && steps >= FEWEST_DYNAMIC_STEPS &&
         MIN(-l->lowest, l->highest) >= steps - 1;
}
