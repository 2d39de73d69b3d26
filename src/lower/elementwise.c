#include <string.h>

#include "lower/tiling.h"
#include "passes/match.h"

enum { MOST_OPERANDS = 3, WIDE_CHANNELS = 8 };

/* QAIRT 2.51 returns garbage for exp(x) below -88, where the true value rounds to 0 anyway. */
static const double EXP_FLOOR = -80;
/* The largest x whose exp(x) the NPU can hold. */
static const double EXP_CEILING = 11.08;
/* QAIRT 2.51's sine loses accuracy as the angle grows: it is 5% off at 511. */
static const double LARGEST_ANGLE = 32;
/* tanh(x) rounds to 1 from well below this. */
static const double TANH_SATURATION = 8;

static const char *const QNN_OPS[OP_COUNT] = {
    [OP_ABS] = "ElementWiseAbs",
    [OP_ADD] = "ElementWiseAdd",
    [OP_AND] = "ElementWiseAnd",
    [OP_CEIL] = "ElementWiseCeil",
    [OP_COS] = "ElementWiseCos",
    [OP_DIVIDE] = "ElementWiseDivide",
    [OP_ELU] = "Elu",
    [OP_EXP] = "ElementWiseExp",
    [OP_FLOOR] = "ElementWiseFloor",
    [OP_GELU] = "Gelu",
    [OP_HARD_SWISH] = "HardSwish",
    [OP_LOG] = "ElementWiseLog",
    [OP_LOGISTIC] = "Sigmoid",
    [OP_MAX] = "ElementWiseMaximum",
    [OP_MIN] = "ElementWiseMinimum",
    [OP_MULTIPLY] = "ElementWiseMultiply",
    [OP_NEGATE] = "ElementWiseNeg",
    [OP_NOT] = "ElementWiseNot",
    [OP_OR] = "ElementWiseOr",
    [OP_POWER] = "ElementWisePower",
    [OP_RSQRT] = "ElementWiseRsqrt",
    [OP_SELECT] = "ElementWiseSelect",
    [OP_SIN] = "ElementWiseSin",
    [OP_SQRT] = "ElementWiseSquareRoot",
    [OP_SUBTRACT] = "ElementWiseSubtract",
    [OP_TANH] = "Tanh",
};

static const char *const QNN_COMPARISONS[] = {
    [COMPARE_EQ] = "ElementWiseEqual",        [COMPARE_NE] = "ElementWiseNotEqual",
    [COMPARE_GE] = "ElementWiseGreaterEqual", [COMPARE_GT] = "ElementWiseGreater",
    [COMPARE_LE] = "ElementWiseLessEqual",    [COMPARE_LT] = "ElementWiseLess",
};

const char *elementwise_refusal(const Node *node) {
  bool takes_bools = dtype_of(operand(node, node->operands.count - 1)) == DT_BOOL;
  switch (node->op) {
    case OP_AND:
    case OP_OR:
    case OP_NOT:
    case OP_CONVERT: return NULL;
    case OP_COMPARE:
      if (node_int(node, ATTR_TOTAL_ORDER)) return "the NPU cannot order NaNs and signed zeros";
      break;
    case OP_CLAMP:
    case OP_ERF:
    case OP_ERFC:
    case OP_EXP2:
    case OP_EXPM1:
    case OP_FMA:
    case OP_LOG1P:
    case OP_LOG2:
    case OP_LOGISTIC_SLOPE:
    case OP_SIGN:
    case OP_SILU:
    case OP_SOFTPLUS:
    case OP_TANH_SLOPE: break; /* respelled */
    default:
      if (!QNN_OPS[node->op]) return "it has no NPU kernel";
  }
  return takes_bools ? "the NPU does no arithmetic on booleans" : NULL;
}

/* The axes of a broadcasting op's tensors. An axis's kind has a bit for each operand that repeats along it. */
typedef struct {
  Dims sizes, kinds;
} Axes;

