#include "passes/rescale.h"

#include <math.h>

#include "base/map.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/raised.h"
#include "passes/raised_info.h"

/* As powers of two of an array's largest magnitude. Float16 ends at 16, and loses bits below -14; the comfortable range
 * leaves room for later calls above, and for the array's smaller elements below. */
enum { LOWEST_COMFORTABLE = -7, HIGHEST_COMFORTABLE = 13, TARGET = 4, HIGHEST_SAFE = 15, LARGEST_SHIFT = 14 };

static const Value *build_magnitude(Rewriter *r, const Value *value, const Value *unless_float) {
  if (!dtype_is_float(dtype_of(value))) return unless_float;
  Builder *b = &r->builder;
  const Value *x = build_convert(b, strip_broadcasts(rewritten(r, value)), DT_F32);
  Dims axes = dims_iota(rank_of(x));
  return build_reduce(b, OP_MAX, build_unary(b, OP_ABS, x), VIEW(axes), 0);
}

const Region *measure_magnitudes(Arena *arena, const Region *region) {
  Rewriter r = rewrite_begin_with_params(arena, region, NULL);
  Builder *b = &r.builder;
  Values results = {region->value_count, NEW_ARRAY(arena, const Value *, region->value_count)};
  const Value *zero = build_splat(b, (Type){DT_F32}, 0);
  const int *uses = region_count_uses(arena, region);
  FOR_EACH (param, region->params) results.at[param->id] = uses[param->id] ? build_magnitude(&r, param, zero) : zero;
  FOR_EACH (node, region->nodes) {
    rewrite_keep(&r, node);
    FOR_EACH (value, node->results) results.at[value->id] = build_magnitude(&r, value, zero);
  }
  return region_prune(arena, build_end(b, results));
}

static bool may_outgrow_operands(const Node *node) {
  bool is_arithmetic =
      node->op == OP_ADD || node->op == OP_SUBTRACT || node->op == OP_MULTIPLY || node->op == OP_DIVIDE;
  return is_arithmetic || is_product(node) || node->op == OP_REDUCE || node->op == OP_REDUCE_WINDOW;
}

/* As if the largest query and key met in one channel, and the other channels cancelled as random ones do. */
static const Value *build_score_estimate(Rewriter *r, const Node *attention) {
  Builder *b = &r->builder;
  const Value *product = build_binary(b, OP_MULTIPLY, build_magnitude(r, operand(attention, 0), NULL),
                                      build_magnitude(r, operand(attention, 1), NULL));
  return build_with_number(b, OP_MULTIPLY, product, sqrt((double)last_size(operand(attention, 0))));
}

const Region *with_peak_of_values(Arena *arena, const Region *region) {
  Rewriter r = rewrite_begin_with_params(arena, region, NULL);
  Builder *b = &r.builder;
  const Value *peak = build_splat(b, (Type){DT_F32}, 0);
  FOR_EACH (node, region->nodes) {
    rewrite_keep(&r, node);
    if (result(node, 0)->is_constant) continue;
    if (may_outgrow_operands(node)) peak = build_binary(b, OP_MAX, peak, build_magnitude(&r, result(node, 0), peak));
    if (node->op == OP_ATTENTION) peak = build_binary(b, OP_MAX, peak, build_score_estimate(&r, node));
  }
  Values results = {0};
  FOR_EACH (value, region->results) PUSH(arena, results, rewritten(&r, value));
  PUSH(arena, results, peak);
  return build_end(b, results);
}

typedef struct {
  Rewriter rewriter;
  const float *magnitudes;
  int *exponents; /* by value id: its copy holds the value times 2^exponent */
  Map kept_sites;
  FactorForm form;
  Rescaled *out;
  bool is_possible;
} Rescaler;

/* The power of two of a value's largest magnitude. Zeros and masks fit at any scale. */
static int size_of(const Rescaler *r, const Value *value, int otherwise) {
  float magnitude = r->magnitudes[value->id];
  return magnitude > 0 && isfinite(magnitude) ? ilogbf(magnitude) : otherwise;
}

