/* Finds activations by their values. Programs write them in endless ways, and exact GELU alone arrives as a different
 * 60-op polynomial from each JAX release, so a curve is compared with each known function: on a fine grid, at every
 * magnitude, at the infinities and NaN, around each number in the curve, and wherever one of its steps turns. */
#include <float.h>
#include <math.h>

#include "passes/match.h"
#include "passes/raise/curve.h"
#include "passes/raise/rules.h"

/* How many times a curve is extended: 1 / (1 + exp(-x)) takes 4, and a convert one more. */
enum { MOST_EXTENSIONS = 5 };

enum { GRID_REACH = 12, GRID_STEPS = 128, MOST_HALVINGS = 20 };

typedef struct Activation {
  double (*at)(double x, double parameter);
  const Value *(*build)(Builder *b, const struct Activation *self, const Curve *curve, const Value *x);
  Op op;            /* the raised op, if there is one */
  Op telltale;      /* an op that the curve must have */
  double parameter; /* unless `gauge` is set */
  float gauge;      /* the x at which the curve's value is minus the parameter */
} Activation;

/* ---- The functions */

static double logistic(double x, double sign) {
  return 1 / (1 + exp(-sign * x));
}

static double silu(double x, double unused) {
  (void)unused;
  return x * logistic(x, 1);
}

static double gelu(double x, double is_approximate) {
  if (is_approximate != 0) return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  return 0.5 * x * erfc(-x * M_SQRT1_2);
}

static double hard_swish(double x, double unused) {
  (void)unused;
  return x * fmin(fmax(x + 3, 0), 6) / 6;
}

static double complementary_error(double x, double unused) {
  (void)unused;
  return erfc(x);
}

