/* Finds means and norms. A norm is first raised bare, and then takes in the scale and the bias that follow it. */
#include <math.h>

#include "passes/match.h"
#include "passes/raise/normalizers.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"

typedef struct {
  View view;
  bool is_subtracted;
} Term;

/* A sum of one or two terms. */
typedef struct {
  int count;
  Term at[2];
} Terms;

typedef struct {
  Op op;
  View input;
  Access within;
  double epsilon;
  double ratio; /* of the program's variance to the mean square: not 1 after ddof=1, or a sum in place of the mean */
  Product rest; /* what the normalised input is multiplied by */
  Terms shifts; /* what is added to that, where the program mixes it with the mean */
} Normalisation;

static bool is_nearly_one(double number, DType dtype) {
  return fabs(number - 1) <= rounding_slack(dtype);
}

/* c * sum(terms)  ->  ratio * mean(terms) */
static bool match_scaled_mean(const View *view, View *terms, Access *within, double *ratio) {
  Product product;
  if (!match_product(view, NULL, &product) || product.count != 1 || product.at[0].divides ||
      !match_reduction(&product.at[0].view, OP_ADD, terms, within)) {
    return false;
  }
  *ratio = product.coefficient * (double)reduced_count(within);
  if (is_nearly_one(*ratio, dtype_of(view->value))) *ratio = 1;
  return *ratio > 0 && isfinite(*ratio);
}

static bool is_mean_of(const View *view, const View *x, const Access *within) {
  View terms;
  Access over;
  double ratio = 0;
  return match_scaled_mean(view, &terms, &over, &ratio) && ratio == 1 && view_equal(&terms, x) &&
         access_equal(&over, within);
}

/* x * x, x ** 2, or either of abs(x) */
static bool match_square(const View *view, View *x) {
  View other;
  double exponent = 0;
  bool is_square = (match_binary(view, OP_MULTIPLY, x, &other) && view_equal(x, &other)) ||
                   (match_with_number(view, OP_POWER, x, &exponent) && exponent == 2);
  if (is_square) match_unary(x, OP_ABS, x);
  return is_square;
}

/* x - mean(x)  ->  x */
static bool match_centred(const View *view, const Access *within, View *x) {
  View mean;
  return match_binary(view, OP_SUBTRACT, x, &mean) && is_mean_of(&mean, x, within);
}

static bool match_mean_square(const View *view, Normalisation *n) {
  View squares;
  return match_scaled_mean(view, &squares, &n->within, &n->ratio) && match_square(&squares, &n->input);
}

/* mean((x - mean(x))^2), mean(x^2) - mean(x)^2, or for an RMS norm mean(x^2). Any may be kept from going below 0. */
static bool match_variance(View view, Normalisation *n) {
  View left;
  View right;
  double floor = 0;
  if (match_with_number(&view, OP_MAX, &left, &floor) && floor == 0) view = left;
  n->op = OP_LAYER_NORM;
  if (match_binary(&view, OP_SUBTRACT, &left, &right)) {
    View mean;
    return match_mean_square(&left, n) && n->ratio == 1 && match_square(&right, &mean) &&
           is_mean_of(&mean, &n->input, &n->within);
  }
  if (!match_mean_square(&view, n)) return false;
  if (match_centred(&n->input, &n->within, &left)) {
    n->input = left;
  } else {
    n->op = OP_RMS_NORM;
  }
  return true;
}

/* sqrt(1 / x)  ->  x */
static bool match_root_of_reciprocal(const View *view, View *x) {
  View quotient;
  View one;
  return match_unary(view, OP_SQRT, &quotient) && match_binary(&quotient, OP_DIVIDE, &one, x) &&
         is_splat_of(one.value, 1);
}

/* A factor of 1 / sqrt(x), by rsqrt, sqrt or power  ->  x */
static bool match_inverse_root(const Factor *factor, View *x) {
  const View *view = &factor->view;
  double exponent = 0;
  if (match_with_number(view, OP_POWER, x, &exponent)) return exponent == (factor->divides ? 0.5 : -0.5);
  if (factor->divides) return match_unary(view, OP_SQRT, x);
  return match_unary(view, OP_RSQRT, x) || match_root_of_reciprocal(view, x);
}

