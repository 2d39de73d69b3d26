/* Elementwise ops, with the checks of their domains. */
#include "ir/reasons.h"
#include "lower/legalize/legalize.h"
#include "lower/lowering.h"
#include "passes/match.h"

/* Well above the -88 of FAULT_EXP_UNDERFLOW, and exp(x) is 0 in float16 from long before. */
static const double EXP_FLOOR = -80;
/* The largest x whose exp(x) the NPU can hold. */
static const double EXP_CEILING = 11.08;
/* QAIRT 2.51's sine loses accuracy as the angle grows: it is 5% off at 511. */
static const double LARGEST_ANGLE = 32;

static const QnnOp QNN_OPS[OP_COUNT] = {
    [OP_ABS] = QOP_ABS,           [OP_ADD] = QOP_ADD,           [OP_AND] = QOP_AND,       [OP_CEIL] = QOP_CEIL,
    [OP_COS] = QOP_COS,           [OP_DIVIDE] = QOP_DIVIDE,     [OP_EXP] = QOP_EXP,       [OP_FLOOR] = QOP_FLOOR,
    [OP_LOG] = QOP_LOG,           [OP_LOGISTIC] = QOP_SIGMOID,  [OP_MAX] = QOP_MAXIMUM,   [OP_MIN] = QOP_MINIMUM,
    [OP_MULTIPLY] = QOP_MULTIPLY, [OP_NEGATE] = QOP_NEGATE,     [OP_NOT] = QOP_NOT,       [OP_OR] = QOP_OR,
    [OP_POWER] = QOP_POWER,       [OP_RSQRT] = QOP_RSQRT,       [OP_SELECT] = QOP_SELECT, [OP_SIN] = QOP_SIN,
    [OP_SQRT] = QOP_SQRT,         [OP_SUBTRACT] = QOP_SUBTRACT, [OP_TANH] = QOP_TANH,     [OP_ROUND_EVEN] = QOP_ROUND,
};

static const QnnOp QNN_COMPARISONS[] = {
    [COMPARE_EQ] = QOP_EQUAL,   [COMPARE_NE] = QOP_NOT_EQUAL,  [COMPARE_GE] = QOP_GREATER_EQUAL,
    [COMPARE_GT] = QOP_GREATER, [COMPARE_LE] = QOP_LESS_EQUAL, [COMPARE_LT] = QOP_LESS,
};

QnnOp qnn_op_of(const Node *elementwise) {
  if (elementwise->op == OP_COMPARE) return QNN_COMPARISONS[node_int(elementwise, ATTR_DIRECTION)];
  return QNN_OPS[elementwise->op];
}

const char *elementwise_refusal(const Node *node) {
  if (node->op == OP_AND || node->op == OP_OR || node->op == OP_NOT || node->op == OP_CONVERT) return NULL;
  if (node_int(node, ATTR_TOTAL_ORDER)) return WHY_TOTAL_ORDER;
  if (qnn_op_of(node) == QOP_NONE && !has_legalizer(node->op)) return WHY_NO_KERNEL;
  return dtype_of(operand(node, node->operands.count - 1)) == DT_BOOL ? WHY_BOOLEAN_ARITHMETIC : NULL;
}

static QnnTensorId as_stored(Lowering *l, Layout layout) {
  return arrange_layout(l, layout, layout.extent, layout.order, NO_INTS);
}

static Layout with_tensor(Lowering *l, Layout layout, QnnTensorId tensor) {
  return layout_of_tensor(l, tensor, layout.extent, layout.order);
}

static Layout clamped(Lowering *l, Layout x, double low, double high) {
  return with_tensor(l, x, emit_clamp(&l->emitter, as_stored(l, x), low, high));
}

static QnnTensorId magnitudes(Lowering *l, Layout x) {
  return emit_like(&l->emitter, QOP_ABS, IDS(as_stored(l, x)), NO_PARAMS);
}

/* -|x|, |x| times a negative number, or min(x, 0) */
static bool is_never_positive(const Value *value) {
  const Node *node = value->node;
  if (made_by(value, OP_NEGATE)) return made_by(operand(node, 0), OP_ABS) != NULL;
  for (int index = 0; (made_by(value, OP_MIN) || made_by(value, OP_MULTIPLY)) && index < 2; index++) {
    double number = 0;
    if (match_splat(operand(node, index), &number) && number <= 0)
      return node->op == OP_MIN || made_by(operand(node, 1 - index), OP_ABS);
  }
  return false;
}

