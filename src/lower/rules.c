#include "lower/rules.h"

#include <math.h>

#include "ir/reasons.h"
#include "passes/match.h"

/* Legalization adds a few axes, and QNN counts elements in 32 bits. */
enum { LARGEST_RANK = MAX_RANK / 2, MOST_ELEMENTS = 1 << 30 };

typedef struct {
  LowerFunction *lower; /* NULL if the NPU lacks the op */
  const char *(*refusal)(const Node *node);
  bool takes_bools;
} Rule;

void never_lowered(Lowering *l, const Node *node) {
  if (l->failure) return;
  l->failure = status_at(node, status_error(STATUS_INTERNAL, "%s was not legalized", op_name(node->op)));
}

static Rule rule_for(Op op) {
  static const Rule RULES[OP_COUNT] = {
      [OP_BROADCAST] = {lower_broadcast, .takes_bools = true},
      [OP_CONCATENATE] = {lower_concatenate, .takes_bools = true},
      [OP_CONVOLUTION] = {lower_convolution, convolution_refusal},
      [OP_DOT] = {lower_dot},
      [OP_DYNAMIC_SLICE] = {lower_dynamic_slice},
      [OP_DYNAMIC_UPDATE_SLICE] = {lower_dynamic_update_slice},
      [OP_GATHER] = {lower_gather, gather_refusal},
      [OP_PAD] = {lower_pad},
      [OP_REDUCE] = {lower_reduce, reduction_refusal},
      [OP_REDUCE_WINDOW] = {lower_reduce_window, pooling_refusal},
      [OP_RESHAPE] = {lower_reshape, .takes_bools = true},
      [OP_REVERSE] = {lower_reverse},
      [OP_SCATTER] = {lower_scatter, scatter_refusal},
      [OP_SLICE] = {lower_slice},
      [OP_TRANSPOSE] = {lower_transpose, .takes_bools = true},
#define RAISED(id, name, operand_count, traits, round, matcher, rebuild, axes, scaling, errors, ending, legalize, \
               lower)                                                                                             \
  [OP_##id] = {lower, .takes_bools = ((traits)&OP_TAKES_MASK) != 0},
#include "ir/raised.def"
  };
  if (!RULES[op].lower && op_is(op, OP_ELEMENTWISE))
    return (Rule){lower_elementwise, elementwise_refusal, .takes_bools = true};
  return RULES[op];
}

void lower_by_rule(Lowering *l, const Node *node) {
  LowerFunction *lower_op = rule_for(node->op).lower;
  (lower_op ? lower_op : never_lowered)(l, node);
}

/* Whether `value` holds integers that an op of the graph makes, as they are or rearranged. They are int32 tensors. */
static bool is_npu_integer(const Value *value) {
  const Node *node = value->node;
  if (!node || !dtype_is_integer(dtype_of(value))) return false;
  if (node->op == OP_RANKING || node->op == OP_TO_INTEGERS) return true;
  bool keeps_them = node->op == OP_RESHAPE || node->op == OP_TRANSPOSE || node->op == OP_SLICE;
  if (node->op == OP_CONVERT) {
    const Node *ranking = made_by(strip_moves(value), OP_RANKING);
    keeps_them = ranking && (double)last_size(operand(ranking, 0)) - 1 <= bounds_of_type(dtype_of(value)).high;
  }
  return keeps_them && is_npu_integer(operand(node, 0));
}

static const char *value_refusal(const Value *value, Rule rule) {
  if (elements_of(value) == 0) return WHY_EMPTY;
  if (elements_of(value) > MOST_ELEMENTS || rank_of(value) > LARGEST_RANK) return WHY_TOO_LARGE;
  DType dtype = dtype_of(value);
  if (dtype == DT_F32 || dtype == DT_F16 || dtype == DT_BF16) return NULL;
  if (dtype == DT_BOOL) return rule.takes_bools ? NULL : WHY_NO_BOOLEAN_KERNEL;
  return dtype_is_integer(dtype) ? WHY_INTEGERS : WHY_FLOAT_TYPE;
}

static bool is_index(const Node *node, int position) {
  switch (node->op) {
    case OP_SCATTER: return position == node->results.count;
    case OP_GATHER:
    case OP_DYNAMIC_SLICE: return position >= 1;
    case OP_LINEAR_MAP:
    case OP_DYNAMIC_UPDATE_SLICE: return position >= 2;
    default: return false;
  }
}

/* Only single numbers are seen here. Weights are checked when they are converted. */
static const char *constant_refusal(const Node *node, int position) {
  double number = 0;
  bool is_initial = position == 1 && (node->op == OP_REDUCE || node->op == OP_REDUCE_WINDOW);
  if (is_initial || !match_splat(operand(node, position), &number)) return NULL;
  double size = node->op == OP_DIVIDE && position == 1 ? 1 / fabs(number) : fabs(number);
  bool is_factor = node->op == OP_MULTIPLY || node->op == OP_DIVIDE || node->op == OP_COMPARE;
  bool fits = size <= NPU_LARGEST && (!is_factor || size == 0 || size >= NPU_SMALLEST_NORMAL);
  return fits ? NULL : WHY_CONSTANT_RANGE;
}

const char *lower_refusal(const Node *node) {
  Rule rule = rule_for(node->op);
  if (!rule.lower) return WHY_NO_KERNEL;
  if (node_int(node, ATTR_PRECISION) != PRECISION_DEFAULT) return WHY_PRECISION;
  bool makes_integers = is_npu_integer(result(node, 0));
  const char *refusal = makes_integers ? NULL : value_refusal(result(node, 0), rule);
  for (int i = 0; i < node->operands.count && !refusal; i++) {
    bool is_from_npu = is_npu_integer(operand(node, i));
    if (is_from_npu && is_index(node, i)) return WHY_NPU_INDICES;
    if (is_index(node, i) || (is_from_npu && (makes_integers || node->op == OP_PICK))) continue;
    refusal = value_refusal(operand(node, i), rule);
    if (!refusal) refusal = constant_refusal(node, i);
  }
  return refusal || !rule.refusal ? refusal : rule.refusal(node);
}

bool lower_takes_only_some_forms(Op op) {
  return rule_for(op).refusal && !op_is(op, OP_ELEMENTWISE);
}