/* A factor of 1 / sqrt(variance + epsilon) */
static bool match_inverse_deviation(const Factor *factor, Normalisation *n) {
  View sum;
  if (!match_inverse_root(factor, &sum)) return false;
  if (!match_with_number(&sum, OP_ADD, &sum, &n->epsilon)) n->epsilon = 0;
  return n->epsilon >= 0 && isfinite(n->epsilon) && match_variance(sum, n);
}

static bool is_numerator(const Factor *factor, const Normalisation *n) {
  if (factor->divides) return false;
  if (n->op == OP_RMS_NORM) return view_equal(&factor->view, &n->input);
  View x;
  return match_centred(&factor->view, &n->within, &x) && view_equal(&x, &n->input);
}

/* Takes `deviation` and the numerator that belongs to it out of the product at `root`. */
static bool match_rest(const View *root, const Factor *deviation, Normalisation *n) {
  if (!match_product(root, &n->input, &n->rest)) return false;
  bool has_numerator = false;
  bool has_deviation = false;
  for (int i = n->rest.count - 1; i >= 0; i--) {
    Factor factor = n->rest.at[i];
    if (!has_deviation && view_equal(&factor.view, &deviation->view) && factor.divides == deviation->divides) {
      has_deviation = true;
    } else if (!has_numerator && is_numerator(&factor, n)) {
      has_numerator = true;
    } else {
      continue;
    }
    product_remove(&n->rest, i);
  }
  return has_numerator && has_deviation;
}

/* (x - mean(x)) / sqrt(variance(x) + epsilon) or x / sqrt(mean(x^2) + epsilon), among any other factors */
static bool match_norm(const View *root, Normalisation *n) {
  Product product;
  if (!match_product(root, NULL, &product)) return false;
  FOR_EACH (factor, product) {
    if (match_inverse_deviation(&factor, n) && match_rest(root, &factor, n)) return true;
  }
  return false;
}

/* Whether an operand of `root` already holds the whole of the norm `n`, and so has been raised. */
static bool is_raised_earlier(const View *root, const Normalisation *n) {
  for (int i = 0; i < 2; i++) {
    View part = view_operand(root, i);
    Normalisation inner;
    if (match_norm(&part, &inner) && view_equal(&inner.input, &n->input)) return true;
  }
  return false;
}

/* ---- A layer norm with the product multiplied out: x * s + (bias - mean(x) * s), where s holds 1 / deviation */

static Term without_negation(Term term) {
  if (match_unary(&term.view, OP_NEGATE, &term.view)) term.is_subtracted = !term.is_subtracted;
  return term;
}

/* The two terms of a + b or a - b, with the sign of `sum` applied to them. Anything else is one term. */
static Terms terms_of(Term sum) {
  bool is_difference = made_by(sum.view.value, OP_SUBTRACT);
  Term left = sum;
  Term right = sum;
  if (!match_binary(&sum.view, is_difference ? OP_SUBTRACT : OP_ADD, &left.view, &right.view)) {
    return (Terms){1, {without_negation(sum)}};
  }
  if (is_difference) right.is_subtracted = !right.is_subtracted;
  return (Terms){2, {without_negation(left), without_negation(right)}};
}

static bool remove_factor(Product *product, const Factor *unwanted) {
  FOR_EACH (factor, *product) {
    if (factor.divides != unwanted->divides || !view_equal(&factor.view, &unwanted->view)) continue;
    product_remove(product, factor_index);
    return true;
  }
  return false;
}

/* Whether `term` is -mean(x) times `deviation` and the rest of the norm `n`. */
static bool is_scaled_negative_mean(const Term *term, const Factor *deviation, const Normalisation *n) {
  Product product;
  if (!match_product(&term->view, NULL, &product) || !remove_factor(&product, deviation)) return false;
  FOR_EACH (factor, n->rest) {
    if (!remove_factor(&product, &factor)) return false;
  }
  if (product.count != 1 || product.at[0].divides) return false;
  Term mean = without_negation((Term){product.at[0].view, term->is_subtracted});
  View summed;
  Access within;
  double ratio = 0;
  if (!match_scaled_mean(&mean.view, &summed, &within, &ratio)) return false;
  ratio *= product.coefficient / n->rest.coefficient;
  return is_nearly_one(mean.is_subtracted ? ratio : -ratio, dtype_of(term->view.value)) &&
         view_equal(&summed, &n->input) && access_equal(&within, &n->within);
}

