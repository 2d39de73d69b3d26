#include "passes/hazards.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "ir/reasons.h"
#include "passes/match.h"
#include "passes/place.h"
#include "passes/ranges.h"
#include "passes/tails.h"

/* ---- Where each value goes */

typedef enum {
  TO_PRODUCT = 1,   /* by any ops */
  TO_USER = 2,      /* it is returned as it is */
  TO_RESULT = 4,    /* it is returned, perhaps after sums and constant factors */
  TO_LOGARITHM = 8, /* or a root, or another op that magnifies what is near 0 */
  TO_FRACTION = 16, /* an op that depends on its last digits, such as floor or sin */
  TO_INTEGER = 32,  /* it is taken for a whole number */
  TO_SOLVE = 64,    /* it is a matrix that is inverted */
  TO_RANKING = 128, /* a sort, a top-k or an argmax */
  TO_GRAM = 256,    /* a product makes such a matrix of it, on the host. That counts as no TO_PRODUCT */
} Destination;

typedef struct {
  Arena *arena;
  const Region *region;
  Ranges *ranges;
  const int *uses;
  const bool *has_exposed_tail; /* by node id */
  /* By value id */
  unsigned *destinations;
  bool *is_rounded; /* it depends on a product */
  bool *is_state;   /* it is a parameter, after any number of small steps */
  Hazard *hazards;
} Search;

static bool inverts_matrix(const Node *node) {
  const char *target = node->op == OP_CUSTOM_CALL ? node_string(node, ATTR_TARGET) : "";
  return node->op == OP_CHOLESKY || node->op == OP_TRIANGULAR_SOLVE || strstr(target, "potrf") ||
         strstr(target, "getrf");
}

static bool has_constant_operand(const Node *binary) {
  return operand(binary, 0)->is_constant || operand(binary, 1)->is_constant;
}

/* What the op itself is to its first operand. */
static unsigned destination_in(const Node *node) {
  switch (node->op) {
    case OP_CBRT:
    case OP_LOG:
    case OP_LOG1P:
    case OP_LOG2:
    case OP_POWER: return TO_LOGARITHM;
    case OP_CEIL:
    case OP_COS:
    case OP_FLOOR:
    case OP_SIN:
    case OP_TAN: return TO_FRACTION;
    case OP_REMAINDER:
    case OP_ROUND_AWAY:
    case OP_ROUND_EVEN: return TO_FRACTION | TO_INTEGER;
    case OP_CONVERT: return dtype_is_integer(dtype_of(result(node, 0))) ? TO_FRACTION | TO_INTEGER : 0;
    case OP_REDUCE: return node->results.count > 1 ? TO_RANKING : 0;
    case OP_RANKING:
    case OP_SORT:
    case OP_TOP_K: return TO_RANKING;
    default: return inverts_matrix(node) ? TO_SOLVE : 0;
  }
}

/* The destinations of a result that are its operands' too. */
static unsigned destinations_through(const Node *node) {
  bool keeps_numbers = op_is(node->op, OP_MOVES) || node->op == OP_SELECT || node->op == OP_CONVERT;
  if (keeps_numbers) return dtype_is_float(dtype_of(result(node, 0))) ? ~0U : TO_PRODUCT;
  switch (node->op) {
    case OP_ADD:
    case OP_NEGATE:
    case OP_SUBTRACT: return ~(unsigned)(TO_USER | TO_RANKING);
    case OP_DIVIDE:
    case OP_MULTIPLY:
      return TO_PRODUCT | TO_LOGARITHM | TO_SOLVE | (has_constant_operand(node) ? TO_RESULT | TO_FRACTION : 0);
    case OP_CLAMP:
    case OP_MAX:
    case OP_MIN: return TO_PRODUCT | TO_LOGARITHM | TO_SOLVE | TO_FRACTION;
    case OP_ABS:
    case OP_SQRT: return TO_PRODUCT | TO_LOGARITHM | TO_SOLVE;
    default: return op_is(node->op, OP_ELEMENTWISE) ? TO_PRODUCT | TO_SOLVE : TO_PRODUCT;
  }
}

