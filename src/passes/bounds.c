#include "passes/bounds.h"

#include <float.h>
#include <math.h>

#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/passes.h"

typedef struct {
  Arena *arena;
  const Region *region;
  Bounds *known; /* by value id */
} BoundsAnalysis;

static Bounds between(double low, double high) {
  return (Bounds){true, low, high};
}

Bounds bounds_of_type(DType dtype) {
  double size = ldexp(1, dtype_bits(dtype));
  switch (dtype_kind(dtype)) {
    case KIND_BOOL:
    case KIND_UNSIGNED: return between(0, size - 1);
    case KIND_SIGNED: return between(-size / 2, (size / 2) - 1);
    default: return (Bounds){0};
  }
}

static bool is_whole_type(DType dtype) {
  return bounds_of_type(dtype).is_whole;
}

Bounds bounds_of_array(Type type, const Blob *blob) {
  if (!blob || !is_number_type(type.dtype) || !is_whole_type(type.dtype)) return bounds_of_type(type.dtype);
  Bounds bounds = between(INFINITY, -INFINITY);
  for (int64_t i = 0, count = type_elements(type); i < count; i++) {
    double number = number_at(type.dtype, blob->data, i);
    if (fabs(number) >= ldexp(1, DBL_MANT_DIG)) return bounds_of_type(type.dtype); /* it may have been rounded */
    bounds = between(MIN(bounds.low, number), MAX(bounds.high, number));
  }
  return bounds;
}

Bounds bounds_of_constant(Arena *arena, const Value *constant) {
  if (!is_whole_type(dtype_of(constant))) return (Bounds){0};
  constant = strip_broadcasts(constant);
  Arena *scratch = arena_child(arena);
  Bounds bounds = bounds_of_array(constant->type, constant_bytes(scratch, constant));
  arena_clear(scratch);
  return bounds;
}

static Bounds of_operand(const BoundsAnalysis *a, const Node *node, int index) {
  const Value *value = operand(node, index);
  return value->is_constant ? bounds_of_constant(a->arena, value) : a->known[value->id];
}

static Bounds either(Bounds x, Bounds y) {
  return (Bounds){x.is_whole && y.is_whole, MIN(x.low, y.low), MAX(x.high, y.high)};
}

static Bounds compared(Direction direction, Bounds x, Bounds y) {
  bool may_be_less = x.low < y.high;
  bool may_be_more = x.high > y.low;
  bool may_be_equal = x.low <= y.high && y.low <= x.high;
  bool holds_if_less = compare_holds(direction, 0, 1);
  bool holds_if_more = compare_holds(direction, 1, 0);
  bool holds_if_equal = compare_holds(direction, 0, 0);
  bool may_hold = (may_be_less && holds_if_less) || (may_be_more && holds_if_more) || (may_be_equal && holds_if_equal);
  bool may_fail =
      (may_be_less && !holds_if_less) || (may_be_more && !holds_if_more) || (may_be_equal && !holds_if_equal);
  return between(may_fail ? 0 : 1, may_hold ? 1 : 0);
}

static Bounds combined(Op op, DType dtype, Bounds x, Bounds y) {
  if (!x.is_whole || !y.is_whole) return (Bounds){0};
  if (dtype == DT_BOOL && (op == OP_AND || op == OP_OR)) op = op == OP_AND ? OP_MIN : OP_MAX;
  bool is_plain_division = x.low >= 0 && y.low > 0;
  switch (op) {
    case OP_ADD: return between(x.low + y.low, x.high + y.high);
    case OP_SUBTRACT: return between(x.low - y.high, x.high - y.low);
    case OP_MIN: return between(MIN(x.low, y.low), MIN(x.high, y.high));
    case OP_MAX: return between(MAX(x.low, y.low), MAX(x.high, y.high));
    case OP_MULTIPLY:
      return either(either(between(x.low * y.low, x.low * y.low), between(x.low * y.high, x.low * y.high)),
                    either(between(x.high * y.low, x.high * y.low), between(x.high * y.high, x.high * y.high)));
    case OP_DIVIDE: return (Bounds){is_plain_division, 0, floor(x.high / MAX(y.low, 1))};
    case OP_REMAINDER: return (Bounds){is_plain_division, 0, MIN(x.high, y.high - 1)};
    default: return (Bounds){0};
  }
}

static Bounds reduced(const BoundsAnalysis *a, const Node *node, int64_t count) {
  Op op = OP_COUNT;
  if (node->operands.count != 2 || !region_is_binary_op(node->regions.at[0], &op)) return (Bounds){0};
  Bounds x = of_operand(a, node, 0);
  if (node->op == OP_REDUCE_WINDOW) x = either(x, of_operand(a, node, 1)); /* the padding */
  if (op == OP_ADD) x = (Bounds){x.is_whole, x.low * (double)count, x.high * (double)count};
  if (op == OP_MULTIPLY) return (Bounds){0};
  return combined(op, dtype_of(result(node, 0)), x, of_operand(a, node, 1));
}

