#include "passes/ranges.h"

#include <math.h>

#include "base/half.h"
#include "host/host.h"
#include "ir/rewrite.h"
#include "passes/bounds.h"
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/raised.h"

/* Beyond this a bound says nothing of use, and is not worth a pass over more weights. */
static const double HOPELESS = 1e9;
static const Range ANYTHING = {-INFINITY, INFINITY};

struct Ranges {
  Arena *arena;
  Range *known; /* by value id */
  bool *is_known;
};

Ranges *ranges_create(Arena *arena, const Region *region) {
  Ranges *ranges = NEW(arena, Ranges);
  *ranges = (Ranges){arena, NEW_ARRAY(arena, Range, region->value_count), NEW_ARRAY(arena, bool, region->value_count)};
  return ranges;
}

/* ---- Constants */

/* `constant` as float32, in a builder of its own, so that more can be computed from it. */
static const Value *copy_constant(Builder *b, const Value *constant) {
  return build_convert(b, build_inline(b, region_of_constants(b->arena, VALUES(constant)), NO_VALUES).at[0], DT_F32);
}

static Floats evaluate(Arena *arena, const Value *floats) {
  const Blob *blob = constant_bytes(arena, floats);
  return blob ? (Floats){elements_of(floats), blob->data} : (Floats){0};
}

Floats evaluate_floats(Arena *arena, const Value *constant) {
  Builder b = build_begin(arena, (Location){0});
  return evaluate(arena, copy_constant(&b, strip_broadcasts(constant)));
}

static Range range_of_constant(Arena *arena, const Value *constant) {
  double number = 0;
  if (match_splat(constant, &number))
    return isnan(number) ? ANYTHING : (Range){number, number, number == floor(number)};
  Arena *scratch = arena_child(arena);
  Floats floats = evaluate_floats(scratch, constant);
  Range range = floats.count ? (Range){INFINITY, -INFINITY, true} : ANYTHING;
  for (const float *x = floats.at, *end = x + floats.count; x < end; x++)
    range = (Range){MIN(range.low, *x), MAX(range.high, *x), range.is_whole && *x == floorf(*x)};
  arena_clear(scratch);
  return range;
}

/* ---- Products */

static int weights_position(const Node *product) {
  if (operand(product, 1)->is_constant) return 1;
  return product->op == OP_DOT && operand(product, 0)->is_constant ? 0 : -1;
}

static Dims summed_axes(const Node *product, int position) {
  if (product->op == OP_DOT) return dims_from(dot_side(product, position).contracting);
  return dims_other_axes(rank_of(operand(product, 1)), ints_range(node_ints(product, ATTR_KERNEL_LAYOUT), 0, 1));
}

/* For each output channel, the sum of its weights' magnitudes (`order` 1), or their length (2). `factors`, which may be
 * NULL, multiplies the weights along their one summed axis first. */
static Floats channel_norms(Arena *arena, const Node *product, int order, const Value *factors) {
  int position = weights_position(product);
  Builder b = build_begin(arena, product->location);
  const Value *weights = copy_constant(&b, operand(product, position));
  Dims axes = summed_axes(product, position);
  if (factors) {
    const Value *spread = build_broadcast(&b, copy_constant(&b, factors), VIEW(axes), shape_of(weights));
    weights = build_binary(&b, OP_MULTIPLY, weights, spread);
  }
  Dims others = dims_other_axes(rank_of(weights), VIEW(axes));
  Dims ascending = dims_other_axes(rank_of(weights), VIEW(others));
  const Value *terms = order == 1 ? build_unary(&b, OP_ABS, weights) : build_binary(&b, OP_MULTIPLY, weights, weights);
  const Value *sums = build_reduce(&b, OP_ADD, terms, VIEW(ascending), 0);
  return evaluate(arena, order == 1 ? sums : build_unary(&b, OP_SQRT, sums));
}

Floats channel_gains(Arena *arena, const Node *product) {
  return weights_position(product) < 0 ? (Floats){0} : channel_norms(arena, product, 2, NULL);
}

static double largest_norm(Arena *arena, const Node *product, int order, const Value *factors) {
  Arena *scratch = arena_child(arena);
  Floats norms = channel_norms(scratch, product, order, factors);
  double largest = norms.count ? floats_peak(norms.at, (size_t)norms.count) : INFINITY;
  arena_clear(scratch);
  return isnan(largest) ? INFINITY : largest;
}

/* The norm over the last axis that makes the rows of a dense layer, if its scale and bias are constant; or NULL. */
static const Node *norm_before(const Node *product) {
  if (product->op != OP_DOT || weights_position(product) != 1) return NULL;
  const Value *x = operand(product, 0);
  if (!ints_equal(dot_side(product, 0).contracting, INTS(rank_of(x) - 1))) return NULL;
  int64_t width = last_size(x);
  while (made_by(x, OP_RESHAPE) || made_by(x, OP_CONVERT)) x = operand(x->node, 0);
  if (!made_by(x, OP_LAYER_NORM) && !made_by(x, OP_RMS_NORM)) return NULL;
  Norm norm = node_norm(x->node);
  bool is_constant = (!norm.scale || norm.scale->is_constant) && (!norm.bias || norm.bias->is_constant);
  return is_constant && last_size(x) == width && ints_equal(norm.axes, INTS(rank_of(x) - 1)) ? x->node : NULL;
}

