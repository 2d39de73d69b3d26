#include "passes/yardstick.h"

#include "ir/rewrite.h"
#include "npu/misses.h"
#include "passes/hazards.h"
#include "passes/match.h"
#include "passes/place.h"
#include "passes/raised_info.h"

/* What float16 makes of the smallest probabilities of a softmax, and of a dead channel's weights and bias. */
static const double UNDERFLOW_ERROR = 0x1p-14;

/* A trained norm may give a channel a gain near 0, as MiniLM's last does to three. Float16 holds that gain to 2^-25. */
static const double DEAD_GAIN_ERROR = 0x1p-20;

static const Value *with_rounding_error(Builder *b, const Value *operand, double gain) {
  enum { EXPONENT_BITS = 8, MANTISSA_BITS = 7 };
  if (!is_model_float(dtype_of(operand))) return operand;
  /* A program in bfloat16 rounds after every op, where the NPU keeps more bits. One bit less stands for that. */
  int bits = dtype_of(operand) == DT_BF16 ? MANTISSA_BITS - 1 : MANTISSA_BITS;
  const Value *x = build_convert(b, operand, DT_F32);
  Attrs format = ATTRS(INT_ATTR(EXPONENT_BITS, EXPONENT_BITS), INT_ATTR(MANTISSA_BITS, bits));
  const Value *error = build_binary(b, OP_SUBTRACT, build_op(b, OP_REDUCE_PRECISION, VALUES(x), format, x->type), x);
  const Value *moved = build_binary(b, OP_ADD, x, build_with_number(b, OP_MULTIPLY, error, gain));
  const Value *is_finite = build_op(b, OP_IS_FINITE, VALUES(moved), NO_ATTRS, (Type){DT_BOOL, shape_of(x)});
  return build_convert(b, build_select(b, is_finite, moved, x), dtype_of(operand));
}

static bool round_operands(Rewriter *rewriter, const Node *node) {
  if (!is_product(node) || node_int(node, ATTR_PRECISION) != PRECISION_DEFAULT) return false;
  const RoundingGains *gains = rewriter->context;
  Builder *b = &rewriter->builder;
  const Value *lhs = with_rounding_error(b, rewritten(rewriter, operand(node, 0)), gains->lhs);
  const Value *rhs = with_rounding_error(b, rewritten(rewriter, operand(node, 1)), gains->rhs);
  return rewrite_replace_all(rewriter, node->results, build_clone(b, node, VALUES(lhs, rhs))->results);
}

const Region *with_rounded_products(Arena *arena, const Region *region, RoundingGains gains) {
  return rewrite_region(arena, region, round_operands, &gains);
}

bool node_jumps(const Node *node) {
  switch (node->op) {
    case OP_CEIL:
    case OP_COMPARE:
    case OP_FLOOR:
    case OP_ROUND_AWAY:
    case OP_ROUND_EVEN:
    case OP_SIGN: return true;
    case OP_CONVERT: return dtype_is_float(dtype_of(operand(node, 0))) && !dtype_is_float(dtype_of(result(node, 0)));
    default: return raised_op_has(node->op, JUMPS);
  }
}

/* The same for the ops that only the host has. Eigenvectors flip their signs, and a loop may stop a step sooner. */
static bool jumps_on_host(const Node *node) {
  switch (node->op) {
    case OP_ATAN2:
    case OP_BITCAST:
    case OP_CASE:
    case OP_CUSTOM_CALL:
    case OP_DYNAMIC_QUANTIZE:
    case OP_QUANTIZE:
    case OP_REMAINDER:
    case OP_SELECT_AND_SCATTER:
    case OP_SORT:
    case OP_TOP_K:
    case OP_WHILE: return true;
    default: return node->op == OP_REDUCE && node->results.count > 1;
  }
}

static double own_tail_error(const Node *node) {
  bool is_raised_curve = op_is(node->op, OP_RAISED) && op_is(node->op, OP_ELEMENTWISE);
  if (is_raised_curve || node->op == OP_LOGISTIC || node->op == OP_ERF) return CURVE_ERROR;
  if (node->op == OP_LAYER_NORM || node->op == OP_RMS_NORM) return DEAD_GAIN_ERROR;
  bool rectifies = node->op == OP_MAX || node->op == OP_CLAMP;
  return rectifies || node->op == OP_SOFTMAX ? UNDERFLOW_ERROR : 0;
}

