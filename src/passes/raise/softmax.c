/* Finds softmax and log-softmax, with the scales, biases and masks that lead into a softmax. */
#include <math.h>

#include "passes/bounds.h"
#include "passes/match.h"
#include "passes/quantized.h"
#include "passes/raise/normalizers.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"
#include "passes/ranges.h"

enum { MAX_TERMS = 4, FARTHEST_SCORES = 6 };

/* A fill this low gets no weight beside any ordinary logit. */
static const double HIGHEST_FILL = -1e4;
/* And one this low is left as it is by adding any score to it. */
static const double HIGHEST_ABSORBING_FILL = -1e15;

typedef struct {
  View view;
  double factor;    /* of a bias; or the fill of an inner mask */
  bool is_inverted; /* a mask that keeps the logits where it is false */
} Term;

/* Biases, or masks. */
typedef struct {
  int count;
  Term at[MAX_TERMS];
} Terms;

typedef struct {
  View input;
  Access within;
  Logits logits;
  Terms biases, masks;
  Terms inner_masks; /* those that a bias comes after */
} Softmax;

/* ---- The softmax itself */

static bool is_max_of(const View *peak, const View *x, const Access *within) {
  View terms;
  Access over;
  return match_reduction(peak, OP_MAX, &terms, &over) && view_equal(&terms, x) && access_equal(&over, within);
}

/* x - max(x)  ->  x */
static bool match_shift(const View *shifted, const Access *within, View *x) {
  View peak;
  return match_binary(shifted, OP_SUBTRACT, x, &peak) && is_max_of(&peak, x, within);
}

/* where(mask, x, number) */
static bool match_masked(const View *view, double number, View *mask, View *x) {
  return made_by(view->value, OP_SELECT) && is_splat_of(operand(view->value->node, 2), number) &&
         match_binary(view, OP_SELECT, mask, x);
}

/* Whether `terms` is exp(shifted). With `where=`, JAX zeroes once more the terms whose logits it has set to -inf. */
static bool is_exp_of(const View *terms, const View *shifted, const Access *within) {
  View exp = *terms;
  View mask;
  if (match_masked(terms, 0, &mask, &exp)) {
    View x;
    View earlier;
    if (!match_shift(shifted, within, &x) || !match_masked(&x, -INFINITY, &earlier, &x) ||
        !view_equal(&mask, &earlier)) {
      return false;
    }
  }
  return match_unary(&exp, OP_EXP, &exp) && view_equal(&exp, shifted);
}

static bool match_sum_of_exp(const View *total, const View *shifted, Access *within) {
  View terms;
  return match_reduction(total, OP_ADD, &terms, within) && is_exp_of(&terms, shifted, within);
}

/* exp(x - max(x)) / sum(exp(x - max(x))), or the same without the max */
static bool match_softmax(const View *root, Softmax *found) {
  if (!made_by(root->value, OP_DIVIDE) && !made_by(root->value, OP_MULTIPLY)) return false;
  Product product;
  if (!match_product(root, NULL, &product) || product.count != 2 || product.coefficient != 1) return false;
  const Factor *weights = &product.at[product.at[0].divides ? 1 : 0];
  const Factor *total = &product.at[product.at[0].divides ? 0 : 1];
  if (weights->divides || !total->divides) return false;
  View shifted;
  if (!match_unary(&weights->view, OP_EXP, &shifted) || !match_sum_of_exp(&total->view, &shifted, &found->within)) {
    return false;
  }
  found->logits.skips_max = !match_shift(&shifted, &found->within, &found->input);
  if (found->logits.skips_max) found->input = shifted;
  return true;
}

/* A shape in which the reduction has one axis. Fails if other axes lie between its dimensions. */
static bool choose_axis(const Access *within, Ints natural, Dims *shape, int *axis) {
  Dims axes;
  *shape = shape_for_reduction(within, natural, &axes);
  if (axes.count > 1) *shape = shape_for_reduction(within, INTS(1, access_points(within)), &axes);
  *axis = (int)axes.at[0];
  return axes.count == 1;
}