/* x * s and -mean(x) * s, in this order */
static bool match_norm_terms(const Term *of_input, const Term *of_mean, Normalisation *n) {
  Product product;
  if (!match_product(&of_input->view, NULL, &product)) return false;
  FOR_EACH (deviation, product) {
    if (!match_inverse_deviation(&deviation, n) || n->op != OP_LAYER_NORM) continue;
    if (!match_product(&of_input->view, &n->input, &n->rest) || !remove_factor(&n->rest, &deviation) ||
        !remove_factor(&n->rest, &(Factor){n->input})) {
      continue;
    }
    if (of_input->is_subtracted) n->rest.coefficient = -n->rest.coefficient;
    if (is_scaled_negative_mean(of_mean, &deviation, n)) return true;
  }
  return false;
}

static void add_other_terms(Terms *shifts, const Terms *terms, int used) {
  FOR_EACH (term, *terms) {
    if (term_index != used) shifts->at[shifts->count++] = term;
  }
}

/* Each operand of `root` holds one of the norm's two terms, and at most one more. */
static bool match_expanded_norm(const View *root, Normalisation *n) {
  Terms left = terms_of((Term){view_operand(root, 0)});
  Terms right = terms_of((Term){view_operand(root, 1), .is_subtracted = made_by(root->value, OP_SUBTRACT) != NULL});
  FOR_EACH (a, left) {
    FOR_EACH (b, right) {
      if (!match_norm_terms(&a, &b, n) && !match_norm_terms(&b, &a, n)) continue;
      add_other_terms(&n->shifts, &left, a_index);
      add_other_terms(&n->shifts, &right, b_index);
      return true;
    }
  }
  return false;
}

/* ---- Either form */

static bool match_norm_root(const View *root, Normalisation *n) {
  n->shifts.count = 0;
  if (made_by(root->value, OP_ADD) || made_by(root->value, OP_SUBTRACT)) return match_expanded_norm(root, n);
  bool is_product_root = made_by(root->value, OP_MULTIPLY) || made_by(root->value, OP_DIVIDE);
  return is_product_root && match_norm(root, n) && !is_raised_earlier(root, n);
}

bool find_norm(const View *root, Normalizer *found) {
  Normalisation n;
  if (!match_norm_root(root, &n)) return false;
  *found = (Normalizer){n.op, {1, {n.input.value}}};
  FOR_EACH (factor, n.rest) found->operands.at[found->operands.count++] = factor.view.value;
  FOR_EACH (shift, n.shifts) found->operands.at[found->operands.count++] = shift.view.value;
  return true;
}

bool raise_norm(Rewriter *rewriter, const Node *node) {
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  Normalisation n;
  if (!match_norm_root(&view, &n)) return false;
  Builder *b = &rewriter->builder;
  Dims axes;
  Dims shape = shape_for_reduction(&n.within, shape_of(root), &axes);
  Type type = {wider_float(dtype_of(root), n.input.dtype), shape_of(root)};
  const Value *y = build_view(rewriter, &n.input, (Type){type.dtype, VIEW(shape)});
  Norm norm = {VIEW(axes), n.epsilon / n.ratio};
  y = build_reshape(b, n.op == OP_LAYER_NORM ? build_layer_norm(b, y, norm) : build_rms_norm(b, y, norm), type.shape);
  y = build_with_number(b, OP_MULTIPLY, y, n.rest.coefficient / sqrt(n.ratio));
  FOR_EACH (factor, n.rest) {
    y = build_binary(b, factor.divides ? OP_DIVIDE : OP_MULTIPLY, y, build_view(rewriter, &factor.view, type));
  }
  FOR_EACH (shift, n.shifts) {
    y = build_binary(b, shift.is_subtracted ? OP_SUBTRACT : OP_ADD, y, build_view(rewriter, &shift.view, type));
  }
  return replace_root(rewriter, root, y);
}

