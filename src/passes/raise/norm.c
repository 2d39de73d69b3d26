/* Finds means and norms. A norm is first raised bare, and then takes in the scale and the bias that follow it. */
#include <math.h>

#include "passes/match.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"

typedef struct {
  Op op;
  View input;
  Access within;
  double epsilon;
  double ratio; /* of the program's variance to the mean square: not 1 after ddof=1, or a sum in place of the mean */
  Product rest; /* what the normalised input is multiplied by */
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

/* A factor of 1 / sqrt(variance + epsilon), by rsqrt, sqrt or power */
static bool match_inverse_deviation(const Factor *factor, Normalisation *n) {
  View sum;
  double exponent = 0;
  if (!match_unary(&factor->view, factor->divides ? OP_SQRT : OP_RSQRT, &sum) &&
      !(match_with_number(&factor->view, OP_POWER, &sum, &exponent) && exponent == (factor->divides ? 0.5 : -0.5))) {
    return false;
  }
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

bool raise_norm(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_MULTIPLY && node->op != OP_DIVIDE) return false;
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  Normalisation n;
  if (!match_norm(&view, &n) || is_raised_earlier(&view, &n)) return false;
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

enum { MAX_STEPS = 4 };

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
  if (!narrow_to_axes(&term, &affine->norm, axes) || (axes.count > 1 && access_repeats(&term.access))) return false;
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