static void find_destinations(Search *s) {
  FOR_EACH (value, s->region->results) s->destinations[value->id] = TO_USER | TO_RESULT;
  for (int i = s->region->nodes.count - 1; i >= 0; i--) {
    const Node *node = s->region->nodes.at[i];
    if (!node->operands.count || !node->results.count) continue;
    unsigned later = node_multiply_adds(node) > 0 ? TO_PRODUCT : 0;
    FOR_EACH (value, node->results) later |= s->destinations[value->id];
    unsigned passed = later & (destinations_through(node) | (is_product(node) ? 0 : TO_GRAM));
    if (is_product(node) && later & TO_SOLVE) passed = TO_GRAM;
    FOR_EACH (value, node->operands) s->destinations[value->id] |= passed;
    s->destinations[operand(node, 0)->id] |= destination_in(node);
  }
}

static bool goes(const Search *s, const Node *node, unsigned destinations) {
  return (s->destinations[result(node, 0)->id] & destinations) != 0;
}

static bool is_short_ending(const Search *s, const Node *node) {
  return !goes(s, node, TO_PRODUCT) && elements_of(result(node, 0)) <= MOST_ELEMENTS_OF_AN_ENDING;
}

/* ---- How large a signal is */

static bool is_scalar(const Value *value) {
  return elements_of(strip_broadcasts(value)) == 1;
}

typedef struct {
  const Node *product; /* that made it, or NULL if an activation did */
  double factor;       /* of the constants that it was multiplied by since */
} Signal;

static Signal signal_of(Search *s, const Value *value) {
  Signal signal = {.factor = 1};
  for (const Node *node = value->node; node && !is_product(node); node = value->node) {
    bool is_affine = (node->op == OP_MULTIPLY || node->op == OP_ADD) && has_constant_operand(node);
    if (!is_affine && !op_is(node->op, OP_MOVES) && node->op != OP_CONVERT) return signal;
    value = operand(node, is_affine && operand(node, 0)->is_constant ? 1 : 0);
    if (node->op == OP_MULTIPLY) signal.factor *= range_peak(range_of(s->ranges, other_operand(node, value)));
  }
  signal.product = value->node;
  return signal;
}

/* The signal's spread in each channel of its product, or in all, if the product's operand has a spread of 1. */
static Floats spreads_of(Arena *arena, Signal signal) {
  Floats gains = signal.product ? channel_gains(arena, signal.product) : (Floats){0};
  float *spreads = NEW_ARRAY(arena, float, MAX(gains.count, 1));
  spreads[0] = (float)signal.factor;
  for (int64_t i = 0; i < gains.count; i++) spreads[i] = (float)(gains.at[i] * signal.factor);
  return (Floats){MAX(gains.count, 1), spreads};
}

static double peak_of(Floats floats) {
  return floats_peak(floats.at, (size_t)floats.count);
}

/* ---- A small step added to a large state: x + 2e-4 * f(x). Float16 keeps 2 or 3 bits of that step. */

/* The largest rate of a first step. Later steps split a graph, and residual networks scale their blocks by 0.1 too. */
static const double FIRST_STEP = 0.1, LATER_STEP = 0x1p-5, GRAVE_STEP = 0x1p-8;

/* The magnitude of the scalar factor of a product; 0 if it is not known, and infinite if there is none. */
static double rate_of(const Node *node) {
  double rate = INFINITY;
  for (int side = 0; node && node->op == OP_MULTIPLY && side < 2; side++) {
    double number = 0;
    if (is_scalar(operand(node, side))) rate = fmin(rate, match_splat(operand(node, side), &number) ? fabs(number) : 0);
  }
  return rate;
}

bool is_scaled_step(const Node *node) {
  return rate_of(node) <= FIRST_STEP;
}

/* state, or state * decay  ->  state; or NULL. */
static const Value *state_in(const Search *s, const Value *value) {
  const Node *decayed = made_by(value, OP_MULTIPLY);
  for (int side = 0; decayed && side < 2; side++) {
    if (s->is_state[operand(decayed, side)->id] && is_scalar(operand(decayed, 1 - side))) return operand(decayed, side);
  }
  return s->is_state[value->id] ? value : NULL;
}