/* ---- What leads into it */

/* Whether `x` comes from a product of two activations, by scales, sums, selects and roundings alone. */
static bool leads_to_scores(const View *x, int depth) {
  const Node *node = x->value->node;
  if (!node || depth == FARTHEST_SCORES || access_repeats(&x->access)) return false;
  if (node->op == OP_DOT) return !operand(node, 0)->is_constant && !operand(node, 1)->is_constant;
  View inner = *x;
  double scale = 1;
  if (peel_scale(&inner, &scale)) return leads_to_scores(&inner, depth + 1);
  if (node->op != OP_ADD && node->op != OP_SUBTRACT && node->op != OP_SELECT && node->op != OP_QUANTIZE) return false;
  FOR_EACH (value, node->operands) {
    inner = view_through(x, value, &x->access);
    if (leads_to_scores(&inner, depth + 1)) return true;
  }
  return false;
}

static bool add_term(Terms *terms, Term term) {
  if (terms->count == MAX_TERMS) return false;
  terms->at[terms->count++] = term;
  return true;
}

/* An argument, or where(mask, a, b) of two constants. */
static bool is_given_or_chosen(const Value *value) {
  const Node *select = value->is_constant ? NULL : made_by(value, OP_SELECT);
  return !value->node || (select && operand(select, 1)->is_constant && operand(select, 2)->is_constant);
}

/* The bias of a dense layer is better left with its product, so a constant one is taken only from attention scores. */
static bool is_bias_of(const View *bias, const View *x) {
  if (leads_to_scores(x, 0)) return true;
  if (is_product(x->value->node) && is_given_or_chosen(bias->value)) return true;
  return access_repeats(&bias->access) && !access_repeats(&x->access) &&
         !(bias->value->is_constant && is_product(x->value->node));
}

/* x + bias, bias + x or x - bias  ->  x. A shift that keeps the logits in range, as in exp((x - max(x)) / t), stays
 * outside: scaled apart from x, it could overflow, or fail to cancel. */
static bool peel_bias(Softmax *s) {
  View left;
  View right;
  bool subtracts = made_by(s->input.value, OP_SUBTRACT);
  if (s->logits.scale > 1 || (subtracts && s->logits.skips_max) || s->inner_masks.count) return false;
  if (!match_binary(&s->input, subtracts ? OP_SUBTRACT : OP_ADD, &left, &right)) return false;
  bool is_right = is_bias_of(&right, &left);
  if (!is_right && (subtracts || !is_bias_of(&left, &right))) return false;
  double factor = subtracts ? -s->logits.scale : s->logits.scale;
  if (!add_term(&s->biases, (Term){is_right ? right : left, factor})) return false;
  s->input = is_right ? left : right;
  return true;
}

/* A fill this low becomes -inf when it is converted to `dtype` on its way to the softmax. */
static double overflow_point(DType dtype) {
  if (dtype == DT_F16) return -0x1.ffep15;
  return dtype == DT_BF16 ? -0x1.ffp127 : -INFINITY;
}

/* where(mask, x, fill) or where(mask, fill, x)  ->  x. A bias added after the mask moves the fill, so such a mask
 * becomes one more bias, where(mask, 0, fill), as for Hugging Face's GPT-2. */
static bool peel_mask(Softmax *s) {
  const Node *select = made_by(s->input.value, OP_SELECT);
  if (!select) return false;
  double fill = 0;
  bool keeps_if_true = match_splat(operand(select, 2), &fill);
  if (!keeps_if_true && !match_splat(operand(select, 1), &fill)) return false;
  fill = (float)(fill * s->logits.scale);
  if (fill <= overflow_point(s->input.dtype)) fill = -INFINITY;
  Term mask = {view_operand(&s->input, 0), fill, .is_inverted = !keeps_if_true};
  View kept = view_operand(&s->input, keeps_if_true ? 1 : 2);
  if (s->biases.count) {
    bool can_be_added = fill <= HIGHEST_ABSORBING_FILL && !s->inner_masks.count && leads_to_scores(&kept, 0);
    if (!can_be_added || !add_term(&s->inner_masks, mask)) return false;
  } else {
    if (!(fill <= HIGHEST_FILL) || (s->masks.count && fill != s->logits.fill) || !add_term(&s->masks, mask))
      return false;
    s->logits.fill = fill;
  }
  s->input = kept;
  return true;
}