static bool is_comfortable(int size) {
  return size >= LOWEST_COMFORTABLE && size <= HIGHEST_COMFORTABLE;
}

static const Value *new_factor(Rescaler *r, int64_t site, int shift, Ints shape) {
  Builder *b = &r->rewriter.builder;
  r->out->changes_anything = true;
  if (r->form != FACTORS_AS_PARAMS) return build_splat(b, (Type){DT_F32, shape}, ldexp(1, shift));
  PUSH(b->arena, r->out->factors, ldexp(1, shift));
  PUSH(b->arena, r->out->sites, site);
  return build_broadcast(b, build_param(b, (Type){DT_F32}), NO_INTS, shape);
}

/* `x` times 2^shift, in steps that float16 can hold. */
static const Value *shifted(Rescaler *r, const Value *x, int64_t site, int shift) {
  Builder *b = &r->rewriter.builder;
  do {
    int step = MAX(MIN(shift, LARGEST_SHIFT), -LARGEST_SHIFT);
    x = build_binary(b, OP_MULTIPLY, x, build_convert(b, new_factor(r, site, step, shape_of(x)), dtype_of(x)));
    shift -= step;
  } while (shift);
  return x;
}

/* Operand `position` of `node`, at `exponent`. */
static const Value *at_exponent(Rescaler *r, const Node *node, int position, int exponent) {
  const Value *value = operand(node, position);
  const Value *copy = rewritten(&r->rewriter, value);
  int64_t site = (int64_t)node->id * INT32_MAX + position;
  int shift = exponent - r->exponents[value->id];
  bool is_zero = value->is_constant && r->magnitudes[value->id] == 0;
  if (!dtype_is_float(dtype_of(value)) || is_zero || (!shift && !map_get(&r->kept_sites, (uint64_t)site))) return copy;
  if (shift && !r->out->first_rescaled) r->out->first_rescaled = node;
  r->is_possible &= size_of(r, value, -exponent) + exponent <= HIGHEST_SAFE;
  /* Float16 would round a tiny constant before its factor could help. */
  if (value->is_constant && dtype_of(value) != DT_F16 && size_of(r, value, TARGET) < LOWEST_COMFORTABLE) {
    copy = build_with_number(&r->rewriter.builder, OP_MULTIPLY, copy, ldexp(1, LARGEST_SHIFT));
    shift -= LARGEST_SHIFT;
  }
  return shifted(r, copy, site, shift);
}

static void keep_with(Rescaler *r, const Node *node, const int *operand_exponents, int exponent) {
  Builder *b = &r->rewriter.builder;
  Values operands = {0};
  for (int i = 0; i < node->operands.count; i++)
    PUSH(b->arena, operands, at_exponent(r, node, i, operand_exponents[i]));
  rewrite_replace_all(&r->rewriter, node->results, build_clone(b, node, operands)->results);
  r->exponents[result(node, 0)->id] = dtype_is_float(dtype_of(result(node, 0))) ? exponent : 0;
}

/* Products and quotients add up their operands' exponents. Each operand in turn takes what it can of the shift. */
static void rescale_product(Rescaler *r, const Node *node) {
  int signs[] = {1, node->op == OP_DIVIDE ? -1 : 1};
  int exponents[] = {r->exponents[operand(node, 0)->id], r->exponents[operand(node, 1)->id]};
  int size = size_of(r, result(node, 0), TARGET - exponents[0] - signs[1] * exponents[1]);
  for (int i = 0; i < 2; i++) {
    int stored = size + exponents[0] + signs[1] * exponents[1];
    if (is_comfortable(stored) || operand(node, i)->is_constant) continue;
    int own = size_of(r, operand(node, i), TARGET) + exponents[i];
    int wanted = own + signs[i] * (TARGET - stored);
    exponents[i] += MAX(MIN(wanted, MAX(own, HIGHEST_COMFORTABLE)), MIN(own, LOWEST_COMFORTABLE)) - own;
  }
  keep_with(r, node, exponents, exponents[0] + signs[1] * exponents[1]);
}