/* A rate that was folded into weights. One layer of a deep model may have small ones too, but a solver's are used by
 * each of its steps, or its one step is returned. */
static double folded_rate(Search *s, const Node *update, const Value *step) {
  Signal signal = signal_of(s, step);
  if (!signal.product || !operand(signal.product, 1)->is_constant) return INFINITY;
  if (s->uses[operand(signal.product, 1)->id] == 1 && !goes(s, update, TO_USER)) return INFINITY;
  Arena *scratch = arena_child(s->arena);
  double rate = peak_of(spreads_of(scratch, signal));
  arena_clear(scratch);
  return rate <= LATER_STEP ? rate : INFINITY;
}

static bool find_small_step(Search *s, const Node *update) {
  for (int side = 0; side < 2; side++) {
    const Value *state = state_in(s, operand(update, side));
    const Value *step = operand(update, 1 - side);
    if (!state || !step->node || s->is_state[step->id]) continue;
    double rate = rate_of(step->node);
    bool is_scaled = rate <= (state->node ? LATER_STEP : FIRST_STEP);
    if (!is_scaled) rate = folded_rate(s, update, step);
    if (!is_scaled && isinf(rate)) continue;
    if (is_scaled && s->uses[step->id] == 1) s->hazards[step->node->id] = (Hazard){WHY_SMALL_STEPS};
    s->hazards[update->id] = (Hazard){WHY_SMALL_STEPS, rate > 0 && rate <= GRAVE_STEP && s->is_rounded[step->id]};
    s->is_state[result(update, 0)->id] = true;
    return true;
  }
  return false;
}

/* ---- A state that decays and is returned: state * exp(-rate) + write. Float16 has no decay between 0.9995 and 1. */

static bool is_decay(const Value *value) {
  value = strip_broadcasts(value);
  if (made_by(value, OP_SUBTRACT) && operand(value->node, 0)->is_constant) value = operand(value->node, 1);
  return made_by(value, OP_EXP) || made_by(value, OP_LOGISTIC);
}

/* Back to the logits, which are as good as a TPU's. */
static void repeat_decay(Search *s, const Value *value) {
  const Node *node = value->node;
  if (!s->is_rounded[value->id] || s->hazards[node->id].is_repeated) return;
  if (node->op == OP_ADD || !(op_is(node->op, OP_ELEMENTWISE) || op_is_view(node->op))) return;
  s->hazards[node->id].is_repeated = true;
  FOR_EACH (input, node->operands) repeat_decay(s, input);
}

static void find_decaying_state(Search *s, const Node *sum) {
  if (!goes(s, sum, TO_USER)) return;
  FOR_EACH (term, sum->operands) {
    const Node *decayed = made_by(term, OP_MULTIPLY);
    for (int side = 0; decayed && side < 2; side++) {
      if (operand(decayed, side)->node || !is_decay(operand(decayed, 1 - side))) continue;
      s->hazards[sum->id].is_repeated = true;
      repeat_decay(s, term);
    }
  }
}

/* ---- An offset beside a small signal: 0.02 * y + 37.77, or a flow field plus its pixel's column. */

/* Float16's steps are a 2,000th of the offset, so at these ratios they are 3% and a half of the signal's spread. */
static const double LARGE_OFFSET = 64, GRAVE_OFFSET = 1024;

static double offset_ratio(Arena *arena, Signal signal, const Value *constant) {
  static const float HIGHEST_MASK = -1e4F;
  Floats offsets = evaluate_floats(arena, constant);
  Floats spreads = spreads_of(arena, signal);
  double largest_spread = peak_of(spreads);
  double ratio = 0;
  for (int64_t i = 0; i < offsets.count; i++) {
    double spread = offsets.count == spreads.count ? spreads.at[i] : largest_spread;
    if (spread > 0 && offsets.at[i] > HIGHEST_MASK) ratio = fmax(ratio, fabsf(offsets.at[i]) / spread);
  }
  return ratio;
}