static void peel_logits(Softmax *s) {
  while (peel_mask(s) || peel_bias(s) || peel_scale(&s->input, &s->logits.scale)) {
  }
}

bool find_softmax(const View *root, Normalizer *found) {
  Softmax s = {.logits.scale = 1};
  Dims shape;
  int axis = 0;
  if (!match_softmax(root, &s) || !choose_axis(&s.within, shape_of(root->value), &shape, &axis)) return false;
  *found = (Normalizer){OP_SOFTMAX, {1, {s.input.value}}};
  peel_logits(&s);
  /* A mask or a bias may hold numbers that no encoding can. A scale alone does no harm outside. */
  if (s.masks.count > 0 || s.biases.count > 0) found->operands.at[0] = s.input.value;
  FOR_EACH (bias, s.biases) found->operands.at[found->operands.count++] = bias.view.value;
  return true;
}

/* ---- A softmax that gives zeros for a row that is all -inf, as torch's attention does */

/* Takes any `not` off a condition, and returns whether that flipped it. */
static bool peel_negations(View *condition) {
  bool is_flipped = false;
  while (match_unary(condition, OP_NOT, condition)) is_flipped = !is_flipped;
  return is_flipped;
}

/* Whether `condition` is all(logits == -inf), or with `is_negated` its opposite, in any of their spellings. */
static bool tests_for_hidden_rows(View condition, bool is_negated, const Softmax *s) {
  if (peel_negations(&condition)) is_negated = !is_negated;
  View test;
  View logits;
  View bound;
  Access within;
  if (!match_reduction(&condition, is_negated ? OP_OR : OP_AND, &test, &within) || !access_equal(&within, &s->within))
    return false;
  if (peel_negations(&test)) is_negated = !is_negated;
  return match_binary(&test, OP_COMPARE, &logits, &bound) && is_splat_of(bound.value, -INFINITY) &&
         node_int(test.value->node, ATTR_DIRECTION) == (is_negated ? COMPARE_NE : COMPARE_EQ) &&
         view_equal(&logits, &s->input);
}

/* where(all(x == -inf), 0, softmax(x)). The softmax may be rounded, to a `grid`; every grid holds 0. */
static bool match_safe_softmax(const View *root, Softmax *found, Grid *grid) {
  const Node *select = made_by(root->value, OP_SELECT);
  if (!select) return false;
  bool keeps_if_true = is_splat_of(operand(select, 2), 0);
  if (!keeps_if_true && !is_splat_of(operand(select, 1), 0)) return false;
  View weights = view_operand(root, keeps_if_true ? 1 : 2);
  if (made_by(weights.value, OP_QUANTIZE)) {
    *grid = node_grid(weights.value->node);
    weights = view_operand(&weights, 0);
  }
  return match_softmax(&weights, found) && tests_for_hidden_rows(view_operand(root, 0), keeps_if_true, found);
}

/* As far as a safe softmax need care: a product could only overflow, and verification sees that. */
static bool is_finite(const Value *scores) {
  return is_product(scores->node) || made_by(scores, OP_QUANTIZE);
}

/* Whether `bias` times `factor` is a constant that is far above any fill. */
static bool hides_nothing(Arena *arena, const Value *bias, double factor) {
  if (!bias->is_constant) return false;
  Arena *scratch = arena_child(arena);
  Floats entries = evaluate_floats(scratch, bias);
  bool is_above = entries.count > 0;
  for (int64_t i = 0; is_above && i < entries.count; i++) is_above = entries.at[i] * factor > HIGHEST_FILL / 2;
  arena_clear(scratch);
  return is_above;
}