/* Unless the divisor is one number, the HTP multiplies by its reciprocal, and takes a subnormal one for 0. */
static void guard_divisor(Lowering *l, const Node *divide, QnnTensorId sizes) {
  enum { LARGEST_DIVISOR = 16384 };
  check_at_least(l, divide, sizes, NPU_SMALLEST_NORMAL);
  if (ints_product(tensor_shape(&l->emitter, sizes)) == 1) return;
  if (!l->ranges) l->ranges = ranges_create(l->emitter.arena, l->region);
  if (range_peak(range_of(l->ranges, operand(divide, 1))) > LARGEST_DIVISOR)
    check_at_most(l, divide, sizes, LARGEST_DIVISOR);
}

/* Where the true result is NaN, infinite or needs more bits, the NPU's is finite and wrong, so each run must check. */
static void guard_domain(Lowering *l, const Node *node, Layout *operands) {
  switch (node->op) {
    case OP_EXP:
      if (!is_never_positive(operand(node, 0))) check_at_most(l, node, as_stored(l, operands[0]), EXP_CEILING);
      if (must_avoid(l->target, FAULT_EXP_UNDERFLOW, IN_FLOATS))
        operands[0] = clamped(l, operands[0], EXP_FLOOR, EXP_CEILING);
      break;
    case OP_LOG:
    case OP_POWER:
    case OP_RSQRT: check_at_least(l, node, as_stored(l, operands[0]), NPU_SMALLEST_NORMAL); break;
    case OP_SQRT: check_at_least(l, node, as_stored(l, operands[0]), 0); break;
    case OP_SIN:
    case OP_COS: check_at_most(l, node, magnitudes(l, operands[0]), LARGEST_ANGLE); break;
    case OP_DIVIDE: guard_divisor(l, node, magnitudes(l, operands[1])); break;
    default: break;
  }
}

/* max(x, 0) -> Relu, and min(max(x, low), high) -> ReluMinMax. QNN folds both into the product before them. */
static bool match_rectifier(Lowering *l, const Node *node, Layout *y) {
  for (int index = 0; index < 2; index++) {
    const Value *x = operand(node, index);
    double bound = 0;
    if (!match_splat(operand(node, 1 - index), &bound)) continue;
    if (node->op == OP_MAX && bound == 0) {
      *y = combine(l, QOP_RELU, (Layout[]){layout_of(l, x)}, 1, QNN_FLOAT16);
      return true;
    }
    const Node *inner = node->op == OP_MIN ? made_by(x, OP_MAX) : NULL;
    for (int i = 0; inner && i < 2; i++) {
      double low = 0;
      if (!match_splat(operand(inner, 1 - i), &low) || low >= bound) continue;
      *y = clamped(l, layout_of(l, operand(inner, i)), low, bound);
      return true;
    }
  }
  return false;
}