static bool is_initial_value(const Node *node, int position) {
  return position == 1 && (node->op == OP_REDUCE || node->op == OP_REDUCE_WINDOW);
}

/* Sums, maxima and moves need all operands at one exponent: that of the largest, if the result fits there too. */
static void rescale_uniformly(Rescaler *r, const Node *node) {
  enum { NO_SIZE = -1000 };
  int *exponents = NEW_ARRAY(r->rewriter.builder.arena, int, node->operands.count);
  int largest = NO_SIZE;
  int exponent = 0;
  for (int i = 0; i < node->operands.count; i++) {
    int size = size_of(r, operand(node, i), NO_SIZE);
    if (size > largest) exponent = r->exponents[operand(node, i)->id];
    largest = MAX(largest, size);
  }
  int result_size = size_of(r, result(node, 0), largest);
  largest = MAX(largest, result_size);
  if (largest != NO_SIZE && !op_is_view(node->op) && !is_comfortable(largest + exponent)) {
    exponent = largest + exponent > 0 ? HIGHEST_COMFORTABLE - TARGET - largest : TARGET - largest;
  }
  if (node->op == OP_PAD && r->magnitudes[operand(node, 1)->id] != 0) exponent = 0;
  for (int i = 0; i < node->operands.count; i++) exponents[i] = is_initial_value(node, i) ? 0 : exponent;
  keep_with(r, node, exponents, exponent);
}

/* A norm forgets its input's scale, provided that epsilon follows it. */
static void rescale_norm(Rescaler *r, const Node *node) {
  Builder *b = &r->rewriter.builder;
  int exponent = r->exponents[operand(node, 0)->id];
  Node changed = *node;
  changed.operands = (Values){0};
  const Value *x = at_exponent(r, node, 0, exponent);
  PUSH(b->arena, changed.operands, x);
  for (int i = 1; i < node->operands.count; i++) PUSH(b->arena, changed.operands, at_exponent(r, node, i, 0));
  Norm norm = node_norm(&changed);
  norm.epsilon = ldexp(norm.epsilon, 2 * exponent);
  PUSH(b->arena, r->out->norm_exponents, exponent);
  rewrite_replace(&r->rewriter, result(node, 0),
                  (node->op == OP_LAYER_NORM ? build_layer_norm : build_rms_norm)(b, x, norm));
}

/* A root halves its operand's exponent, which must therefore be even. */
static void rescale_root(Rescaler *r, const Node *node) {
  int half = (int)floor(r->exponents[operand(node, 0)->id] / 2.0);
  int *exponents = NEW_ARRAY(r->rewriter.builder.arena, int, node->operands.count);
  exponents[0] = 2 * half;
  keep_with(r, node, exponents, node->op == OP_SQRT ? half : -half);
}

/* One operand keeps its exponent, and the others get their true scale. */
static void rescale_along(Rescaler *r, const Node *node, int position, bool result_follows) {
  int *exponents = NEW_ARRAY(r->rewriter.builder.arena, int, node->operands.count);
  exponents[position] = r->exponents[operand(node, position)->id];
  keep_with(r, node, exponents, result_follows ? exponents[position] : 0);
}

static Scaling scaling_of(Op op) {
  if (raised_info(op)) return raised_info(op)->scaling;
  switch (op) {
    case OP_ABS:
    case OP_ADD:
    case OP_CLAMP:
    case OP_COMPARE:
    case OP_CONVERT:
    case OP_MAX:
    case OP_MIN:
    case OP_NEGATE:
    case OP_REDUCE:
    case OP_REDUCE_WINDOW:
    case OP_SELECT:
    case OP_SUBTRACT: return SCALES_UNIFORMLY;
    default: return op_is(op, OP_MOVES) ? SCALES_UNIFORMLY : NEEDS_TRUE_SCALE;
  }
}