/* where(mask, softmax(where(mask, scores, fill)), 0), as Keras has it. Only a row that is all hidden needs the zeros.
 */
static bool match_zeroed_softmax(Arena *arena, const View *root, Softmax *found) {
  View mask;
  View weights;
  Softmax s = *found;
  if (!match_masked(root, 0, &mask, &weights) || !match_softmax(&weights, &s)) return false;
  peel_logits(&s);
  bool has_same_mask = s.masks.count == 1 && !s.masks.at[0].is_inverted && view_equal(&mask, &s.masks.at[0].view);
  if (!has_same_mask || s.inner_masks.count || !is_finite(s.input.value)) return false;
  FOR_EACH (bias, s.biases) {
    if (!hides_nothing(arena, bias.view.value, bias.factor)) return false;
  }
  *found = s;
  return true;
}

/* ---- Building */

/* Combines two terms at the smallest shape that holds both. The first may be NULL. */
static const Value *combine(Builder *b, Op op, const Value *x, const Value *y) {
  if (!x) return y;
  Dims all = dims_iota(rank_of(x));
  Dims shape = dims_from(shape_of(x));
  FOR_EACH (axis, all) shape.at[axis] = MAX(shape.at[axis], shape_of(y).at[axis]);
  x = build_broadcast(b, x, VIEW(all), VIEW(shape));
  return build_binary(b, op, x, build_broadcast(b, y, VIEW(all), VIEW(shape)));
}

static const Value *build_mask(Rewriter *rewriter, const Term *term, Ints shape) {
  const Value *mask = build_compact_view(rewriter, &term->view, (Type){DT_BOOL, shape});
  return term->is_inverted ? build_unary(&rewriter->builder, OP_NOT, mask) : mask;
}

static void build_terms(Rewriter *rewriter, Softmax *s, Type type) {
  Builder *b = &rewriter->builder;
  FOR_EACH (term, s->biases) {
    if (is_splat_of(term.view.value, 0)) continue; /* torch's attention adds one */
    const Value *bias = build_with_number(b, OP_MULTIPLY, build_compact_view(rewriter, &term.view, type), term.factor);
    s->logits.bias = combine(b, OP_ADD, s->logits.bias, bias);
  }
  FOR_EACH (term, s->inner_masks) {
    const Value *mask = build_mask(rewriter, &term, type.shape);
    Type own = {type.dtype, shape_of(mask)};
    const Value *bias = build_select(b, mask, build_splat(b, own, 0), build_splat(b, own, term.factor));
    s->logits.bias = combine(b, OP_ADD, s->logits.bias, bias);
  }
  FOR_EACH (term, s->masks)
    s->logits.mask = combine(b, OP_AND, s->logits.mask, build_mask(rewriter, &term, type.shape));
}

/* Scores are finite, so only the mask and the bias can hide a row. Returns which rows they leave visible, or NULL if
 * that is all, and makes them hide nothing of the others. */
static const Value *uncover_hidden_rows(Builder *b, Logits *logits, int axis) {
  const Value *visible = logits->mask;
  bool may_hide = logits->bias && !hides_nothing(b->arena, logits->bias, 1);
  if (may_hide) {
    const Value *lowest = build_splat(b, logits->bias->type, -INFINITY);
    visible = combine(b, OP_AND, visible, build_compare(b, COMPARE_NE, logits->bias, lowest));
  }
  if (!visible) return NULL;
  Dims shape = dims_from(shape_of(visible));
  shape.at[axis] = 1;
  visible = build_reshape(b, build_reduce(b, OP_OR, visible, INTS(axis), false), VIEW(shape));
  if (visible->is_constant && bounds_of_constant(b->arena, visible).low == 1) return NULL;
  if (logits->mask) logits->mask = combine(b, OP_OR, logits->mask, build_unary(b, OP_NOT, visible));
  if (may_hide) {
    Dims all = dims_iota(shape.count);
    FOR_EACH (size, shape_of(logits->bias)) shape.at[size_index] = MAX(shape.at[size_index], size);
    const Value *bias = build_broadcast(b, logits->bias, VIEW(all), VIEW(shape));
    logits->bias =
        build_select(b, build_broadcast(b, visible, VIEW(all), VIEW(shape)), bias, build_splat(b, bias->type, 0));
  }
  return visible;
}

