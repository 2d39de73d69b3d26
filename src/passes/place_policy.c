/* Each op goes to the NPU unless there is a reason against it: it has no kernel, float16 would lose too much, or there
 * is too little work to repay a launch. */
#include "passes/place_policy.h"

#include <math.h>

#include "ir/reasons.h"
#include "npu/check.h"
#include "passes/conditioning.h"
#include "passes/hazards.h"
#include "passes/match.h"
#include "passes/partition.h"
#include "passes/raised_info.h"
#include "passes/ranges.h"

enum { MOST_JOINED_RESULTS = 4 };

typedef struct {
  const Region *region;
  PlacementRules rules;
  Assignment *assignments;
  const char **refusals;
  bool *feeds_product;            /* by node id: a rounding, or a product that the NPU could take, depends on it */
  bool *is_overwritten;           /* by node id: a dynamic update replaces some of its result */
  bool *is_angle;                 /* by node id: a sine or a cosine is taken of its result, with no product between */
  const Hazard *hazards;          /* by node id; NULL if placement takes all */
  unsigned *poles;                /* by node id: how its result reaches an op that magnifies errors near zero */
  const bool *is_ill_conditioned; /* by node id; NULL unless placement would otherwise round such nodes */
} Policy;

double node_multiply_adds(const Node *node) {
  if (node->op != OP_DOT && node->op != OP_CONVOLUTION && node->op != OP_ATTENTION) return 0;
  double outputs = (double)elements_of(result(node, 0));
  if (outputs == 0) return 0;
  Ints second = shape_of(operand(node, 1));
  if (node->op == OP_ATTENTION) return (outputs + (double)elements_of(operand(node, 0))) * (double)second.at[1];
  if (node->op == OP_CONVOLUTION) {
    return outputs * (double)ints_product(second) / (double)second.at[node_ints(node, ATTR_KERNEL_LAYOUT).at[0]];
  }
  Dims contracted = dims_pick(second, node_ints(node, ATTR_RHS_CONTRACTING));
  return outputs * (double)ints_product(VIEW(contracted));
}

double region_multiply_adds(const Region *region, double repeats) {
  double total = 0;
  FOR_EACH (node, region->nodes) {
    total += node_multiply_adds(node);
    if (node->op != OP_WHILE && node->op != OP_CASE) continue;
    FOR_EACH (inner, node->regions)
      total += region_multiply_adds(inner, repeats) * (node->op == OP_WHILE ? repeats : 1);
  }
  return total;
}

static bool is_constant(const Node *node) {
  return node->results.count && result(node, 0)->is_constant;
}

static bool is_on_npu(const Policy *p, const Value *value) {
  return value->node && !p->assignments[value->node->id].reason;
}

/* The NPU takes only the scatters that overwrite. */
static bool only_moves(const Node *node) {
  return op_is(node->op, OP_MOVES) || node->op == OP_SCATTER || raised_op_has(node->op, ONLY_COPIES);
}

/* A logarithm or a divisor is reached as it is, after some arithmetic, or (a logarithm only) even after a sum. On the
 * NPU, a divisor is checked to be well above 0, but on the host it may be as small as the program lets it. */
enum { POLE_DIRECTLY = 1, POLE_SHIFTED = 2, POLE_SUMMED = 4, POLE_UNCHECKED = 8 };

static unsigned poles_of_operand(const Policy *p, const Node *node, int position) {
  unsigned own = p->rules.takes_all && !p->refusals[node->id] ? 0 : ~0U; /* the NPU checks its own domains */
  unsigned later = p->poles[node->id];
  unsigned divisor = POLE_DIRECTLY | POLE_SHIFTED | (p->refusals[node->id] ? POLE_UNCHECKED : 0);
  switch (node->op) {
    case OP_LOG:
    case OP_LOG2: return own & (POLE_DIRECTLY | POLE_SHIFTED | POLE_SUMMED | POLE_UNCHECKED);
    case OP_LOG1P: return own & POLE_SHIFTED;
    case OP_RSQRT: return own & divisor;
    case OP_SQRT: return later & POLE_UNCHECKED;
    case OP_DIVIDE: return position == 0 ? later : own & divisor;
    case OP_ABS:
    case OP_CONVERT:
    case OP_MULTIPLY:
    case OP_NEGATE:
    case OP_SELECT: return later;
    case OP_ADD:
    case OP_CLAMP:
    case OP_FMA:
    case OP_MAX:
    case OP_MIN:
    case OP_SUBTRACT: return later & ~(unsigned)POLE_DIRECTLY;
    case OP_MEAN:
    case OP_REDUCE: return later & POLE_SUMMED ? POLE_SHIFTED | POLE_SUMMED : 0;
    default: return only_moves(node) ? later : 0;
  }
}