static void find_offset(Search *s, const Node *sum) {
  bool ends_program = goes(s, sum, TO_RESULT) && !goes(s, sum, TO_PRODUCT);
  if (!has_constant_operand(sum) || !(ends_program || goes(s, sum, TO_FRACTION))) return;
  const Value *offset = operand(sum, operand(sum, 0)->is_constant ? 0 : 1);
  if (range_peak(range_of(s->ranges, offset)) < 1) return; /* which spares most layers a pass over their weights */
  Arena *scratch = arena_child(s->arena);
  double ratio = offset_ratio(scratch, signal_of(s, other_operand(sum, offset)), offset);
  arena_clear(scratch);
  if (ratio >= LARGE_OFFSET) s->hazards[sum->id] = (Hazard){WHY_LARGE_OFFSET, ratio >= GRAVE_OFFSET};
}

/* ---- A layer's results are set against each other: h[i] - h[j]. Their bias may cancel, but its rounding does not. */

/* The sum with a constant of which `value` holds some elements as they are; or NULL. */
static const Node *biased_source(const Value *value) {
  enum { DEEPEST = 8 };
  for (int depth = 0; value->node && !value->is_constant && depth < DEEPEST; depth++) {
    const Node *node = value->node;
    if (node->op == OP_ADD) return has_constant_operand(node) ? node : NULL;
    if (node->op != OP_SELECT && node->op != OP_CONVERT && !op_is(node->op, OP_MOVES)) break;
    value = operand(node, node->op != OP_SELECT ? 0 : 1 + operand(node, 1)->is_constant);
  }
  return NULL;
}

static void find_cancelling_bias(Search *s, const Node *sum) {
  const Node *source = biased_source(operand(sum, 0));
  if (!source || source != biased_source(operand(sum, 1)) || !is_short_ending(s, source) || !is_short_ending(s, sum))
    return;
  if (!s->hazards[source->id].reason) s->hazards[source->id].reason = WHY_CANCELLING_BIAS;
}

/* ---- Products */

/* Whether it is never negative, and may span more octaves than float16 has: a power, a magnitude or a probability. */
static bool is_wide(const Value *value, bool counts_probabilities, int depth) {
  enum { DEEPEST = 8 };
  const Node *node = value->node;
  if (!node || value->is_constant || depth == DEEPEST) return false;
  switch (node->op) {
    case OP_EXP:
    case OP_LOGISTIC:
    case OP_SOFTMAX: return counts_probabilities;
    case OP_ABS: return dtype_kind(dtype_of(operand(node, 0))) == KIND_COMPLEX;
    case OP_HYPOT:
    case OP_POWER: return true;
    case OP_MULTIPLY:
      if (operand(node, 0) == operand(node, 1)) return true;
      break;
    case OP_ADD:
    case OP_CONVERT:
    case OP_DIVIDE:
    case OP_REDUCE:
    case OP_SQRT: break;
    default:
      if (!op_is(node->op, OP_MOVES)) return false;
  }
  FOR_EACH (input, node->operands) {
    if (!input->is_constant) return is_wide(input, counts_probabilities, depth + 1);
  }
  return false;
}

/* A filter bank over a spectrum, or a step of a hidden Markov model. Their small results count as much as the large. */
static bool sums_wide_values(Search *s, const Node *product) {
  bool is_logged = goes(s, product, TO_LOGARITHM);
  if (!is_logged && !goes(s, product, TO_USER)) return false;
  for (int side = 0; side < 2; side++) {
    const Value *other = operand(product, 1 - side);
    if (!is_wide(operand(product, side), is_logged, 0)) continue;
    if (other->is_constant ? range_of(s->ranges, other).low >= 0 : is_logged) return true;
  }
  return false;
}

/* Whether it is made of whole numbers by moves, comparisons and conversions, which a glance can tell. */
static bool is_plainly_whole(Search *s, const Value *value) {
  const Value *source = strip_moves(value);
  if (source->is_constant) return range_of(s->ranges, source).is_whole;
  bool is_chosen = made_by(source, OP_SELECT) || made_by(source, OP_SIGN);
  return !dtype_is_float(dtype_of(source)) || (is_chosen && range_of(s->ranges, source).is_whole);
}