/* sum(x) / count, or sum(x) * (1 / count) */
bool raise_mean(Rewriter *rewriter, const Node *node) {
  const Value *root = result(node, 0);
  View sum = view_root(rewriter, root);
  double factor = 1;
  if (!peel_scale(&sum, &factor) || !is_reduction(sum.value->node, OP_ADD)) return false;
  const Value *x = operand(sum.value->node, 0);
  int64_t count = elements_of(x) / elements_of(sum.value);
  if (count < 2 || !is_nearly_one(factor * (double)count, dtype_of(root))) return false;
  Builder *b = &rewriter->builder;
  const Value *mean = build_mean(b, rewritten(rewriter, x), node_ints(sum.value->node, ATTR_AXES));
  return replace_root(rewriter, root, build_access(b, mean, &sum.access, shape_of(root)));
}

/* ---- Scales and biases */

enum { MAX_STEPS = 4, LONGEST_REPEATED_SCALE = 8192 };

/* A bare norm and the multiplies and adds after it, whose other operands are seen from the norm's own index space. */
typedef struct {
  View norm;
  int count;
  Op ops[MAX_STEPS];
  View operands[MAX_STEPS];
} Affine;

/* Whether `term`, applied by `op`, can be the next part of the norm's scale or bias. If so it becomes that. */
static bool add_step(Affine *affine, Op op, View term) {
  const Node *norm = affine->norm.value->node;
  Ints axes = node_ints(norm, ATTR_AXES);
  if (op == OP_ADD && norm->op == OP_RMS_NORM) return false;
  bool has_bias = false;
  for (int i = 0; i < affine->count; i++) {
    has_bias |= affine->ops[i] == OP_ADD;
    if (has_bias && (op == OP_ADD || !affine->operands[i].value->is_constant || !term.value->is_constant)) return false;
  }
  /* A constant scale is not mixed with what varies, such as the residual of a single row. */
  if (affine->count && affine->operands[0].value->is_constant && !term.value->is_constant) return false;
  /* Nor is a scale by channel spread over a whole image. */
  if (!narrow_to_axes(&term, &affine->norm, axes)) return false;
  if (access_repeats(&term.access) && (axes.count > 1 || access_points(&term.access) > LONGEST_REPEATED_SCALE))
    return false;
  affine->ops[affine->count] = op;
  affine->operands[affine->count++] = term;
  return true;
}

static bool match_affine(const View *view, int depth, Affine *found) {
  const Node *node = view->value->node;
  if (!node || view->is_shared) return false;
  if (node->op == OP_LAYER_NORM || node->op == OP_RMS_NORM) {
    *found = (Affine){*view};
    return node->operands.count == 1;
  }
  if ((node->op != OP_MULTIPLY && node->op != OP_ADD) || depth == MAX_STEPS) return false;
  for (int i = 0; i < 2; i++) {
    View inner = view_operand(view, i);
    if (match_affine(&inner, depth + 1, found) && add_step(found, node->op, view_operand(view, 1 - i))) return true;
  }
  return false;
}

/* norm(x) * scale + bias  ->  norm(x, scale, bias) */
bool absorb_into_norm(Rewriter *rewriter, const Node *node) {
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  Affine affine;
  if (!match_affine(&view, 0, &affine) || affine.count == 0) return false;
  Builder *b = &rewriter->builder;
  const Node *bare = affine.norm.value->node;
  Norm norm = node_norm(bare);
  Dims shape = dims_pick(shape_of(affine.norm.value), norm.axes);
  Type type = {wider_float(dtype_of(root), dtype_of(affine.norm.value)), VIEW(shape)};
  for (int i = 0; i < affine.count; i++) {
    const Value *vector = build_view(rewriter, &affine.operands[i], type);
    if (affine.ops[i] == OP_ADD) {
      norm.bias = vector;
    } else {
      norm.scale = norm.scale ? build_binary(b, OP_MULTIPLY, norm.scale, vector) : vector;
      if (norm.bias) norm.bias = build_binary(b, OP_MULTIPLY, norm.bias, vector);
    }
  }
  b->location = bare->location;
  const Value *x = build_convert(b, rewritten(rewriter, operand(bare, 0)), type.dtype);
  const Value *y = bare->op == OP_LAYER_NORM ? build_layer_norm(b, x, norm) : build_rms_norm(b, x, norm);
  return replace_root(rewriter, root, build_access(b, y, &affine.norm.access, shape_of(root)));
}
