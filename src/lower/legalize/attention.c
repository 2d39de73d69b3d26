/* Attention as two products and a softmax, over all heads at once or over a few at a time. */
#include "lower/emit.h"
#include "lower/legalize/legalize.h"
#include "passes/match.h"
#include "passes/passes.h"

enum {
  ROW_AXIS = 1,
  HEAD_AXIS = 2,
  LONG_SEQUENCE = 128, /* from here on, a few heads at a time are usually cheapest */
  LONG_INTEGER_SEQUENCE = 64,
  FEW_QUERIES = 16,
  SHORTEST_PROMPT = 64,
  LONG_CACHE = 512,
  MOST_KEYS_AT_ONCE = 1 << 18, /* elements. Up to here, one token is quickest with all heads together */
};

static const Value *dot_by_head(Builder *b, const Value *lhs, Ints lhs_batch, const Value *rhs, int rhs_contracting) {
  return build_dot(b, (DotOperand){lhs, lhs_batch, INTS(4)},
                   (DotOperand){rhs, INTS(0, HEAD_AXIS), INTS(rhs_contracting)}, PRECISION_DEFAULT, dtype_of(lhs));
}

/* Some heads of the queries: `group` of them from `first` on, and so for each of `count` key heads. */
typedef struct {
  int64_t first, count, group;
} Heads;

/* QNN has no slice of booleans. */
static const Value *slice_any_type(Builder *b, const Value *x, int axis, int64_t first, int64_t end) {
  if (dtype_of(x) != DT_BOOL || is_known_to_prelude(x) || end - first == shape_of(x).at[axis])
    return build_slice(b, x, axis, first, end);
  Type type = {DT_F32, shape_of(x)};
  const Value *own =
      build_slice(b, build_select(b, x, build_splat(b, type, 1), build_splat(b, type, 0)), axis, first, end);
  return build_compare(b, COMPARE_EQ, own, build_splat(b, own->type, 1));
}

/* A bias or mask of [batch, heads, queries, keys], for some heads, as [batch, key heads, queries, group, keys]. */
static const Value *for_heads(Builder *b, const Value *x, Heads heads) {
  if (!x) return NULL;
  Ints shape = shape_of(x);
  if (shape.at[1] == 1) return build_reshape(b, x, INTS(shape.at[0], 1, shape.at[2], 1, shape.at[3]));
  x = slice_any_type(b, x, 1, heads.first, heads.first + (heads.count * heads.group));
  x = build_reshape(b, x, INTS(shape.at[0], heads.count, heads.group, shape.at[2], shape.at[3]));
  return build_transpose(b, x, INTS(0, 1, 3, 2, 4));
}

static bool is_long_cache(const Value *x) {
  const Node *join = made_by(x, OP_CONCATENATE);
  return join && node_int(join, ATTR_AXIS) == ROW_AXIS && looks_like_a_cache(join) &&
         shape_of(x).at[ROW_AXIS] >= LONG_CACHE;
}

/* Some heads of keys or values. Old and new rows are joined after the cut, so the NPU never holds a whole cache. */
static const Value *cut_heads(Builder *b, const Value *x, int64_t first, int64_t count) {
  if (!is_long_cache(x)) return build_slice(b, x, HEAD_AXIS, first, first + count);
  Values parts = {0};
  FOR_EACH (part, x->node->operands) PUSH(b->arena, parts, build_slice(b, part, HEAD_AXIS, first, first + count));
  return build_concatenate(b, parts, ROW_AXIS);
}

static const Value *attend(Builder *b, const Attention *a, Heads heads) {
  Ints queries = shape_of(a->queries);
  Ints values = shape_of(a->values);
  int64_t batch = queries.at[0];
  int64_t tokens = queries.at[1];
  int64_t count = heads.count;
  int64_t group = heads.group;
  int64_t first_key_head = heads.first / (queries.at[HEAD_AXIS] / values.at[HEAD_AXIS]);
  const Value *q = build_slice(b, a->queries, HEAD_AXIS, heads.first, heads.first + (count * group));
  const Value *k = cut_heads(b, a->keys, first_key_head, count);
  const Value *v = cut_heads(b, a->values, first_key_head, count);
  q = build_reshape(b, q, INTS(batch, tokens, count, group, queries.at[3]));
  Logits logits = a->logits;
  logits.bias = for_heads(b, logits.bias, heads);
  logits.mask = for_heads(b, logits.mask, heads);
  const Value *scores = build_rounded(b, dot_by_head(b, q, INTS(0, HEAD_AXIS), k, 3), a->score_grid);
  const Value *weights = build_rounded(b, build_softmax(b, scores, 4, logits), a->weight_grid);
  const Value *mixed = dot_by_head(b, weights, INTS(0, 1), v, 1);
  return build_reshape(b, build_transpose(b, mixed, INTS(0, 2, 1, 3, 4)),
                       INTS(batch, tokens, count * group, values.at[3]));
}