static Axes stored_axes(const View *operands, int count, Ints extent, Ints order) {
  Axes axes = {0};
  FOR_EACH (axis, order) {
    if (extent.at[axis] == 1) continue;
    uint64_t kind = 0;
    for (int i = 0; i < count; i++) kind |= (uint64_t)(operands[i].extent.at[axis] == 1) << (unsigned)i;
    dims_push(&axes.sizes, extent.at[axis]);
    dims_push(&axes.kinds, (int64_t)kind);
  }
  return axes;
}

/* Merges neighbours of one kind, outermost first, while there are more than `rank` axes. */
static Axes merged_down_to(const Axes *axes, int rank) {
  Axes merged = {0};
  for (int i = 0, left = axes->sizes.count; i < axes->sizes.count; i++) {
    if (left > rank && i > 0 && axes->kinds.at[i] == axes->kinds.at[i - 1]) {
      merged.sizes.at[merged.sizes.count - 1] *= axes->sizes.at[i];
      left--;
    } else {
      dims_push(&merged.sizes, axes->sizes.at[i]);
      dims_push(&merged.kinds, axes->kinds.at[i]);
    }
  }
  return merged;
}

/* Splits the axes anew as `shape`, if none of its axes would mix kinds. */
static bool adopt_shape(Axes *axes, Ints shape) {
  Axes runs = merged_down_to(axes, 0);
  Axes adopted = {dims_from(shape)};
  int run = 0;
  FOR_EACH (size, shape) {
    if (size != 1 && (run == runs.sizes.count || runs.sizes.at[run] % size)) return false;
    dims_push(&adopted.kinds, size == 1 ? 0 : runs.kinds.at[run]);
    if (size == 1) continue;
    runs.sizes.at[run] /= size;
    run += runs.sizes.at[run] == 1;
  }
  if (run < runs.sizes.count) return false;
  *axes = adopted;
  return true;
}

/* On a matrix, these ops cost up to ten times more, and so does any op with a number for each row. */
static void prefer_images(Lowering *l, const char *op, Axes *axes) {
  static const Op SLOW_OPS[] = {OP_ABS,    OP_GELU,  OP_HARD_SWISH, OP_MAX, OP_MIN,
                                OP_NEGATE, OP_POWER, OP_SELECT,     OP_TANH};
  if (!axes->sizes.count) return;
  Axes runs = merged_down_to(axes, 0);
  bool is_by_row = runs.sizes.count == 2 && (uint64_t)runs.kinds.at[1] & ~(uint64_t)runs.kinds.at[0];
  bool is_slow = is_by_row;
  for (int i = 0; i < COUNT_OF(SLOW_OPS); i++) is_slow |= !strcmp(op, QNN_OPS[SLOW_OPS[i]]);
  for (int i = 0; i < COUNT_OF(QNN_COMPARISONS); i++) is_slow |= !strcmp(op, QNN_COMPARISONS[i]);
  if (!is_slow) return;
  Dims shape =
      shape_for_rows(l, VIEW(axes->sizes), is_by_row ? runs.sizes.at[1] : axes->sizes.at[axes->sizes.count - 1]);
  adopt_shape(axes, VIEW(shape));
}

/* QAIRT 2.51 can scale a batch of narrow sequences by the first one's factors alone. As rows of one image, they work.
 */
static void stack_narrow_sequences(const char *op, Axes *axes) {
  const int64_t *sizes = axes->sizes.at;
  if (strcmp(op, QNN_OPS[OP_MULTIPLY]) != 0 || axes->sizes.count != NPU_RANK) return;
  if (sizes[1] == 1 && sizes[3] < WIDE_CHANNELS && axes->kinds.at[2] && !axes->kinds.at[0] && !axes->kinds.at[3])
    adopt_shape(axes, INTS(1, sizes[0], sizes[2], sizes[3]));
}