/* Float16 rounds a probability near 0 or 1 to just that, and log(p) or log(1 - p) would then be infinite. */
static bool saturates_before_pole(const Policy *p, const Node *node) {
  bool saturates =
      node->op == OP_LOGISTIC || node->op == OP_TANH || node->op == OP_ERF || raised_op_has(node->op, SATURATES);
  bool has_tail = node->op == OP_GELU || node->op == OP_SILU || node->op == OP_SOFTPLUS || node->op == OP_ELU;
  saturates |= has_tail && (!p->feeds_product[node->id] || p->poles[node->id] & POLE_UNCHECKED) && !p->rules.takes_all;
  if (p->rules.takes_all && p->poles[node->id] & POLE_DIRECTLY && !node_multiply_adds(node)) return true;
  FOR_EACH (value, node->operands) {
    saturates |= value->node && p->assignments[value->node->id].reason == WHY_NEAR_A_POLE && !node_multiply_adds(node);
  }
  if (saturates) return p->poles[node->id] & POLE_SHIFTED;
  return node->op == OP_EXP && p->poles[node->id] & POLE_DIRECTLY;
}

/* Two values that are rounded already, or one and its bias, may cancel to exactly 0 where a TPU leaves a little. */
static bool cancels_before_pole(const Policy *p, const Node *node) {
  return (node->op == OP_ADD || node->op == OP_SUBTRACT) && p->poles[node->id] & POLE_SHIFTED &&
         elements_of(result(node, 0)) <= MOST_ELEMENTS_OF_AN_ENDING;
}

static void look_ahead(Policy *p) {
  for (int i = p->region->nodes.count - 1; i >= 0; i--) {
    const Node *node = p->region->nodes.at[i];
    bool is_product = !p->refusals[i] && node_multiply_adds(node) > 0;
    const Node *old = node->op == OP_DYNAMIC_UPDATE_SLICE ? strip_reshapes(operand(node, 0))->node : NULL;
    if (old) p->is_overwritten[old->id] = true;
    for (int position = 0; position < node->operands.count; position++) {
      const Node *source = operand(node, position)->node;
      if (!source) continue;
      p->feeds_product[source->id] |= is_product || node->op == OP_QUANTIZE || p->feeds_product[i];
      p->is_angle[source->id] |= node->op == OP_SIN || node->op == OP_COS ||
                                 (p->is_angle[i] && (only_moves(node) || op_is(node->op, OP_ELEMENTWISE)));
      p->poles[source->id] |= poles_of_operand(p, node, position);
    }
  }
}

/* As in x + 1e-8 or max(x, 1e-10), which guard a logarithm or a division. Float16 would make that 0, or nearly. */
static bool has_tiny_number(const Node *node) {
  double number = 0;
  if (!op_is(node->op, OP_ELEMENTWISE)) return false;
  FOR_EACH (value, node->operands) {
    if (match_splat(value, &number) && number != 0 && fabs(number) < NPU_SMALLEST_NORMAL) return true;
  }
  return false;
}

/* After the last product, the NPU keeps only what cannot overflow or lose precision that the host would have kept. */
static bool is_safe_to_end_with(const Policy *p, const Node *node) {
  if (raised_info(node->op)) return raised_info(node->op)->ending == NPU_MAY_END;
  if (has_tiny_number(node)) return false;
  Op combiner = OP_ADD;
  switch (node->op) {
    case OP_ADD:
    case OP_SUBTRACT:
      FOR_EACH (value, node->operands) {
        if (!is_on_npu(p, value) && !value->is_constant) return false; /* it may be far larger than the other */
      }
      return true;
    case OP_MULTIPLY:
    case OP_DIVIDE:
      if (is_scaled_step(node) || operand(node, 0) == operand(node, 1)) return false;
      return node->op == OP_MULTIPLY ||
             (operand(node, 1)->is_constant && elements_of(strip_broadcasts(operand(node, 1))) > 1);
    case OP_REDUCE: return region_is_binary_op(node->regions.at[0], &combiner) && combiner != OP_ADD;
    case OP_ABS:
    case OP_CLAMP:
    case OP_LOGISTIC:
    case OP_MAX:
    case OP_MIN:
    case OP_NEGATE:
    case OP_REDUCE_WINDOW:
    case OP_SELECT:
    case OP_TANH: return true;
    case OP_CONVERT: return dtype_is_float(dtype_of(result(node, 0)));
    default: return only_moves(node);
  }
}

/* As in einsum("i,j->ij", positions, frequencies). It sums nothing, so it is placed as the multiplication that it is.
 */
static bool is_table_of_angles(const Policy *p, const Node *node) {
  return node->op == OP_DOT && node_multiply_adds(node) == (double)elements_of(result(node, 0)) &&
         !is_on_npu(p, operand(node, 0)) && !is_on_npu(p, operand(node, 1)) && p->is_angle[node->id];
}

