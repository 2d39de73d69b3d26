/* Grows a curve backwards from its output, evaluates it, and copies it into a region. */
#include "passes/raise/curve.h"

#include <math.h>

#include "passes/match.h"

void curve_begin(Curve *curve, const Value *output) {
  curve->input = output;
  curve->count = 0;
}

static float larger(float x, float y) {
  return x > y || isnan(x) ? x : y;
}

static float smaller(float x, float y) {
  return x < y || isnan(x) ? x : y;
}

/* False for an op that no activation is written with. */
static bool compute(const Node *node, const float x[3], float *y) {
  switch (node->op) {
    case OP_ABS: *y = fabsf(x[0]); return true;
    case OP_ADD: *y = x[0] + x[1]; return true;
    case OP_CLAMP: *y = smaller(larger(x[0], x[1]), x[2]); return true;
    case OP_COMPARE: *y = compare_holds((Direction)node_int(node, ATTR_DIRECTION), x[0], x[1]) ? 1 : 0; return true;
    case OP_CONVERT: *y = x[0]; return dtype_of(result(node, 0)) != DT_BOOL;
    case OP_DIVIDE: *y = x[0] / x[1]; return true;
    case OP_ERF: *y = erff(x[0]); return true;
    case OP_EXP: *y = expf(x[0]); return true;
    case OP_EXPM1: *y = expm1f(x[0]); return true;
    case OP_EXP2: *y = exp2f(x[0]); return true;
    case OP_FMA: *y = fmaf(x[0], x[1], x[2]); return true;
    case OP_LOG1P: *y = log1pf(x[0]); return true;
    case OP_LOGISTIC: *y = 1 / (1 + expf(-x[0])); return true;
    case OP_MAX: *y = larger(x[0], x[1]); return true;
    case OP_MIN: *y = smaller(x[0], x[1]); return true;
    case OP_MULTIPLY: *y = x[0] * x[1]; return true;
    case OP_NEGATE: *y = -x[0]; return true;
    case OP_POWER: *y = powf(x[0], x[1]); return true;
    case OP_SELECT: *y = x[0] != 0 ? x[1] : x[2]; return true;
    case OP_SUBTRACT: *y = x[0] - x[1]; return true;
    case OP_TANH: *y = tanhf(x[0]); return true;
    default: return false;
  }
}

static bool can_be_step(const Value *value) {
  float y = 0;
  return value->node && (is_model_float(dtype_of(value)) || dtype_of(value) == DT_BOOL) &&
         compute(value->node, (const float[3]){0}, &y) && !node_int(value->node, ATTR_TOTAL_ORDER);
}

static int find_step(const Curve *curve, int first, const Value *value) {
  while (first < curve->count && curve->at[first].value != value) first++;
  return first;
}

/* Puts `value` among the steps from `first` on, which wait their turn in descending order of id. */
static bool add_waiting(Curve *curve, int first, const Value *value) {
  if (find_step(curve, first, value) < curve->count) return true;
  if (curve->count == MAX_CURVE_STEPS) return false;
  int place = curve->count++;
  for (; place > first && curve->at[place - 1].value->id < value->id; place--) curve->at[place] = curve->at[place - 1];
  double number = 0;
  bool is_number = match_splat(value, &number);
  curve->at[place] = (Step){value, is_number, (float)number};
  return true;
}

/* The one step from `first` on that is no number, or -1. */
static int only_variable(const Curve *curve, int first) {
  int found = -1;
  for (int i = first; i < curve->count; i++) {
    if (curve->at[i].is_number) continue;
    if (found >= 0) return -1;
    found = i;
  }
  return found;
}

static void end_at(Curve *curve, int input) {
  curve->input = curve->at[input].value;
  curve->count--;
  for (int i = input; i < curve->count; i++) curve->at[i] = curve->at[i + 1];
  for (int i = 0; i < curve->count; i++) {
    Step *step = &curve->at[i];
    for (int j = 0; !step->is_number && j < step->value->node->operands.count; j++) {
      step->operands[j] = find_step(curve, i + 1, operand(step->value->node, j));
    }
  }
}

/* Ops are taken latest first, so when only one value is left waiting, every path to the output has met in it. */
bool curve_extend(Curve *curve) {
  const Value *input = curve->input;
  if (!add_waiting(curve, 0, input)) return false;
  for (int i = find_step(curve, 0, input); i < curve->count; i++) {
    Step step = curve->at[i];
    if (step.is_number) continue;
    if (!can_be_step(step.value)) return false;
    FOR_EACH (value, step.value->node->operands) {
      if (!add_waiting(curve, i + 1, value)) return false;
    }
    int last = only_variable(curve, i + 1);
    if (last < 0) continue;
    end_at(curve, last);
    return true;
  }
  return false;
}

bool curve_has(const Curve *curve, Op op) {
  FOR_EACH (step, *curve) {
    if (!step.is_number && step.value->node->op == op) return true;
  }
  return false;
}

static void compute_steps(const Curve *curve, float x, float values[MAX_CURVE_STEPS + 1]) {
  values[curve->count] = x;
  for (int i = curve->count - 1; i >= 0; i--) {
    const Step *step = &curve->at[i];
    values[i] = step->number;
    if (step->is_number) continue;
    float operands[3] = {0};
    for (int j = 0; j < step->value->node->operands.count; j++) operands[j] = values[step->operands[j]];
    compute(step->value->node, operands, &values[i]);
  }
}

float curve_at(const Curve *curve, float x) {
  float values[MAX_CURVE_STEPS + 1];
  compute_steps(curve, x, values);
  return values[0];
}

bool curve_turns_between(const Curve *curve, float x, float y) {
  float at_x[MAX_CURVE_STEPS + 1];
  float at_y[MAX_CURVE_STEPS + 1];
  compute_steps(curve, x, at_x);
  compute_steps(curve, y, at_y);
  FOR_EACH (step, *curve) {
    if ((at_x[step_index] > 0) != (at_y[step_index] > 0)) return true;
    bool picks = !step.is_number && (step.value->node->op == OP_MAX || step.value->node->op == OP_MIN);
    int first = step.operands[0];
    if (picks && (at_x[step_index] == at_x[first]) != (at_y[step_index] == at_y[first])) return true;
  }
  return false;
}

const Region *curve_region(Arena *arena, const Curve *curve) {
  Builder b = build_begin(arena, curve->at[0].value->node->location);
  const Value *values[MAX_CURVE_STEPS + 1];
  values[curve->count] = build_param(&b, curve->input->type);
  for (int i = curve->count - 1; i >= 0; i--) {
    const Step *step = &curve->at[i];
    if (step->is_number) {
      values[i] = build_splat(&b, step->value->type, step->number);
      continue;
    }
    const Value *operands[3];
    int count = step->value->node->operands.count;
    for (int j = 0; j < count; j++) operands[j] = values[step->operands[j]];
    values[i] = result(build_clone(&b, step->value->node, (Values){count, operands}), 0);
  }
  return build_end(&b, VALUES(values[0]));
}