static Bounds moved(const BoundsAnalysis *a, const Node *node) {
  int count = node->op == OP_CONCATENATE ? node->operands.count : 1;
  if (node->op == OP_PAD || node->op == OP_DYNAMIC_UPDATE_SLICE) count = 2;
  Bounds bounds = of_operand(a, node, 0);
  for (int i = 1; i < count; i++) bounds = either(bounds, of_operand(a, node, i));
  return bounds;
}

/* As if the result's type had no limits. */
static Bounds of_node(const BoundsAnalysis *a, const Node *node) {
  DType dtype = dtype_of(result(node, 0));
  if (op_is(node->op, OP_MOVES)) return moved(a, node);
  if (node->op == OP_REDUCE)
    return reduced(a, node, elements_of(operand(node, 0)) / MAX(elements_of(result(node, 0)), 1));
  if (node->op == OP_REDUCE_WINDOW) return reduced(a, node, ints_product(node_ints(node, ATTR_WINDOW)));
  if (!op_is(node->op, OP_ELEMENTWISE)) return (Bounds){0};
  Bounds x = of_operand(a, node, 0);
  Bounds y = node->operands.count > 1 ? of_operand(a, node, 1) : x;
  switch (node->op) {
    case OP_CONVERT: return x;
    case OP_NOT: return (Bounds){dtype == DT_BOOL, 1 - x.high, 1 - x.low};
    case OP_COMPARE:
      return x.is_whole && y.is_whole ? compared((Direction)node_int(node, ATTR_DIRECTION), x, y) : (Bounds){0};
    case OP_CLAMP: return combined(OP_MIN, dtype, combined(OP_MAX, dtype, x, y), of_operand(a, node, 2));
    case OP_SELECT: return x.low == 1 ? y : either(x.high == 0 ? of_operand(a, node, 2) : y, of_operand(a, node, 2));
    default: return node->operands.count == 2 ? combined(node->op, dtype, x, y) : (Bounds){0};
  }
}

static BoundsAnalysis analyse(Arena *arena, const Region *region, const Bounds *of_params) {
  BoundsAnalysis a = {arena, region, NEW_ARRAY(arena, Bounds, region->value_count)};
  FOR_EACH (param, region->params)
    a.known[param->id] = of_params ? of_params[param->index] : bounds_of_type(dtype_of(param));
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->results) {
      Bounds most = a.known[value->id] = bounds_of_type(dtype_of(value));
      if (node->op == OP_RANKING) a.known[value->id] = between(0, (double)last_size(operand(node, 0)) - 1);
      if (value->is_constant || node->results.count > 1 || !is_whole_type(dtype_of(value))) continue;
      Bounds found = of_node(&a, node);
      bool fits = found.low >= most.low && found.high <= most.high;
      if (found.is_whole && fits) a.known[value->id] = between(found.low, found.high);
      bool is_narrow = dtype_is_integer(dtype_of(value)) && dtype_bits(dtype_of(value)) < 32;
      a.known[value->id].may_wrap = is_narrow && found.is_whole && !fits;
    }
  }
  return a;
}

const Bounds *find_bounds(Arena *arena, const Region *region, const Bounds *of_params) {
  return analyse(arena, region, of_params).known;
}

/* The operand that the result always equals, or -1. */
static int deciding_operand(const BoundsAnalysis *a, const Node *node) {
  if (node->op == OP_SELECT) {
    Bounds condition = of_operand(a, node, 0);
    if (condition.low != condition.high) return -1;
    return condition.low == 1 ? 1 : 2;
  }
  if (!a->known[result(node, 0)->id].is_whole || node->operands.count < 2) return -1;
  bool is_bool = dtype_of(result(node, 0)) == DT_BOOL;
  bool is_min = node->op == OP_MIN || (node->op == OP_AND && is_bool);
  bool is_max = node->op == OP_MAX || (node->op == OP_OR && is_bool);
  if (!is_min && !is_max && node->op != OP_CLAMP) return -1;
  Bounds x = of_operand(a, node, 0);
  Bounds y = of_operand(a, node, 1);
  if (node->op == OP_CLAMP) return x.high <= y.low && y.high <= of_operand(a, node, 2).low ? 1 : -1;
  if (x.high <= y.low) return is_max ? 1 : 0;
  if (y.high <= x.low) return is_max ? 0 : 1;
  return -1;
}

static bool fold_rule(Rewriter *rewriter, const Node *node) {
  const BoundsAnalysis *a = rewriter->context;
  if (rewriter->source != a->region || node->results.count != 1 || node->has_effects) return false;
  const Value *value = result(node, 0);
  if (value->is_constant) return false;
  Bounds bounds = a->known[value->id];
  if (bounds.is_whole && bounds.low == bounds.high) {
    return rewrite_replace(rewriter, value, build_splat(&rewriter->builder, value->type, bounds.low));
  }
  int index = deciding_operand(a, node);
  return index >= 0 && rewrite_replace(rewriter, value, rewritten(rewriter, operand(node, index)));
}

const Region *fold_bounds(Arena *arena, const Region *region, const Bounds *of_params) {
  BoundsAnalysis a = analyse(arena, region, of_params);
  return simplify(arena, rewrite_region(arena, region, fold_rule, &a));
}