static int64_t heads_in_a_stack(int64_t heads) {
  FOR_EACH (count, INTS(4, 3, 5, 7, 2)) {
    if (heads % count == 0) return count;
  }
  return heads;
}

static bool has_image_of(const Region *region, int64_t pixels) {
  FOR_EACH (node, region->nodes) {
    if (node->op != OP_CONVOLUTION || rank_of(result(node, 0)) != 4) continue;
    Dims sides = dims_pick(shape_of(result(node, 0)), ints_range(node_ints(node, ATTR_OUTPUT_LAYOUT), 2, 4));
    if (sides.at[0] * sides.at[1] == pixels && MIN(sides.at[0], sides.at[1]) > 1) return true;
  }
  return false;
}

/* One head is a run of channels, and needs no transpose. That wins for a batch of windows, and for the pixels of an
 * image such as 14 x 14, which fill no 8 lines and so make no stack. */
static bool prefers_single_heads(const Region *region, Ints queries) {
  enum { FEWEST_TOKENS = 32, NARROWEST_HEAD = 16, WINDOWS_FOR_A_HEAD = 4 };
  int64_t batch = queries.at[0];
  int64_t tokens = queries.at[ROW_AXIS];
  if (tokens < FEWEST_TOKENS || queries.at[3] < NARROWEST_HEAD) return false;
  if (batch > 1) return tokens % 8 == 0 || batch >= WINDOWS_FOR_A_HEAD * queries.at[HEAD_AXIS];
  return tokens % 8 != 0 && has_image_of(region, tokens);
}

/* How many heads to take at a time, the best guess first. */
static Dims head_steps(int64_t heads, int64_t queries, Numbers numbers, bool prefers_one) {
  int64_t half = MAX(heads / 2, 1);
  Dims ranked = dims_from(INTS(heads, 1, half, 4, 2, 3, 6, 8));
  if (numbers != IN_FIXED_POINT && queries >= LONG_SEQUENCE)
    ranked = dims_from(INTS(heads_in_a_stack(heads), half, heads, 1, 2, 3, 6, 8));
  /* An integer softmax is quickest on the rows of one head, if those can be arranged as an image. */
  if (prefers_one || (numbers == IN_FIXED_POINT && queries >= LONG_INTEGER_SEQUENCE && queries % 4 == 0))
    ranked = dims_from(INTS(1, heads, 4, half, 2, 3, 6, 8));
  Dims steps = {0};
  FOR_EACH (step, ranked) {
    if (heads % step == 0 && !ints_contain(VIEW(steps), step)) dims_push(&steps, step);
  }
  return steps;
}

static const Value *attend_in_steps(Builder *b, Scheduler *scheduler, Numbers numbers, Attention attention,
                                    bool prefers_one) {
  Ints queries = shape_of(attention.queries);
  Ints keys = shape_of(attention.keys);
  int64_t heads = keys.at[HEAD_AXIS];
  bool is_cheap_to_cut = queries.at[0] == 1 || queries.at[1] > FEW_QUERIES; /* in a batch, a head lies in pieces */
  /* One head of a long cache can be read while the last is used. And a 16-bit product is slow on a long first axis. */
  bool has_many_windows =
      attention.score_grid.scale != 0 && grid_bits(attention.score_grid) == 16 && queries.at[0] > 2 * heads;
  bool is_large = is_long_cache(attention.keys) && (queries.at[1] > 1 || ints_product(keys) > MOST_KEYS_AT_ONCE);
  prefers_one |= is_cheap_to_cut && (is_large || has_many_windows);
  int64_t group = queries.at[HEAD_AXIS] / heads;
  /* The heads of a group are one matrix only after a transpose, which a float prompt does not repay. */
  bool is_grouped_prompt = numbers == IN_FLOATS && group > 1 && queries.at[1] >= SHORTEST_PROMPT;
  prefers_one |= is_grouped_prompt;
  Dims steps = head_steps(heads, queries.at[1], numbers, prefers_one);
  Ints site = INTS(queries.at[0], queries.at[1], keys.at[1], heads, keys.at[3], numbers);
  int64_t step = steps.at[choose_among(scheduler, "heads", site, 4, steps.count)];
  bool may_split_group = step == 1 && group > 1 && queries.at[1] > FEW_QUERIES;
  bool is_likely_better = is_grouped_prompt || keys.at[ROW_AXIS] >= LONG_CACHE;
  if (may_split_group && choose_whether(scheduler, "query heads", site, is_likely_better)) group = 1;
  Values parts = {0};
  for (int64_t first = 0; first < queries.at[HEAD_AXIS]; first += step * group)
    PUSH(b->arena, parts, attend(b, &attention, (Heads){first, step, group}));
  return build_concatenate(b, parts, HEAD_AXIS);
}