/* The operand whose layout the others follow: the largest, and of those, one that is in the graph already. */
static View leading_operand(const View *operands, int count) {
  View best = operands[0];
  for (int i = 1; i < count; i++) {
    int64_t gain = ints_product(operands[i].extent) - ints_product(best.extent);
    if (gain > 0 || (gain == 0 && best.stored && !operands[i].stored)) best = operands[i];
  }
  return best;
}

/* If `x` has a number for each group of the leader's channels, as for each head, gives it one for each channel. */
static View spread_over_groups(Lowering *l, View x, View leader) {
  Axes axes = stored_axes(&x, 1, leader.extent, leader.order);
  Axes runs = merged_down_to(&axes, 0);
  bool is_float = x.stored ? dtype_is_float(dtype_of(x.stored)) && !x.stored->is_constant
                           : tensor_type(&l->emitter, x.tensor) == QNN_FLOAT16;
  for (int axis = 0; axis < x.extent.count; axis++) is_float &= x.extent.at[axis] <= leader.extent.at[axis];
  if (leader.stored || !is_float || runs.sizes.count != 2 || !runs.kinds.at[1]) return x;
  Dims shape = dims_from(tensor_shape(&l->emitter, leader.tensor));
  shape.at[shape.count - 1] = channel_groups(l, leader.tensor, runs.sizes.at[1]);
  if (!shape.at[shape.count - 1]) return x;
  QnnTensorId numbers = arrange_view(l, x, x.extent, leader.order, VIEW(shape));
  return view_of_tensor(l, regroup_channels(l, numbers, runs.sizes.at[1], /*sums=*/false), leader.extent, leader.order);
}

View combine(Lowering *l, const char *op, const View *given, int count, QnnType type) {
  View leader = leading_operand(given, count);
  View operands[MOST_OPERANDS];
  for (int i = 0; i < count; i++) operands[i] = spread_over_groups(l, given[i], leader);
  Dims extent = dims_from(leader.extent);
  for (int i = 0; i < count; i++) {
    for (int axis = 0; axis < extent.count; axis++) extent.at[axis] = MAX(extent.at[axis], operands[i].extent.at[axis]);
  }
  Axes axes = stored_axes(operands, count, VIEW(extent), leader.order);
  if (leader.stored || !adopt_shape(&axes, tensor_shape(&l->emitter, leader.tensor))) {
    axes = merged_down_to(&axes, NPU_RANK);
  }
  prefer_images(l, op, &axes);
  if (l->emitter.is_for_npu_floats) stack_narrow_sequences(op, &axes);
  bool broadcasts = axes.sizes.count > 0 && axes.sizes.count <= NPU_RANK;
  if (!broadcasts) axes.sizes = shape_within_rank(VIEW(axes.sizes), NPU_RANK);
  QnnTensorId inputs[MOST_OPERANDS];
  for (int i = 0; i < count; i++) {
    Dims shape = axes.sizes;
    for (int axis = 0; broadcasts && axis < shape.count; axis++) {
      if ((uint64_t)axes.kinds.at[axis] >> (unsigned)i & 1U) shape.at[axis] = 1;
    }
    inputs[i] = arrange_view(l, operands[i], broadcasts ? operands[i].extent : VIEW(extent), leader.order, VIEW(shape));
  }
  QnnTensorId y = emit(&l->emitter, op, (Ids){count, inputs}, NO_PARAMS, type, VIEW(axes.sizes));
  return view_of_tensor(l, y, VIEW(extent), leader.order);
}

static QnnTensorId as_stored(Lowering *l, View view) {
  return arrange_view(l, view, view.extent, view.order, NO_INTS);
}

static View with_tensor(Lowering *l, View view, QnnTensorId tensor) {
  return view_of_tensor(l, tensor, view.extent, view.order);
}

static View clamped(Lowering *l, View x, double low, double high) {
  Params limits = PARAMS(scalar_param("min_value", QNN_FLOAT32, low), scalar_param("max_value", QNN_FLOAT32, high));
  return with_tensor(l, x, emit_like(&l->emitter, "ReluMinMax", IDS(as_stored(l, x)), limits));
}

