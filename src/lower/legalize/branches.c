/* conv3x3(x) + conv1x1(x) + x * scale + shift  ->  one convolution. RepVGG, MobileOne and FastViT train with such
 * branches, and on the HTP each sum costs as much as a layer. Like fold_scales(), it waits until placement is done. */
#include "lower/legalize/legalize.h"
#include "passes/affine.h"
#include "passes/encoding.h"
#include "passes/match.h"

enum { MOST_TERMS = 8, DEEPEST = 12 };

/* A convolution of the input, or the input itself, times a vector with an entry for each channel. */
typedef struct {
  const Value *value, *scale;
} Term;

typedef struct {
  Rewriter *rewriter;
  const int *uses;
  int axis; /* of the channels */
  const Value *input, *shift;
  int count;
  Term at[MOST_TERMS];
} Sum;

static bool is_branch(const Sum *s, const Value *value) {
  const Node *node = made_by(value, OP_CONVOLUTION);
  if (!node || s->uses[value->id] > 1 || node_ints(node, ATTR_OUTPUT_LAYOUT).at[1] != s->axis) return false;
  const Value *kernel = operand(node, 1);
  return kernel->is_constant && s->uses[kernel->id] == 1 && !has_encoding(kernel) &&
         !made_by(operand(node, 0), OP_QUANTIZE) && node_int(node, ATTR_BATCH_GROUPS) == 1 &&
         ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1) &&
         ints_all_are(node_ints(node, ATTR_WINDOW_DILATION), 1) && ints_all_are(node_ints(node, ATTR_REVERSAL), 0);
}

/* `constant` as a vector, if it varies only by channel; otherwise NULL. */
static const Value *by_channel(const Sum *s, const Value *constant) {
  const Node *broadcast = made_by(constant, OP_BROADCAST);
  if (!broadcast || !constant->is_constant || !ints_all_are(node_ints(broadcast, ATTR_AXES), s->axis)) return NULL;
  Builder *b = &s->rewriter->builder;
  const Value *small = build_convert(b, rewritten(s->rewriter, operand(broadcast, 0)), DT_F32);
  return build_broadcast(b, small, rank_of(small) ? INTS(0) : NO_INTS, shape_of(s->shift));
}

static bool add_term(Sum *s, const Value *value, const Value *scale) {
  const Value *input = is_branch(s, value) ? operand(value->node, 0) : value;
  if (s->count == MOST_TERMS || (s->input && s->input != input)) return false;
  s->input = input;
  s->at[s->count++] = (Term){value, scale};
  return true;
}

/* Adds `value` times `scale` to the sum. */
static bool add_terms(Sum *s, const Value *value, const Value *scale, int depth) {
  Builder *b = &s->rewriter->builder;
  const Node *node = value->node;
  if (value->is_constant) {
    const Value *shift = by_channel(s, value);
    if (shift) s->shift = build_binary(b, OP_ADD, s->shift, build_binary(b, OP_MULTIPLY, shift, scale));
    return shift != NULL;
  }
  if (!node || depth == DEEPEST || (depth > 0 && s->uses[value->id] > 1)) return add_term(s, value, scale);
  if (node->op == OP_ADD || node->op == OP_SUBTRACT) {
    const Value *second = node->op == OP_ADD ? scale : build_unary(b, OP_NEGATE, scale);
    return add_terms(s, operand(node, 0), scale, depth + 1) && add_terms(s, operand(node, 1), second, depth + 1);
  }
  if (node->op != OP_MULTIPLY && node->op != OP_DIVIDE) return add_term(s, value, scale);
  int side = node->op == OP_MULTIPLY && operand(node, 0)->is_constant ? 0 : 1;
  const Value *factor = by_channel(s, operand(node, side));
  return factor && add_terms(s, operand(node, 1 - side), build_binary(b, node->op, scale, factor), depth + 1);
}

/* The kernel with which `like` would pass its input through, as one tap. */
static const Value *identity_kernel(Builder *b, const Node *like) {
  Ints layout = node_ints(like, ATTR_KERNEL_LAYOUT);
  Dims shape = dims_filled(layout.count, 1);
  for (int i = 0; i < 2; i++) shape.at[layout.at[i]] = shape_of(operand(like, 1)).at[layout.at[i]];
  Type type = {DT_I32, VIEW(shape)};
  const Value *within_group =
      build_with_number(b, OP_REMAINDER, build_iota(b, type, (int)layout.at[0]), (double)shape.at[layout.at[1]]);
  return build_convert(b, build_compare(b, COMPARE_EQ, within_group, build_iota(b, type, (int)layout.at[1])), DT_F32);
}