/* x * slope for a constant slope  ->  slope */
static const Value *slope_of(const Value *scaled, const Value *x) {
  if (made_by(scaled, OP_QUANTIZE)) scaled = operand(scaled->node, 0); /* the one op keeps more bits */
  const Node *product = made_by(scaled, OP_MULTIPLY);
  for (int index = 0; product && index < 2; index++) {
    if (operand(product, index) == x && operand(product, 1 - index)->is_constant) return operand(product, 1 - index);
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
static bool match_leaky_rectifier(Lowering *l, const Node *node, Layout *y) {
  if (node->op != OP_MAX && node->op != OP_SELECT) return false;
  const Value *x = operand(node, node->operands.count - 2);
  const Value *slope = slope_of(operand(node, node->operands.count - 1), x);
  double number = 0;
  if (!slope || !(node->op == OP_MAX ? match_splat(slope, &number) && number <= 1 : tests_sign_of(operand(node, 0), x)))
    return false;
  Layout input = layout_of(l, x);
  Layout slopes = layout_of(l, slope);
  QnnTensorId tensor = as_stored(l, input);
  Ints shape = tensor_shape(&l->emitter, tensor);
  int64_t count = ints_product(slopes.extent);
  int64_t last = input.order.count ? input.order.at[input.order.count - 1] : 0;
  if (count > 1 &&
      (count != shape.at[shape.count - 1] || count != slopes.extent.at[last] || count != input.extent.at[last]))
    return false;
  *y = with_tensor(
      l, input,
      emit_like(&l->emitter, QOP_PRELU,
                IDS(tensor, arrange_layout(l, slopes, slopes.extent, slopes.order, INTS(count))), NO_PARAMS));
  return true;
}

void lower_elementwise(Lowering *l, const Node *node) {
  Layout *y = &l->layouts[result(node, 0)->id];
  Layout operands[MOST_OPERANDS] = {0};
  for (int i = 0; i < node->operands.count; i++) operands[i] = layout_of(l, operand(node, i));
  if (node->op == OP_CONVERT) {
    *y = operands[0]; /* the NPU has one float type, and the rest were legalized */
    return;
  }
  if ((node->op == OP_MAX || node->op == OP_MIN) && match_rectifier(l, node, y)) return;
  if (is_for_htp(l->target) && match_leaky_rectifier(l, node, y)) return;
  /* Qualcomm's compiler has its quick kernels for a second operand that repeats. */
  if ((node->op == OP_ADD || node->op == OP_MULTIPLY || node->op == OP_MAX || node->op == OP_MIN) &&
      ints_product(operands[0].extent) < ints_product(operands[1].extent)) {
    operands[0] = layout_of(l, operand(node, 1));
    operands[1] = layout_of(l, operand(node, 0));
  }
  guard_domain(l, node, operands);
  QnnType type = dtype_of(result(node, 0)) == DT_BOOL ? QNN_BOOL : QNN_FLOAT16;
  *y = combine(l, qnn_op_of(node), operands, node->operands.count, type);
}

/* ---- Raised activations */

static void lower_activation(Lowering *l, const Node *node, QnnOp op) {
  l->layouts[result(node, 0)->id] = combine(l, op, (Layout[]){layout_of(l, operand(node, 0))}, 1, QNN_FLOAT16);
}

void lower_gelu(Lowering *l, const Node *node) {
  lower_activation(l, node, QOP_GELU);
}

void lower_hard_swish(Lowering *l, const Node *node) {
  lower_activation(l, node, QOP_HARD_SWISH);
}

/* Legalization leaves one only where FAULT_SOFTPLUS need not be avoided. */
void lower_softplus(Lowering *l, const Node *node) {
  enum { NEURON_SOFTPLUS = 7 };
  Layout x = layout_of(l, operand(node, 0));
  Params which = PARAMS(scalar_param("operation", QNN_UINT32, NEURON_SOFTPLUS));
  l->layouts[result(node, 0)->id] = with_tensor(l, x, emit_like(&l->emitter, QOP_NEURON, IDS(as_stored(l, x)), which));
}

void lower_elu(Lowering *l, const Node *node) {
  Layout x = layout_of(l, operand(node, 0));
  Params alpha = PARAMS(scalar_param("alpha", QNN_FLOAT32, node_float(node, ATTR_SCALE)));
  l->layouts[result(node, 0)->id] = with_tensor(l, x, emit_like(&l->emitter, QOP_ELU, IDS(as_stored(l, x)), alpha));
}

/* The HTP's graph only notes the grid, for choose_types(). The other backends have only floats, and round in those. */
void lower_quantize(Lowering *l, const Node *node) {
  Emitter *e = &l->emitter;
  Layout x = layout_of(l, operand(node, 0));
  Grid grid = node_grid(node);
  QnnTensorId y = as_stored(l, x);
  if (is_for_htp(l->target)) {
    y = emit_rounding(l, y, grid);
  } else {
    y = emit_clamp(e, y, (double)grid.lowest * grid.scale, (double)grid.highest * grid.scale);
    y = times(l, emit_like(e, QOP_ROUND, IDS(times(l, y, 1 / grid.scale)), NO_PARAMS), grid.scale);
  }
  l->layouts[result(node, 0)->id] = with_tensor(l, x, y);
}