static QnnTensorId magnitudes(Lowering *l, View x) {
  return emit_like(&l->emitter, "ElementWiseAbs", IDS(as_stored(l, x)), NO_PARAMS);
}

/* -|x|, |x| times a negative number, or min(x, 0) */
static bool is_never_positive(const Value *value) {
  const Node *node = value->node;
  if (made_by(value, OP_NEGATE)) return made_by(operand(node, 0), OP_ABS) != NULL;
  for (int side = 0; (made_by(value, OP_MIN) || made_by(value, OP_MULTIPLY)) && side < 2; side++) {
    double number = 0;
    if (match_splat(operand(node, side), &number) && number <= 0)
      return node->op == OP_MIN || made_by(operand(node, 1 - side), OP_ABS);
  }
  return false;
}

/* Whether Qualcomm's compiler might fold an op on `x` into a product, past moves, a bias or a scale. */
static bool follows_product(const Emitter *e, QnnTensorId x) {
  for (const QnnNode *node; (node = tensor_maker(e, x)); x = node->inputs.at[0]) {
    if (is_product_node(node)) return true;
    bool moves = op_is_named(node, "Reshape") || op_is_named(node, "Transpose") || op_is_named(node, "StridedSlice");
    bool shifts = op_is_named(node, QNN_OPS[OP_ADD]) || op_is_named(node, QNN_OPS[OP_SUBTRACT]) ||
                  op_is_named(node, QNN_OPS[OP_MULTIPLY]);
    if (!moves && (!shifts || tensor_maker(e, node->inputs.at[1]))) break;
  }
  return false;
}

/* Where the true result is NaN, infinite or needs more bits, the NPU's is finite and wrong, so each run must check. */
static void guard_domain(Lowering *l, const Node *node, View *operands) {
  switch (node->op) {
    case OP_EXP:
      if (!is_never_positive(operand(node, 0))) check_at_most(l, node, as_stored(l, operands[0]), EXP_CEILING);
      operands[0] = clamped(l, operands[0], EXP_FLOOR, EXP_CEILING);
      break;
    case OP_LOG:
    case OP_POWER:
    case OP_RSQRT: check_at_least(l, node, as_stored(l, operands[0]), NPU_SMALLEST_NORMAL); break;
    case OP_SQRT: check_at_least(l, node, as_stored(l, operands[0]), 0); break;
    case OP_SIN:
    case OP_COS: check_at_most(l, node, magnitudes(l, operands[0]), LARGEST_ANGLE); break;
    case OP_DIVIDE: check_at_least(l, node, magnitudes(l, operands[1]), NPU_SMALLEST_NORMAL); break;
    default: break;
  }
}

/* max(x, 0) -> Relu, and min(max(x, low), high) -> ReluMinMax. QNN folds both into the product before them. */
static bool match_rectifier(Lowering *l, const Node *node, View *y) {
  for (int side = 0; side < 2; side++) {
    const Value *x = operand(node, side);
    double bound = 0;
    if (!match_splat(operand(node, 1 - side), &bound)) continue;
    if (node->op == OP_MAX && bound == 0) {
      *y = combine(l, "Relu", (View[]){view_of(l, x)}, 1, QNN_FLOAT16);
      return true;
    }
    const Node *inner = node->op == OP_MIN ? made_by(x, OP_MAX) : NULL;
    for (int i = 0; inner && i < 2; i++) {
      double low = 0;
      if (!match_splat(operand(inner, 1 - i), &low) || low >= bound) continue;
      *y = clamped(l, view_of(l, operand(inner, i)), low, bound);
      return true;
    }
  }
  return false;
}

/* x * slope for a constant slope  ->  slope */
static const Value *slope_of(const Value *scaled, const Value *x) {
  const Node *product = made_by(scaled, OP_MULTIPLY);
  for (int side = 0; product && side < 2; side++) {
    if (operand(product, side) == x && operand(product, 1 - side)->is_constant) return operand(product, 1 - side);
  }
  return NULL;
}