static void rescale_node(Rescaler *r, const Node *node) {
  r->rewriter.builder.location = node->location;
  if (result(node, 0)->is_constant || node->op == OP_PRELUDE) {
    rewrite_keep(&r->rewriter, node);
    return;
  }
  if (is_product(node) || node->op == OP_MULTIPLY || node->op == OP_DIVIDE) {
    rescale_product(r, node);
    return;
  }
  if (node->op == OP_SQRT || node->op == OP_RSQRT) {
    rescale_root(r, node);
    return;
  }
  switch (scaling_of(node->op)) {
    case NEEDS_TRUE_SCALE:
      keep_with(r, node, NEW_ARRAY(r->rewriter.builder.arena, int, node->operands.count), 0);
      break;
    case SCALES_UNIFORMLY: rescale_uniformly(r, node); break;
    case SCALES_WITH_FIRST: rescale_along(r, node, 0, /*result_follows=*/true); break;
    case SCALES_WITH_VALUES: rescale_along(r, node, 2, /*result_follows=*/true); break;
    case IGNORES_SCALE: rescale_along(r, node, 0, /*result_follows=*/false); break;
    case NORMALISES_SCALE: rescale_norm(r, node); break;
  }
}

static void rescale_param(Rescaler *r, const Value *param) {
  int size = size_of(r, param, TARGET);
  bool suits = r->form == FACTORS_WITHIN || is_comfortable(size);
  r->exponents[param->id] = suits ? 0 : TARGET - size;
  r->out->param_factors[param->index] = ldexp(1, r->exponents[param->id]);
  r->out->changes_anything |= !suits;
}

/* An export undoes a result's factor itself where it can, so that its caller need not. */
static const Value *rescaled_result(Rescaler *r, const Value *value, double *factor) {
  const Value *copy = rewritten(&r->rewriter, value);
  int exponent = r->exponents[value->id];
  int size = size_of(r, value, TARGET);
  if (exponent && (r->form == FACTORS_WITHIN || (r->form == FACTORS_AT_PORTS && is_comfortable(size)))) {
    r->is_possible &= size <= HIGHEST_SAFE;
    if (value->node) r->rewriter.builder.location = value->node->location;
    copy = shifted(r, copy, /*site=*/0, -exponent);
    exponent = 0;
  }
  *factor = ldexp(1, -exponent);
  return copy;
}

bool rescale(Arena *arena, const Region *region, const float *magnitudes, const Rescaled *previous, FactorForm form,
             Rescaled *rescaled) {
  *rescaled = (Rescaled){.param_factors = NEW_ARRAY(arena, double, region->params.count),
                         .result_factors = NEW_ARRAY(arena, double, region->results.count)};
  Rescaler r = {.rewriter = rewrite_begin_with_params(arena, region, NULL),
                .magnitudes = magnitudes,
                .exponents = NEW_ARRAY(arena, int, region->value_count),
                .form = form,
                .out = rescaled,
                .is_possible = true};
  if (previous) {
    FOR_EACH (site, previous->sites) *map_slot(arena, &r.kept_sites, (uint64_t)site) = previous;
    rescaled->changes_anything = previous->region != NULL;
  }
  FOR_EACH (param, region->params) rescale_param(&r, param);
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->operands) {
      if (r.exponents[value->id] && !rescaled->first_rescaled && !op_is_view(node->op)) rescaled->first_rescaled = node;
    }
    rescale_node(&r, node);
  }
  Values results = {0};
  FOR_EACH (value, region->results)
    PUSH(arena, results, rescaled_result(&r, value, &rescaled->result_factors[value_index]));
  rescaled->region = build_end(&r.rewriter.builder, results);
  return r.is_possible;
}