static Range within(double peak) {
  return isnan(peak) ? ANYTHING : (Range){-peak, peak};
}

/* A normalised row of n entries has a length of at most sqrt(n). That bounds a layer far better than its largest entry,
 * which may be sqrt(n) too. */
static Range of_normalised_rows(Ranges *r, const Node *dense, const Node *norm_node) {
  Norm norm = node_norm(norm_node);
  double length = sqrt((double)last_size(operand(dense, 0)));
  double shift = norm.bias ? largest_norm(r->arena, dense, 1, norm.bias) : 0;
  return within(length * largest_norm(r->arena, dense, 2, norm.scale) + shift);
}

static double depth_of(const Node *product) {
  Dims axes = summed_axes(product, 1);
  Dims sizes = dims_pick(shape_of(operand(product, 1)), VIEW(axes));
  return (double)ints_product(VIEW(sizes));
}

static Range of_product(Ranges *r, const Node *product) {
  const Node *norm = norm_before(product);
  if (norm) return of_normalised_rows(r, product, norm);
  int position = weights_position(product);
  Range data = range_of(r, operand(product, position == 0 ? 1 : 0));
  Range made = ANYTHING;
  if (position >= 0) {
    if (range_peak(data) < HOPELESS) made = within(range_peak(data) * largest_norm(r->arena, product, 1, NULL));
    made.is_whole = data.is_whole && range_of(r, operand(product, position)).is_whole;
    return made;
  }
  Range other = range_of(r, operand(product, 1));
  bool is_average = made_by(strip_moves(operand(product, 0)), OP_SOFTMAX) != NULL;
  made = within(range_peak(data) * range_peak(other) * (is_average ? 1 : depth_of(product)));
  made.is_whole = data.is_whole && other.is_whole;
  return made;
}

/* ---- Other ops */

static Range either(Range x, Range y) {
  return (Range){MIN(x.low, y.low), MAX(x.high, y.high), x.is_whole && y.is_whole};
}

static double times(double x, double y) {
  return x == 0 || y == 0 ? 0 : x * y;
}

static Range multiplied(Range x, Range y) {
  Range by_low = {MIN(times(x.low, y.low), times(x.high, y.low)), MAX(times(x.low, y.low), times(x.high, y.low)), true};
  Range by_high = {MIN(times(x.low, y.high), times(x.high, y.high)), MAX(times(x.low, y.high), times(x.high, y.high)),
                   x.is_whole && y.is_whole};
  return either(by_low, by_high);
}

static Range larger(Range x, Range y) {
  return (Range){MAX(x.low, y.low), MAX(x.high, y.high), x.is_whole && y.is_whole};
}

static Range negated(Range x) {
  return (Range){-x.high, -x.low, x.is_whole};
}

static Range smaller(Range x, Range y) {
  return negated(larger(negated(x), negated(y)));
}

static Range added(Range x, Range y) {
  Range sum = {x.low + y.low, x.high + y.high, x.is_whole && y.is_whole};
  return isnan(sum.low) || isnan(sum.high) ? ANYTHING : sum;
}

static Range of_norm(Ranges *r, const Node *node) {
  Norm norm = node_norm(node);
  Dims sizes = dims_pick(shape_of(operand(node, 0)), norm.axes);
  Range made = within(sqrt((double)ints_product(VIEW(sizes))));
  if (norm.scale) made = multiplied(made, range_of(r, norm.scale));
  return norm.bias ? added(made, range_of(r, norm.bias)) : made;
}

static Range of_reduction(const Node *node, Range x) {
  Op combiner = OP_COUNT;
  if (node->operands.count != 2 || !region_is_binary_op(node->regions.at[0], &combiner)) return ANYTHING;
  if (combiner == OP_MAX || combiner == OP_MIN) return x;
  double count = node->op == OP_REDUCE ? (double)elements_of(operand(node, 0)) / (double)elements_of(result(node, 0))
                                       : (double)ints_product(node_ints(node, ATTR_WINDOW));
  return combiner == OP_ADD ? multiplied(x, (Range){0, count, true}) : ANYTHING;
}