/* ---- Quantized attention may run in float16, which is finer than its grids */

/* Whether `x` is an input of the graph, or that with some rows replaced or appended. */
static bool is_cache(const Value *x) {
  for (const Node *node = x->node; node && node->op != OP_PRELUDE; node = operand(node, 0)->node) {
    bool adds_rows = node->op == OP_DYNAMIC_UPDATE_SLICE || node->op == OP_SCATTER;
    if (!adds_rows && !op_is(node->op, OP_MOVES) && node->op != OP_CONVERT) return false;
  }
  return true;
}

/* Keys or values as they were before a cache was rounded; NULL if they come from anywhere else. */
static const Value *unrounded_cache(Builder *b, const Value *x) {
  const Node *node = x->node;
  if (made_by(x, OP_QUANTIZE)) return is_cache(operand(node, 0)) ? operand(node, 0) : NULL;
  if (!node || node->operands.count != 1 || !(op_is(node->op, OP_MOVES) || node->op == OP_CONVERT)) return NULL;
  const Value *inner = unrounded_cache(b, operand(node, 0));
  return inner ? result(build_clone(b, node, VALUES(inner)), 0) : NULL;
}

/* `x` without its rounding, if that follows a product which has no integer kernel, as a rotation's. */
static const Value *unrounded_product(Builder *b, const Value *x) {
  const Node *node = x->node;
  if (made_by(x, OP_QUANTIZE)) {
    const Node *dot = made_by(strip_moves(operand(node, 0)), OP_DOT);
    bool is_in_floats = dot && !operand(dot, 1)->is_constant && !made_by(strip_moves(operand(dot, 1)), OP_QUANTIZE);
    return is_in_floats ? operand(node, 0) : x;
  }
  if (!node || x->is_constant || !(op_is(node->op, OP_MOVES) || node->op == OP_CONVERT)) return x;
  Values operands = {0};
  bool has_changed = false;
  FOR_EACH (value, node->operands) {
    PUSH(b->arena, operands, dtype_is_float(dtype_of(value)) ? unrounded_product(b, value) : value);
    has_changed |= operands.at[value_index] != value;
  }
  return has_changed ? result(build_clone(b, node, operands), 0) : x;
}

/* As `cache_bits=8` asks. Reading half as much is the point of that. */
static bool has_narrow_cache(const Attention *a) {
  const Node *rounding = made_by(strip_moves(a->keys), OP_QUANTIZE);
  return rounding && grid_bits(node_grid(rounding)) == 8 && grid_bits(a->score_grid) == 16;
}

bool reads_a_long_cache(const Node *node) {
  Attention a = node_attention(node, node->operands);
  return shape_of(a.queries).at[ROW_AXIS] <= FEW_QUERIES && shape_of(a.keys).at[ROW_AXIS] >= LONG_CACHE &&
         !has_narrow_cache(&a);
}

/* A few queries do little with a long cache, so rounding that would be most of their work. Returns what is chosen. */
static Numbers choose_numbers(Legalizer *z, const Node *node, Attention *a) {
  if (!z->target->has_floats || !grid_fits_float16(a->score_grid)) return z->numbers;
  const Value *keys = unrounded_cache(z->builder, a->keys);
  const Value *values = unrounded_cache(z->builder, a->values);
  Ints queries = shape_of(a->queries);
  bool is_likely_better = keys && values && reads_a_long_cache(node);
  Ints site = INTS(queries.at[0], queries.at[1], shape_of(a->keys).at[1], queries.at[HEAD_AXIS], queries.at[3]);
  if (!choose_whether(z->scheduler, "float attention", site, is_likely_better)) return z->numbers;
  *a = (Attention){unrounded_product(z->builder, a->queries), unrounded_product(z->builder, keys ? keys : a->keys),
                   values ? values : a->values, a->logits};
  return IN_FLOATS;
}

/* ---- A batch, one sequence at a time */