static const char *reason_for_host(const Policy *p, const Node *node) {
  if (p->refusals[node->id]) return p->refusals[node->id];
  if (saturates_before_pole(p, node)) return WHY_NEAR_A_POLE;
  if (p->is_ill_conditioned && p->is_ill_conditioned[node->id]) return WHY_ILL_CONDITIONED;
  if (p->hazards && p->hazards[node->id].reason) return p->hazards[node->id].reason;
  if (!p->rules.is_strict && p->poles[node->id] & POLE_UNCHECKED && has_tiny_number(node)) return WHY_GUARDS_A_POLE;
  if (p->rules.takes_all || (node_multiply_adds(node) > 0 && !is_table_of_angles(p, node))) return NULL;
  bool follows_npu = false;
  FOR_EACH (value, node->operands) follows_npu |= is_on_npu(p, value);
  if (!follows_npu) return WHY_BEFORE_PRODUCTS;
  if (p->feeds_product[node->id]) return NULL;
  if (!is_safe_to_end_with(p, node)) return WHY_AFTER_PRODUCTS;
  return cancels_before_pole(p, node) ? WHY_NEAR_A_POLE : NULL;
}

/* Ops that may feed a product from inside its graph: those that leave its input no larger, and no more exposed to
 * rounding. */
static bool can_be_copied(const Policy *p, const Node *node) {
  if (is_constant(node)) return true;
  if (p->refusals[node->id] || saturates_before_pole(p, node)) return false;
  if (raised_op_has(node->op, JUMPS) || raised_op_has(node->op, ONLY_COPIES)) return false;
  if (p->is_ill_conditioned && p->is_ill_conditioned[node->id]) return false;
  if (p->hazards && p->hazards[node->id].reason) return false;
  if (node->op == OP_CONVERT) return dtype_of(operand(node, 0)) == DT_F16 && dtype_is_float(dtype_of(result(node, 0)));
  if (node->op == OP_SLICE) /* one layer's part of a stacked cache, which the prelude then finds in a mirror */
    return p->is_overwritten[node->id] && is_state(&p->rules, strip_reshapes(operand(node, 0)));
  if (node->op == OP_PAD)
    return made_by(operand(node, 0), OP_QUANTIZE) != NULL; /* or the graph would get plain floats */
  return op_is_view(node->op) || op_is(node->op, OP_RAISED) || node->op == OP_TANH || node->op == OP_LOGISTIC;
}

/* Data that only passes through an op must keep its bits, and what an op spreads out is cheaper to fetch before. */
static bool host_repeats_it(const Policy *p, const Node *node) {
  if (p->hazards[node->id].is_repeated) return true;
  if (!only_moves(node) && node->op != OP_SELECT && node->op != OP_CONVERT) return false;
  if (node->op == OP_BROADCAST || node->op == OP_PAD) return true;
  /* Joining a piece from each of many layers takes Qualcomm's compiler minutes to schedule. */
  if (node->op == OP_CONCATENATE && node->operands.count > MOST_JOINED_RESULTS) return true;
  FOR_EACH (value, node->operands) {
    if (!dtype_is_float(dtype_of(value))) continue;
    bool is_exact = is_on_npu(p, value) ? p->assignments[value->node->id].host_repeats_it
                                        : !value->is_constant || node->op != OP_SELECT;
    if (is_exact) return true;
  }
  return false;
}

static int earliest_stage(const Policy *p, const Node *node, bool on_npu) {
  int stage = 0;
  FOR_EACH (value, node->operands) {
    if (!value->node) continue;
    int ready = p->assignments[value->node->id].stage;
    if (!on_npu && is_on_npu(p, value)) ready++; /* the host waits for the launch */
    stage = MAX(stage, ready);
  }
  return stage;
}

typedef enum { READ_BY_CURVE = 1, READ_BY_SUM = 2, READ_BY_NPU = 4 } Reader;

static unsigned kind_of_reader(const Policy *p, const Node *node) {
  Op combiner = OP_MAX;
  if (!p->assignments[node->id].reason) return READ_BY_NPU;
  if (!makes_model_floats(node) || node->op == OP_CONVERT) return 0;
  if (node->op == OP_REDUCE && region_is_binary_op(node->regions.at[0], &combiner) && combiner == OP_ADD)
    return READ_BY_SUM;
  bool is_curve = op_is(node->op, OP_ELEMENTWISE) || node->op == OP_SOFTMAX || node->op == OP_LOG_SOFTMAX;
  return is_curve ? READ_BY_CURVE : 0;
}

/* Float16 rounds a sum with a bias of 8 by 0.004, however small the signal is, and the tail of a GELU makes 10% of
 * that. And a bias has the same error in each row, so over a sum it does not average out. Where only the host reads the
 * biased result, and goes over it anyway, it adds such a bias itself. */