/* The ops whose range does not depend on their first operand's. */
static bool bounds_itself(Ranges *r, const Node *node, Range *range) {
  switch (node->op) {
    case OP_COS:
    case OP_ERF:
    case OP_SIN:
    case OP_TANH: *range = within(1); return true;
    case OP_SIGN: *range = (Range){-1, 1, true}; return true;
    case OP_LOGISTIC:
    case OP_LOGISTIC_SLOPE:
    case OP_SOFTMAX:
    case OP_TANH_SLOPE: *range = (Range){0, 1}; return true;
    case OP_LAYER_NORM:
    case OP_RMS_NORM: *range = of_norm(r, node); return true;
    case OP_PRELUDE: *range = within(ORDINARY_INPUT); return true;
    case OP_QUANTIZE: {
      Grid grid = node_grid(node);
      *range = (Range){(double)grid.lowest * grid.scale, (double)grid.highest * grid.scale};
      return true;
    }
    default: return false;
  }
}

static Range of_move(Ranges *r, const Node *node) {
  Range range = range_of(r, operand(node, 0));
  FOR_EACH (value, node->operands) {
    if (dtype_of(value) == dtype_of(result(node, 0))) range = either(range, range_of(r, value));
  }
  return range;
}

static Range of_node(Ranges *r, const Node *node) {
  Range x = ANYTHING;
  if (bounds_itself(r, node, &x) || !node->operands.count || op_is(node->op, OP_OPAQUE)) return x;
  if (is_product(node)) return of_product(r, node);
  if (op_is(node->op, OP_MOVES)) return of_move(r, node);
  x = range_of(r, operand(node, 0));
  Range y = op_is(node->op, OP_ELEMENTWISE) && node->operands.count > 1 ? range_of(r, operand(node, 1)) : ANYTHING;
  switch (node->op) {
    case OP_CONVERT: return x;
    case OP_MEAN:
    case OP_RESAMPLE: return (Range){x.low, x.high};
    case OP_ATTENTION: return within(range_peak(range_of(r, operand(node, 2))));
    case OP_ABS: return (Range){0, range_peak(x), x.is_whole};
    case OP_NEGATE: return negated(x);
    case OP_ADD: return added(x, y);
    case OP_SUBTRACT: return added(x, negated(y));
    case OP_MULTIPLY:
      return operand(node, 0) == operand(node, 1) ? larger(multiplied(x, y), (Range){0, 0, true}) : multiplied(x, y);
    case OP_DIVIDE: return y.low > 0 ? multiplied(x, (Range){1 / y.high, 1 / y.low}) : ANYTHING;
    case OP_MAX: return larger(x, y);
    case OP_MIN: return smaller(x, y);
    case OP_CLAMP: return smaller(larger(x, y), range_of(r, operand(node, 2)));
    case OP_SELECT: return either(y, range_of(r, operand(node, 2)));
    case OP_EXP: return (Range){exp(x.low), exp(x.high)};
    case OP_SQRT: return (Range){0, sqrt(MAX(x.high, 0))};
    case OP_CEIL:
    case OP_FLOOR:
    case OP_ROUND_AWAY:
    case OP_ROUND_EVEN: return (Range){floor(x.low), ceil(x.high), true};
    case OP_ELU:
    case OP_GELU:
    case OP_HARD_SWISH:
    case OP_SILU:
    case OP_SOFTPLUS: return (Range){-2, MAX(x.high, 0) + 1};
    case OP_REDUCE:
    case OP_REDUCE_WINDOW: return of_reduction(node, x);
    default: return ANYTHING;
  }
}

/* ---- The walk */

static Range of_value(Ranges *r, const Value *value) {
  Bounds of_type = bounds_of_type(dtype_of(value));
  if (!is_number_type(dtype_of(value))) return ANYTHING;
  if (value->is_constant) return range_of_constant(r->arena, value);
  if (of_type.is_whole) return (Range){of_type.low, of_type.high, true};
  return value->node ? of_node(r, value->node) : within(ORDINARY_INPUT);
}

/* An operand that of_value() will ask about and that is not known yet, or NULL. Constants need no others. */
static const Value *unknown_operand(Ranges *r, const Value *value) {
  const Node *node = value->node;
  bool is_norm = made_by(value, OP_LAYER_NORM) || made_by(value, OP_RMS_NORM);
  if (!node || value->is_constant || !dtype_is_float(dtype_of(value)) || is_norm || bounds_itself(r, node, &(Range){0}))
    return NULL;
  FOR_EACH (input, node->operands) {
    if (!input->is_constant && !r->is_known[input->id]) return input;
  }
  return NULL;
}

/* With a stack of its own, since an unrolled loop is deeper than a thread's. */
Range range_of(Ranges *ranges, const Value *value) {
  if (ranges->is_known[value->id]) return ranges->known[value->id];
  Values waiting = {0};
  PUSH(ranges->arena, waiting, value);
  while (waiting.count) {
    const Value *top = waiting.at[waiting.count - 1];
    const Value *needed = unknown_operand(ranges, top);
    if (needed) {
      PUSH(ranges->arena, waiting, needed);
      continue;
    }
    ranges->known[top->id] = of_value(ranges, top);
    ranges->is_known[top->id] = true;
    waiting.count--;
  }
  return ranges->known[value->id];
}