static const Value *of_sequence(Builder *b, const Value *x, int64_t i) {
  return shape_of(x).at[0] > 1 ? slice_any_type(b, x, 0, i, i + 1) : x;
}

bool is_a_batch_of_images(Ints queries) {
  enum { FEWEST_QUERIES = 64, MOST_HEADS_IN_ALL = 256 }; /* each takes a dozen nodes */
  int64_t rows = queries.at[ROW_AXIS];
  return queries.at[0] > 1 && rows >= FEWEST_QUERIES && rows % BLOCK_HEIGHT == 0 &&
         queries.at[0] * queries.at[HEAD_AXIS] <= MOST_HEADS_IN_ALL;
}

static bool differs_by_sequence(const Value *x) {
  return x && shape_of(x).at[0] > 1;
}

/* A mask with a row for each sequence costs more than all the rest of attention. One row is nearly free. */
static bool takes_sequences_apart(Legalizer *z, const Attention *a) {
  Ints queries = shape_of(a->queries);
  bool is_likely_better = differs_by_sequence(a->logits.mask) || differs_by_sequence(a->logits.bias);
  return is_a_batch_of_images(queries) && !is_long_cache(a->keys) &&
         choose_whether(z->scheduler, "sequences", queries, is_likely_better);
}

static const Value *attend_by_sequence(Legalizer *z, const Attention *all) {
  Builder *b = z->builder;
  Dims shape = dims_from(shape_of(all->queries));
  shape.at[3] = last_size(all->values);
  Values images = {0};
  for (int64_t i = 0; i < shape.at[0]; i++) {
    Attention one = {of_sequence(b, all->queries, i), of_sequence(b, all->keys, i), of_sequence(b, all->values, i),
                     all->logits};
    if (one.logits.bias) one.logits.bias = of_sequence(b, all->logits.bias, i);
    if (one.logits.mask) one.logits.mask = of_sequence(b, all->logits.mask, i);
    const Value *y = attend_in_steps(b, z->scheduler, IN_FLOATS, one, /*prefers_one=*/false);
    Ints image = INTS(1, BLOCK_HEIGHT, shape.at[ROW_AXIS] / BLOCK_HEIGHT, shape.at[HEAD_AXIS] * shape.at[3]);
    PUSH(b->arena, images, build_reshape(b, y, image));
  }
  return build_reshape(b, build_concatenate(b, images, 0), VIEW(shape));
}

const Value *legalize_attention(Legalizer *z, const Node *node, Values operands) {
  Attention attention = node_attention(node, operands);
  Numbers numbers = node_rounds(node) ? choose_numbers(z, node, &attention) : z->numbers;
  join_cache(z, &attention);
  bool is_in_floats = is_for_htp(z->target) && numbers == IN_FLOATS;
  if (is_in_floats && !node_rounds(node)) {
    mask_the_keys(z, &attention);
    if (takes_sequences_apart(z, &attention)) return attend_by_sequence(z, &attention);
  }
  bool prefers_one = is_in_floats && prefers_single_heads(z->region, shape_of(attention.queries));
  return attend_in_steps(z->builder, z->scheduler, numbers, attention, prefers_one);
}

/* round(reshape(transpose(attention)))  ->  reshape(transpose(round(attention))). torch merges the batch with the heads
 * for its products, and parts them after. With no rounding between them, those moves cancel. */
const Value *legalize_quantize(Legalizer *z, const Node *node, Values operands) {
  const Node *merge = made_by(operand(node, 0), OP_RESHAPE);
  const Node *swap = merge ? made_by(operand(merge, 0), OP_TRANSPOSE) : NULL;
  if (!swap || !made_by(operand(swap, 0), OP_ATTENTION)) return NULL;
  Builder *b = z->builder;
  Ints permutation = node_ints(swap, ATTR_PERMUTATION);
  Dims back = dims_inverse(permutation);
  const Value *x = build_transpose(b, build_reshape(b, operands.at[0], shape_of(result(swap, 0))), VIEW(back));
  x = build_transpose(b, build_rounded(b, x, node_grid(node)), permutation);
  return build_reshape(b, x, shape_of(result(node, 0)));
}

static bool split_rule(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_ATTENTION) return false;
  Builder *b = &rewriter->builder;
  Attention attention = node_attention(node, rewritten_all(rewriter, node->operands));
  return rewrite_replace(rewriter, result(node, 0),
                         attend_in_steps(b, &(Scheduler){b->arena}, IN_ANY, attention, /*prefers_one=*/false));
}

const Region *split_attention(Arena *arena, const Region *region) {
  return simplify(arena, rewrite_region(arena, region, split_rule, NULL));
}