bool raise_softmax(Rewriter *rewriter, const Node *node) {
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  Softmax s = {.logits.scale = 1};
  Dims shape;
  int axis = 0;
  Grid grid = {0};
  bool is_zeroed = match_zeroed_softmax(rewriter->builder.arena, &view, &s);
  bool is_safe = is_zeroed || match_safe_softmax(&view, &s, &grid);
  if (!(is_safe || match_softmax(&view, &s)) || !choose_axis(&s.within, shape_of(root), &shape, &axis)) return false;
  if (!is_zeroed) peel_logits(&s);
  if (is_safe && !is_zeroed && (!is_finite(s.input.value) || (s.masks.count && !isinf(s.logits.fill)))) return false;
  Type type = {wider_float(dtype_of(root), s.input.dtype), VIEW(shape)};
  FOR_EACH (term, s.biases) type.dtype = wider_float(type.dtype, term.view.dtype);
  const Value *x = build_view(rewriter, &s.input, type);
  build_terms(rewriter, &s, type);
  Builder *b = &rewriter->builder;
  const Value *visible = is_safe ? uncover_hidden_rows(b, &s.logits, axis) : NULL;
  const Value *y = build_softmax(b, x, axis, s.logits);
  if (is_safe) y = build_rounded(b, y, grid);
  return replace_root(rewriter, root, visible ? combine(b, OP_MULTIPLY, y, build_convert(b, visible, type.dtype)) : y);
}

/* log(sum(exp(x - max(x))))  ->  x */
static bool match_log_total(const View *view, View *x, Access *within) {
  View terms;
  View shifted;
  if (!match_unary(view, OP_LOG, &terms) || !match_reduction(&terms, OP_ADD, &terms, within)) return false;
  View mask;
  View exp = terms;
  match_masked(&terms, 0, &mask, &exp);
  return match_unary(&exp, OP_EXP, &shifted) && is_exp_of(&terms, &shifted, within) && match_shift(&shifted, within, x);
}

/* (x - max(x)) - log(sum(exp(x - max(x)))), or x - (max(x) + log(...)) */
static bool match_log_softmax(const View *root, View *x, Access *within) {
  View left;
  View right;
  View same;
  if (!match_binary(root, OP_SUBTRACT, &left, &right)) return false;
  if (match_log_total(&right, x, within)) return match_shift(&left, within, &same) && view_equal(&same, x);
  for (int i = 0; i < 2 && made_by(right.value, OP_ADD); i++) {
    View total = view_operand(&right, i);
    View peak = view_operand(&right, 1 - i);
    if (match_log_total(&total, x, within) && view_equal(&left, x) && is_max_of(&peak, x, within)) return true;
  }
  return false;
}

bool find_log_softmax(const View *root, Normalizer *found) {
  View x;
  Access within;
  Dims shape;
  int axis = 0;
  if (!match_log_softmax(root, &x, &within) || !choose_axis(&within, shape_of(root->value), &shape, &axis))
    return false;
  *found = (Normalizer){OP_LOG_SOFTMAX, {1, {x.value}}};
  return true;
}

bool raise_log_softmax(Rewriter *rewriter, const Node *node) {
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  View x;
  Access within;
  Dims shape;
  int axis = 0;
  if (!match_log_softmax(&view, &x, &within) || !choose_axis(&within, shape_of(root), &shape, &axis)) return false;
  const Value *input = build_view(rewriter, &x, (Type){wider_float(dtype_of(root), x.dtype), VIEW(shape)});
  return replace_root(rewriter, root, build_log_softmax(&rewriter->builder, input, axis));
}
