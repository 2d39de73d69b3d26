#include "passes/rescale.h"

#include <math.h>

#include "base/map.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/raised.h"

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
  FOR_EACH (param, region->params) results.at[param->id] = build_magnitude(&r, param, zero);
  FOR_EACH (node, region->nodes) {
    rewrite_keep(&r, node);
    FOR_EACH (value, node->results) results.at[value->id] = build_magnitude(&r, value, zero);
  }
  return region_prune(arena, build_end(b, results));
}

typedef struct {
  Rewriter rewriter;
  const float *magnitudes;
  int *exponents; /* by value id: its copy holds the value times 2^exponent */
  Map kept_sites;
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

static const Value *new_factor(Rescaler *r, uint64_t site, int shift, Type like) {
  Builder *b = &r->rewriter.builder;
  PUSH(b->arena, r->out->factors, ldexp(1, shift));
  PUSH(b->arena, r->out->sites, site);
  return build_broadcast(b, build_param(b, (Type){like.dtype == DT_F64 ? DT_F64 : DT_F32}), NO_INTS, like.shape);
}

/* Operand `position` of `node`, at `exponent`. */
static const Value *at_exponent(Rescaler *r, const Node *node, int position, int exponent) {
  Builder *b = &r->rewriter.builder;
  const Value *value = operand(node, position);
  const Value *copy = rewritten(&r->rewriter, value);
  uint64_t site = hash_mix((uint64_t)node->id + 1, (uint64_t)position);
  int shift = exponent - r->exponents[value->id];
  bool is_zero = value->is_constant && r->magnitudes[value->id] == 0;
  if (!dtype_is_float(dtype_of(value)) || is_zero || (!shift && !map_get(&r->kept_sites, site))) return copy;
  if (shift && !r->out->first_rescaled) r->out->first_rescaled = node;
  r->is_possible &= size_of(r, value, -exponent) + exponent <= HIGHEST_SAFE;
  do {
    int step = MAX(MIN(shift, LARGEST_SHIFT), -LARGEST_SHIFT);
    copy = build_binary(b, OP_MULTIPLY, copy, build_convert(b, new_factor(r, site, step, copy->type), dtype_of(copy)));
    shift -= step;
  } while (shift);
  return copy;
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
  r->out->baked = hash_mix(r->out->baked, (uint64_t)exponent);
  rewrite_replace(&r->rewriter, result(node, 0),
                  (node->op == OP_LAYER_NORM ? build_layer_norm : build_rms_norm)(b, x, norm));
}

static void rescale_node(Rescaler *r, const Node *node) {
  r->rewriter.builder.location = node->location;
  if (result(node, 0)->is_constant) {
    rewrite_keep(&r->rewriter, node);
    return;
  }
  int *exponents = NEW_ARRAY(r->rewriter.builder.arena, int, node->operands.count);
  switch (node->op) {
    case OP_CONVOLUTION:
    case OP_DIVIDE:
    case OP_DOT:
    case OP_MULTIPLY: rescale_product(r, node); break;
    case OP_LAYER_NORM:
    case OP_RMS_NORM: rescale_norm(r, node); break;
    case OP_ABS:
    case OP_ADD:
    case OP_CLAMP:
    case OP_COMPARE:
    case OP_CONVERT:
    case OP_MAX:
    case OP_MEAN:
    case OP_MIN:
    case OP_NEGATE:
    case OP_REDUCE:
    case OP_REDUCE_WINDOW:
    case OP_SELECT:
    case OP_SUBTRACT: rescale_uniformly(r, node); break;
    case OP_PICK:
    case OP_RANKING:
      exponents[0] = r->exponents[operand(node, 0)->id];
      keep_with(r, node, exponents, node->op == OP_PICK ? exponents[0] : 0);
      break;
    case OP_ATTENTION: /* linear in the values */
      exponents[2] = r->exponents[operand(node, 2)->id];
      keep_with(r, node, exponents, exponents[2]);
      break;
    default:
      if (op_is(node->op, OP_MOVES)) {
        rescale_uniformly(r, node);
      } else {
        keep_with(r, node, exponents, 0);
      }
  }
}

/* The host scales an input before it is rounded. It does so in float64, which no graph holds. */
static void rescale_param(Rescaler *r, const Value *param) {
  Builder *b = &r->rewriter.builder;
  int size = size_of(r, param, TARGET);
  uint64_t site = hash_mix(0, (uint64_t)param->index);
  int exponent = is_comfortable(size) ? 0 : TARGET - size;
  if (!exponent && !map_get(&r->kept_sites, site)) return;
  const Value *wide = build_convert(b, rewritten(&r->rewriter, param), DT_F64);
  const Value *scaled = build_binary(b, OP_MULTIPLY, wide, new_factor(r, site, exponent, wide->type));
  rewrite_replace(&r->rewriter, param, build_convert(b, scaled, dtype_of(param)));
  r->exponents[param->id] = exponent;
}

bool rescale(Arena *arena, const Region *region, const float *magnitudes, const Rescaled *previous,
             Rescaled *rescaled) {
  *rescaled = (Rescaled){.result_factors = NEW_ARRAY(arena, double, region->results.count)};
  Rescaler r = {
      rewrite_begin(arena, region, NULL), magnitudes, NEW_ARRAY(arena, int, region->value_count), {0}, rescaled, true};
  if (previous) {
    FOR_EACH (site, previous->sites) *map_slot(arena, &r.kept_sites, site) = previous;
  }
  FOR_EACH (param, region->params) rewrite_replace(&r.rewriter, param, build_param(&r.rewriter.builder, param->type));
  FOR_EACH (param, region->params) rescale_param(&r, param);
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->operands) {
      if (r.exponents[value->id] && !rescaled->first_rescaled && !op_is_view(node->op)) rescaled->first_rescaled = node;
    }
    rescale_node(&r, node);
  }
  for (int i = 0; i < region->results.count; i++)
    rescaled->result_factors[i] = ldexp(1, -r.exponents[region->results.at[i]->id]);
  rescaled->region = build_end(&r.rewriter.builder, rewritten_all(&r.rewriter, region->results));
  return r.is_possible;
}