static double softplus(double x, double unused) {
  (void)unused;
  return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double elu(double x, double alpha) {
  return x > 0 ? x : alpha * expm1(x);
}

static double leaky_relu(double x, double slope) {
  return x > slope * x ? x : slope * x;
}

/* ---- What replaces them */

static double parameter_of(const Activation *activation, const Curve *curve) {
  return activation->gauge != 0 ? -curve_at(curve, activation->gauge) : activation->parameter;
}

/* The curve is its decomposition, so the host still gives the program's own bits. */
static const Value *build_raised(Builder *b, const Activation *self, const Curve *curve, const Value *x) {
  Attr form = self->op == OP_ELU ? FLOAT_ATTR(SCALE, parameter_of(self, curve))
                                 : INT_ATTR(IS_APPROXIMATE, self->parameter != 0);
  Attrs attrs = self->op == OP_GELU || self->op == OP_ELU ? (Attrs){1, &form} : NO_ATTRS;
  return result(build_node(b, self->op, VALUES(x), attrs, REGIONS(curve_region(b->arena, curve)), TYPES(x->type)), 0);
}

static const Value *build_logistic(Builder *b, const Activation *self, const Curve *curve, const Value *x) {
  (void)curve;
  return build_unary(b, OP_LOGISTIC, self->parameter < 0 ? build_unary(b, OP_NEGATE, x) : x);
}

/* max(x, slope * x) */
static const Value *build_leaky_relu(Builder *b, const Activation *self, const Curve *curve, const Value *x) {
  return build_binary(b, OP_MAX, x, build_with_number(b, OP_MULTIPLY, x, parameter_of(self, curve)));
}

/* In 16 bits the two GELUs are within rounding of each other, and the tanh tells them apart. */
static const Activation ACTIVATIONS[] = {
    {logistic, build_logistic, OP_COUNT, OP_EXP, 1},
    {logistic, build_logistic, OP_COUNT, OP_EXP, -1},
    {silu, build_raised, OP_SILU, OP_COUNT},
    {gelu, build_raised, OP_GELU, OP_TANH, 1},
    {gelu, build_raised, OP_GELU, OP_COUNT, 0},
    {hard_swish, build_raised, OP_HARD_SWISH, OP_COUNT},
    {complementary_error, build_raised, OP_ERFC, OP_SELECT},
    {softplus, build_raised, OP_SOFTPLUS, OP_SELECT},
    {elu, build_raised, OP_ELU, OP_SELECT, .gauge = -INFINITY},
    {leaky_relu, build_leaky_relu, OP_COUNT, OP_SELECT, .gauge = -1},
};

/* ---- Comparing */

/* That `curve` is `activation`, within a relative error of `slack`. */
typedef struct {
  const Curve *curve;
  const Activation *activation;
  double parameter, slack;
} Hypothesis;

/* The formulas for a raised op suffer cancellation at negative x, as x * (1 + erf(x / sqrt(2))) does at -5, which
 * leaves an error in proportion to x. An activation with no raised op replaces the curve on the host too, so it must
 * agree to the last bits even where it is tiny. */
static bool agrees_at(const Hypothesis *hypothesis, float x) {
  double expected = hypothesis->activation->at(x, hypothesis->parameter);
  double found = curve_at(hypothesis->curve, x);
  if (!isfinite((float)expected) || isnan(found)) return isnan(expected) ? isnan(found) : (float)expected == found;
  double size = fabs(expected);
  if (hypothesis->activation->op != OP_COUNT && fabsf(x) <= GRID_REACH) size = fmax(size, fmin(fabsf(x), 1) / 2);
  double underflow = FLT_MIN * fmax(fmin(fabsf(x), FLT_MAX_EXP), 1); /* x / (1 + exp(-x)) is 0 from -88.7 on */
  return fabs(found - expected) <= hypothesis->slack * size + underflow;
}

static bool agrees_at_both_signs(const Hypothesis *hypothesis, float x) {
  return agrees_at(hypothesis, x) && agrees_at(hypothesis, -x);
}

/* A band or a bump lies where some step turns, as x - 90 does in where(abs(x - 90) < 5, 90, x). Halving closes in on
 * each such place, and so passes through the band. */
static bool agrees_between(const Hypothesis *hypothesis, float x, float y, int halvings) {
  if (!halvings || !curve_turns_between(hypothesis->curve, x, y)) return true;
  float middle = (x + y) / 2;
  return agrees_at(hypothesis, middle) && agrees_between(hypothesis, x, middle, halvings - 1) &&
         agrees_between(hypothesis, middle, y, halvings - 1);
}

/* From x to 2 * x, and from -x to -2 * x. */
static bool agrees_in_octave(const Hypothesis *hypothesis, float x) {
  return agrees_at_both_signs(hypothesis, x) && agrees_between(hypothesis, x, 2 * x, MOST_HALVINGS) &&
         agrees_between(hypothesis, -x, -2 * x, MOST_HALVINGS);
}

static bool agrees(const Hypothesis *hypothesis) {
  if (!agrees_at_both_signs(hypothesis, 2) || !agrees_at_both_signs(hypothesis, INFINITY) ||
      !agrees_at(hypothesis, NAN))
    return false;
  for (int i = 0; i <= GRID_REACH * GRID_STEPS; i++) {
    if (!agrees_at_both_signs(hypothesis, (float)i / GRID_STEPS)) return false;
  }
  for (int exponent = -100; exponent <= 120; exponent++) {
    if (!agrees_in_octave(hypothesis, ldexpf(1, exponent))) return false;
  }
  FOR_EACH (step, *hypothesis->curve) {
    if (step.is_number && fabsf(step.number) < 0x1p120F &&
        !(agrees_at_both_signs(hypothesis, step.number) &&
          agrees_at_both_signs(hypothesis, nextafterf(step.number, 0)) &&
          agrees_at_both_signs(hypothesis, nextafterf(step.number, 2 * step.number)))) {
      return false;
    }
  }
  return true;
}

static const Activation *identify(const Curve *curve) {
  double slack = 0; /* the curve's numbers were rounded to their types */
  FOR_EACH (step, *curve) {
    if (step.is_number) slack = fmax(slack, 2 * rounding_slack(dtype_of(step.value)));
  }
  for (int i = 0; i < COUNT_OF(ACTIVATIONS); i++) {
    const Activation *activation = &ACTIVATIONS[i];
    if (activation->telltale != OP_COUNT && !curve_has(curve, activation->telltale)) continue;
    Hypothesis hypothesis = {curve, activation, parameter_of(activation, curve), rounding_slack(DT_F32)};
    if (activation->op != OP_COUNT) hypothesis.slack = fmax(hypothesis.slack, slack);
    if (agrees(&hypothesis)) return activation;
  }
  return NULL;
}

/* Whether a step has been raised to `op` already, so that the rest of the curve changes it by less than rounding. */
static bool is_raised_earlier(const Rewriter *rewriter, const Curve *curve, Op op) {
  for (int i = 1; i < curve->count; i++) {
    if (made_by(rewritten(rewriter, curve->at[i].value), op)) return true;
  }
  return false;
}

bool raise_activation(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_MULTIPLY && node->op != OP_DIVIDE && node->op != OP_SELECT && node->op != OP_ADD) return false;
  const Value *root = result(node, 0);
  Curve curve;
  curve_begin(&curve, root);
  for (int i = 0; i < MOST_EXTENSIONS && curve_extend(&curve); i++) {
    const Activation *found = dtype_of(curve.input) == dtype_of(root) ? identify(&curve) : NULL;
    if (!found) continue;
    if (is_raised_earlier(rewriter, &curve, found->op)) return false;
    const Value *x = rewritten(rewriter, curve.input);
    return rewrite_replace(rewriter, root, found->build(&rewriter->builder, found, &curve, x));
  }
  return false;
}