static void return_last_biases_to_host(Policy *p, Arena *arena) {
  static const double LARGE_BIAS = 4;
  unsigned *readers = NEW_ARRAY(arena, unsigned, p->region->value_count);
  Ranges *ranges = ranges_create(arena, p->region);
  for (int i = p->region->nodes.count - 1; i >= 0; i--) {
    const Node *node = p->region->nodes.at[i];
    Assignment *assignment = &p->assignments[i];
    bool is_last_sum = node->op == OP_ADD && !assignment->reason && !p->feeds_product[i];
    unsigned read = is_last_sum ? readers[result(node, 0)->id] : 0;
    if (read && !(read & READ_BY_NPU) && elements_of(result(node, 0)) <= MOST_ELEMENTS_OF_AN_ENDING) {
      const Value *bias = operand(node, operand(node, 0)->is_constant ? 0 : 1);
      if (bias->is_constant && (read & READ_BY_SUM || range_peak(range_of(ranges, bias)) >= LARGE_BIAS))
        *assignment = (Assignment){WHY_LAST_BIAS, assignment->stage + 1};
    }
    FOR_EACH (value, node->operands) readers[value->id] |= kind_of_reader(p, node);
  }
}

/* `starts_graph` is NULL, or marks by id the nodes from which on the NPU's work waits for all its work before. */
static void assign_stages(Policy *p, const bool *starts_graph) {
  int last_effect_stage = 0;
  int least_npu_stage = 0;
  int last_npu_stage = 0;
  FOR_EACH (node, p->region->nodes) {
    bool on_npu = !p->assignments[node->id].reason;
    int stage = earliest_stage(p, node, on_npu);
    if (starts_graph && starts_graph[node->id]) least_npu_stage = last_npu_stage + 1;
    if (on_npu) stage = MAX(stage, least_npu_stage);
    if (on_npu) last_npu_stage = MAX(last_npu_stage, stage);
    if (node->has_effects) stage = last_effect_stage = MAX(stage, last_effect_stage);
    p->assignments[node->id].stage = stage;
  }
}

static void cut_large_graphs(Policy *p, Arena *arena) {
  bool *starts_graph = NEW_ARRAY(arena, bool, p->region->nodes.count);
  for (int cut = 0; (cut = find_cut(arena, p->region, p->assignments, p->rules.most_weight_bytes)) >= 0;) {
    starts_graph[cut] = true;
    assign_stages(p, starts_graph);
  }
}

static void return_small_graphs_to_host(Policy *p, Arena *arena) {
  double *work = NEW_ARRAY(arena, double, p->region->nodes.count);
  FOR_EACH (node, p->region->nodes) {
    if (!p->assignments[node->id].reason) work[p->assignments[node->id].stage] += node_multiply_adds(node);
  }
  FOR_EACH (node, p->region->nodes) {
    Assignment *assignment = &p->assignments[node->id];
    if (assignment->reason ||
        work[assignment->stage] >= (p->rules.least_work ? p->rules.least_work : LAUNCH_MULTIPLY_ADDS))
      continue;
    *assignment = (Assignment){WHY_SMALL_GRAPH, assignment->stage, op_is_view(node->op)};
  }
}

const Assignment *decide_places(Arena *arena, const Region *region, PlacementRules rules) {
  int count = region->nodes.count;
  Policy p = {.region = region,
              .rules = rules,
              .assignments = NEW_ARRAY(arena, Assignment, count),
              .refusals = NEW_ARRAY(arena, const char *, count),
              .feeds_product = NEW_ARRAY(arena, bool, count),
              .is_overwritten = NEW_ARRAY(arena, bool, count),
              .is_angle = NEW_ARRAY(arena, bool, count),
              .hazards = rules.takes_all ? NULL : find_hazards(arena, region),
              .poles = NEW_ARRAY(arena, unsigned, count)};
  if (rules.takes_all && !rules.is_strict) p.is_ill_conditioned = find_ill_conditioned(arena, region);
  FOR_EACH (node, region->nodes) {
    p.refusals[node->id] = is_constant(node) ? WHY_CONSTANT : rules.refusal(rules.context, node);
  }
  look_ahead(&p);
  FOR_EACH (node, region->nodes) {
    Assignment assignment = {reason_for_host(&p, node)};
    assignment.can_be_copied = assignment.reason && can_be_copied(&p, node);
    assignment.host_repeats_it = !assignment.reason && !rules.takes_all && host_repeats_it(&p, node);
    p.assignments[node->id] = assignment;
  }
  assign_stages(&p, NULL);
  if (!rules.takes_all) return_small_graphs_to_host(&p, arena);
  if (!rules.takes_all) return_last_biases_to_host(&p, arena);
  if (rules.most_weight_bytes > 0) cut_large_graphs(&p, arena);
  return p.assignments;
}