static bool are_alike(const Node *a, const Node *b) {
  FOR_EACH (key, INTS(ATTR_INPUT_LAYOUT, ATTR_KERNEL_LAYOUT, ATTR_OUTPUT_LAYOUT, ATTR_STRIDES)) {
    if (!ints_equal(node_ints(a, (AttrKey)key), node_ints(b, (AttrKey)key))) return false;
  }
  return node_int(a, ATTR_FEATURE_GROUPS) == node_int(b, ATTR_FEATURE_GROUPS);
}

/* The term as a kernel for `widest`, or NULL if its window does not lie inside that one's. */
static const Value *kernel_of(const Sum *s, Term term, const Node *widest) {
  Builder *b = &s->rewriter->builder;
  const Node *own = term.value == s->input ? NULL : term.value->node;
  Ints layout = node_ints(widest, ATTR_KERNEL_LAYOUT);
  bool keeps_places = ints_all_are(node_ints(widest, ATTR_STRIDES), 1) &&
                      ints_equal(node_ints(widest, ATTR_INPUT_LAYOUT), node_ints(widest, ATTR_OUTPUT_LAYOUT));
  if (own ? !are_alike(own, widest) : !keeps_places) return NULL;
  const Value *kernel =
      own ? build_convert(b, rewritten(s->rewriter, operand(own, 1)), DT_F32) : identity_kernel(b, widest);
  kernel = apply_affine(b, kernel, (Affine){term.scale}, INTS(layout.at[0]));
  FOR_EACH (low, node_ints(widest, ATTR_LOW)) {
    int axis = (int)layout.at[2 + low_index];
    int64_t before = low - (own ? node_ints(own, ATTR_LOW).at[low_index] : 0);
    int64_t after = shape_of(operand(widest, 1)).at[axis] - shape_of(kernel).at[axis] - before;
    if (before < 0 || after < 0) return NULL;
    kernel = pad_axis(b, kernel, build_splat(b, (Type){DT_F32}, 0), axis, before, after, 0);
  }
  return kernel;
}

static const Value *build_merged(const Sum *s) {
  Builder *b = &s->rewriter->builder;
  const Node *widest = NULL;
  FOR_EACH (term, *s) {
    if (!has_magnitudes_within(term.scale, 0, 16)) return NULL;
    if (term.value == s->input) continue;
    if (!widest || elements_of(operand(term.value->node, 1)) > elements_of(operand(widest, 1)))
      widest = term.value->node;
  }
  if (!widest || s->count < 2) return NULL;
  const Value *total = NULL;
  FOR_EACH (term, *s) {
    const Value *kernel = kernel_of(s, term, widest);
    if (!kernel) return NULL;
    total = total ? build_binary(b, OP_ADD, total, kernel) : kernel;
  }
  const Value *x = build_convert(b, rewritten(s->rewriter, s->input), DT_F32);
  Builder there = {b->arena, b->region, widest->location};
  const Value *y =
      build_op(&there, OP_CONVOLUTION, VALUES(x, total), widest->attrs, (Type){DT_F32, shape_of(result(widest, 0))});
  return apply_affine(b, y, (Affine){.shift = s->shift}, INTS(s->axis));
}

/* The channel axis of a convolution among the terms of `value`, or -1. */
static int find_channel_axis(const int *uses, const Value *value, int depth) {
  const Node *node = value->node;
  if (!node || value->is_constant || depth == DEEPEST || (depth > 0 && uses[value->id] > 1)) return -1;
  if (node->op == OP_CONVOLUTION) return (int)node_ints(node, ATTR_OUTPUT_LAYOUT).at[1];
  if (!ints_contain(INTS(OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_DIVIDE), node->op)) return -1;
  int axis = find_channel_axis(uses, operand(node, 0), depth + 1);
  return axis >= 0 ? axis : find_channel_axis(uses, operand(node, 1), depth + 1);
}

static bool merge(Rewriter *rewriter, const Node *node) {
  if ((node->op != OP_ADD && node->op != OP_SUBTRACT) || !makes_model_floats(node)) return false;
  const Value *root = result(node, 0);
  if (operand(node, 0)->is_constant || operand(node, 1)->is_constant) return false;
  Builder *b = &rewriter->builder;
  const int *uses = view_root(rewriter, root).uses;
  Sum s = {rewriter, uses, find_channel_axis(uses, root, 0)};
  if (s.axis < 0) return false;
  Type vector = {DT_F32, INTS(shape_of(root).at[s.axis])};
  s.shift = build_splat(b, vector, 0);
  const Value *y = add_terms(&s, root, build_splat(b, vector, 1), 0) ? build_merged(&s) : NULL;
  return y && replace_root(rewriter, root, y);
}

const Region *merge_branches(Arena *arena, const Region *region) {
  return rewrite_with_views(arena, region, merge);
}