/* Float16 holds every whole number only up to 2,048. */
static bool counts(Search *s, const Node *product) {
  enum { LARGEST_EXACT = 2048 };
  bool is_cast = goes(s, product, TO_INTEGER);
  if (!is_cast && !goes(s, product, TO_USER)) return false;
  int data = operand(product, 0)->is_constant ? 1 : 0; /* first, which spares most layers a pass over their weights */
  bool is_whole = is_plainly_whole(s, operand(product, data));
  if (!is_cast && !is_whole) return false;
  bool is_other_whole = is_plainly_whole(s, operand(product, 1 - data));
  if (is_cast ? !is_whole && !is_other_whole : !is_other_whole) return false;
  return range_peak(range_of(s->ranges, result(product, 0))) > LARGEST_EXACT;
}

static Hazard hazard_of_product(Search *s, const Node *product) {
  if (sums_wide_values(s, product)) return (Hazard){WHY_SMALL_TERMS};
  if (counts(s, product)) return (Hazard){WHY_LARGE_COUNTS, true};
  return (Hazard){0};
}

/* ---- The search */

/* In float16, a probability below 6e-8 is 0, and so is the logarithm of one above 0.9998. */
static bool returns_probabilities(const Search *s, const Node *node) {
  if (!is_short_ending(s, node)) return false;
  if (node->op == OP_SOFTMAX || node->op == OP_LOGISTIC) return goes(s, node, TO_USER | TO_RESULT | TO_RANKING);
  return node->op == OP_LOG_SOFTMAX || (node->op == OP_TANH && goes(s, node, TO_RANKING));
}

/* The matrix that is inverted, and the features that it is made of, from the NPU's last product on. */
static bool is_factored(const Search *s, const Node *node) {
  if (!op_is(node->op, OP_ELEMENTWISE)) return is_product(node) && goes(s, node, TO_SOLVE);
  return goes(s, node, TO_SOLVE) || (goes(s, node, TO_GRAM) && is_short_ending(s, node));
}

static void examine(Search *s, const Node *node) {
  Hazard *hazard = &s->hazards[node->id];
  bool is_sum = node->op == OP_ADD || node->op == OP_SUBTRACT;
  if (is_sum && find_small_step(s, node)) return;
  if (!s->is_rounded[result(node, 0)->id]) return;
  if (is_factored(s, node)) {
    *hazard = (Hazard){WHY_FACTORED};
  } else if (is_sum) {
    find_offset(s, node);
    find_decaying_state(s, node);
    find_cancelling_bias(s, node);
  } else if (is_product(node)) {
    *hazard = hazard_of_product(s, node);
  } else if (returns_probabilities(s, node)) {
    *hazard = (Hazard){WHY_PROBABILITIES};
  } else if (node->op != OP_LOGISTIC && s->has_exposed_tail[node->id] && is_short_ending(s, node)) {
    *hazard = (Hazard){WHY_ACTIVATION_TAIL};
  }
}

const Hazard *find_hazards(Arena *arena, const Region *region) {
  Search s = {arena,
              region,
              ranges_create(arena, region),
              region_count_uses(arena, region),
              find_exposed_tails(arena, region),
              NEW_ARRAY(arena, unsigned, region->value_count),
              NEW_ARRAY(arena, bool, region->value_count),
              NEW_ARRAY(arena, bool, region->value_count),
              NEW_ARRAY(arena, Hazard, region->nodes.count)};
  find_destinations(&s);
  FOR_EACH (param, region->params) s.is_state[param->id] = true;
  FOR_EACH (node, region->nodes) {
    bool is_rounded = node_multiply_adds(node) > 0;
    FOR_EACH (value, node->operands) is_rounded |= s.is_rounded[value->id];
    FOR_EACH (value, node->results) s.is_rounded[value->id] = is_rounded && !value->is_constant;
    if (makes_model_floats(node) && !result(node, 0)->is_constant) examine(&s, node);
  }
  return s.hazards;
}