static bool fades(const Node *node) {
  return node->op == OP_GELU || node->op == OP_LOGISTIC || node->op == OP_SILU || node->op == OP_SOFTMAX ||
         node->op == OP_SOFTPLUS;
}

static bool makes_many_probabilities(const Node *node) {
  enum { MANY_ROWS = 16 };
  if (node->op != OP_SOFTMAX && node->op != OP_LOG_SOFTMAX && node->op != OP_LOGISTIC) return false;
  Ints shape = shape_of(result(node, 0));
  if (!shape.count) return false;
  int64_t axis = node->op == OP_LOGISTIC ? shape.count - 1 : node_int(node, ATTR_AXIS);
  return ints_product(shape) >= MANY_ROWS * shape.at[axis];
}

static bool keeps_probabilities(const Node *node) {
  if (node->op == OP_MULTIPLY || node->op == OP_DIVIDE)
    return operand(node, 0)->is_constant || operand(node, 1)->is_constant;
  return node->op == OP_CONVERT || node->op == OP_MEAN || node->op == OP_REDUCE || op_is(node->op, OP_MOVES);
}

/* Whether an absolute error in an operand is about as large in the result. */
static bool keeps_errors(const Node *node) {
  switch (node->op) {
    case OP_ADD:
    case OP_CONVERT:
    case OP_MEAN:
    case OP_MULTIPLY:
    case OP_REDUCE:
    case OP_REDUCE_WINDOW:
    case OP_RESAMPLE:
    case OP_SELECT:
    case OP_SUBTRACT: return true;
    default: return op_is(node->op, OP_MOVES);
  }
}

static bool is_decayed_parameter(const Value *value) {
  const Node *product = made_by(value, OP_MULTIPLY);
  for (int side = 0; product && side < 2; side++) {
    if (!operand(product, side)->node && elements_of(strip_broadcasts(operand(product, 1 - side))) == 1) return true;
  }
  return false;
}

/* state + rate * step, or decay * state + step */
static bool updates_state(const Node *node) {
  for (int side = 0; (node->op == OP_ADD || node->op == OP_SUBTRACT) && side < 2; side++) {
    const Value *state = operand(node, side);
    if (is_decayed_parameter(state) || (!state->node && is_scaled_step(operand(node, 1 - side)->node))) return true;
  }
  return false;
}

static bool holds_products(const Node *node) {
  bool holds = node_multiply_adds(node) > 0;
  FOR_EACH (inner, node->regions) holds |= region_multiply_adds(inner, 1) > 0;
  return holds;
}

const Sensitivity *find_sensitivities(Arena *arena, const Region *region) {
  bool *is_rounded = NEW_ARRAY(arena, bool, region->value_count);
  Sensitivity *known = NEW_ARRAY(arena, Sensitivity, region->value_count);
  FOR_EACH (node, region->nodes) {
    bool rounds = holds_products(node);
    Sensitivity made = {.tail_error = own_tail_error(node),
                        .fades = fades(node),
                        .is_probability = makes_many_probabilities(node),
                        .is_update = updates_state(node)};
    FOR_EACH (value, node->operands) {
      rounds |= is_rounded[value->id];
      made.may_jump |= known[value->id].may_jump;
      made.is_update |= known[value->id].is_update && op_is(node->op, OP_ELEMENTWISE);
      made.fades |= known[value->id].fades && keeps_errors(node);
      made.is_probability |= known[value->id].is_probability && keeps_probabilities(node);
      if (keeps_errors(node)) made.tail_error = MAX(made.tail_error, known[value->id].tail_error);
    }
    /* A dead channel stays dead in a mean over the tokens, and in a vector of unit length. */
    if (node->op == OP_DIVIDE) made.tail_error = MIN(known[operand(node, 0)->id].tail_error, DEAD_GAIN_ERROR);
    made.may_jump |= rounds && (node_jumps(node) || jumps_on_host(node));
    FOR_EACH (value, node->results) {
      is_rounded[value->id] = rounds;
      known[value->id] = made;
    }
  }
  Sensitivity *of_results = NEW_ARRAY(arena, Sensitivity, region->results.count);
  FOR_EACH (value, region->results) of_results[value_index] = known[value->id];
  return of_results;
}