/* x > 0 or x >= 0 */
static bool tests_sign_of(const Value *condition, const Value *x) {
  const Node *test = made_by(condition, OP_COMPARE);
  return test && operand(test, 0) == x && is_splat_of(operand(test, 1), 0) &&
         (node_int(test, ATTR_DIRECTION) == COMPARE_GT || node_int(test, ATTR_DIRECTION) == COMPARE_GE);
}

/* max(x, slope * x) for one slope up to 1, or select(x > 0, x, slope * x) for a slope by channel  ->  Prelu */
static bool match_leaky_rectifier(Lowering *l, const Node *node, View *y) {
  if (node->op != OP_MAX && node->op != OP_SELECT) return false;
  const Value *x = operand(node, node->operands.count - 2);
  const Value *slope = slope_of(operand(node, node->operands.count - 1), x);
  double number = 0;
  if (!slope || !(node->op == OP_MAX ? match_splat(slope, &number) && number <= 1 : tests_sign_of(operand(node, 0), x)))
    return false;
  View input = view_of(l, x);
  View slopes = view_of(l, slope);
  QnnTensorId tensor = as_stored(l, input);
  Ints shape = tensor_shape(&l->emitter, tensor);
  int64_t count = ints_product(slopes.extent);
  int64_t last = input.order.count ? input.order.at[input.order.count - 1] : 0;
  if (count > 1 &&
      (count != shape.at[shape.count - 1] || count != slopes.extent.at[last] || count != input.extent.at[last]))
    return false;
  *y =
      with_tensor(l, input,
                  emit_like(&l->emitter, "Prelu",
                            IDS(tensor, arrange_view(l, slopes, slopes.extent, slopes.order, INTS(count))), NO_PARAMS));
  return true;
}

void lower_elementwise(Lowering *l, const Node *node) {
  View *y = &l->views[result(node, 0)->id];
  View operands[MOST_OPERANDS] = {0};
  for (int i = 0; i < node->operands.count; i++) operands[i] = view_of(l, operand(node, i));
  if (node->op == OP_CONVERT) {
    *y = operands[0]; /* the NPU has one float type, and the rest were respelled */
    return;
  }
  if ((node->op == OP_MAX || node->op == OP_MIN) && match_rectifier(l, node, y)) return;
  if (l->emitter.is_for_npu_floats && match_leaky_rectifier(l, node, y)) return;
  /* Qualcomm's compiler has its quick kernels for a second operand that repeats. */
  if ((node->op == OP_ADD || node->op == OP_MULTIPLY || node->op == OP_MAX || node->op == OP_MIN) &&
      ints_product(operands[0].extent) < ints_product(operands[1].extent)) {
    operands[0] = view_of(l, operand(node, 1));
    operands[1] = view_of(l, operand(node, 0));
  }
  if (node->op == OP_ELU) {
    Params alpha = PARAMS(scalar_param("alpha", QNN_FLOAT32, node_float(node, ATTR_SCALE)));
    *y = with_tensor(l, operands[0], emit_like(&l->emitter, QNN_OPS[OP_ELU], IDS(as_stored(l, operands[0])), alpha));
    return;
  }
  guard_domain(l, node, operands);
  /* Folded into a product, QAIRT 2.51's Tanh is up to 0.008 off, which swamps a small result. */
  if (node->op == OP_TANH && l->emitter.is_for_npu_floats && !operands[0].stored &&
      follows_product(&l->emitter, operands[0].tensor))
    operands[0] = clamped(l, operands[0], -TANH_SATURATION, TANH_SATURATION);
  const char *op = node->op == OP_COMPARE ? QNN_COMPARISONS[node_int(node, ATTR_DIRECTION)] : QNN_OPS[node->op];
  *y = combine(l, op, operands, node->operands.count, dtype_of(result(node, 0)) == DT_BOOL ? QNN_BOOL : QNN_FLOAT16);
}
