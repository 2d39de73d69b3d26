#include "lower/legalize/legalize.h"

#include "passes/passes.h"
#include "passes/tails.h"

static LegalizeFunction *const LEGALIZERS[OP_COUNT] = {
    [OP_ADD] = legalize_add,
    [OP_CLAMP] = legalize_clamp,
    [OP_CONVERT] = legalize_convert,
    [OP_CONVOLUTION] = legalize_convolution,
    [OP_DIVIDE] = legalize_scaling,
    [OP_DOT] = legalize_dot,
    [OP_ERF] = legalize_erf,
    [OP_EXP2] = legalize_exponential,
    [OP_EXPM1] = legalize_exponential,
    [OP_FMA] = legalize_fma,
    [OP_LOG1P] = legalize_logarithm,
    [OP_LOG2] = legalize_logarithm,
    [OP_LOGISTIC] = legalize_logistic,
    [OP_MULTIPLY] = legalize_scaling,
    [OP_PAD] = legalize_pad,
    [OP_POWER] = legalize_power,
    [OP_REDUCE_WINDOW] = legalize_pool,
    [OP_ATAN2] = legalize_atan2,
    [OP_ROUND_AWAY] = legalize_round_away,
    [OP_SIGN] = legalize_sign,
#define RAISED(id, name, operand_count, traits, round, matcher, rebuild, axes, scaling, errors, ending, legalize, \
               lower)                                                                                             \
  [OP_##id] = (legalize),
#include "ir/raised.def"
};

bool has_legalizer(Op op) {
  return LEGALIZERS[op] != NULL;
}

const Value *is_legal(Legalizer *z, const Node *node, Values operands) {
  (void)z;
  (void)node;
  (void)operands;
  return NULL;
}

Numbers numbers_of(const Node *node, const bool *is_fixed) {
  FOR_EACH (value, node->operands) {
    if (is_fixed[value->id]) return IN_FIXED_POINT;
  }
  return IN_FLOATS;
}

typedef struct {
  const Region *region;
  const bool *is_fixed, *has_exposed_tail;
  const Target *target;
  Scheduler *scheduler;
} LegalizeContext;

static bool legalize_rule(Rewriter *rewriter, const Node *node) {
  const LegalizeContext *job = rewriter->context;
  if (rewriter->source != job->region || !has_legalizer(node->op) || result(node, 0)->is_constant) return false;
  Builder *b = &rewriter->builder;
  Values operands = rewritten_all(rewriter, node->operands);
  const Node *pad = node->op == OP_CONVOLUTION ? absorbed_pad(node) : NULL;
  if (pad) operands.at[0] = rewritten(rewriter, operand(pad, 0));
  for (int i = 0; op_is(node->op, OP_ELEMENTWISE) && i < operands.count; i++) { /* or new constants would get 8 bits */
    if (dtype_of(operands.at[i]) == DT_BF16) operands.at[i] = build_convert(b, operands.at[i], DT_F32);
  }
  job->scheduler->origin = node->location.origin;
  Legalizer z = {b, job->region, job->target, job->scheduler, numbers_of(node, job->is_fixed), job->has_exposed_tail};
  const Value *value = LEGALIZERS[node->op](&z, node, operands);
  return value && rewrite_replace(rewriter, result(node, 0), build_convert(b, value, dtype_of(result(node, 0))));
}

const Region *legalize(Arena *arena, const Region *region, const Target *target, Scheduler *scheduler) {
  region = without_rounded_sums(arena, without_key_biases(arena, merge_branches(arena, region)));
  region = rotations_as_products(arena, region, target, scheduler);
  LegalizeContext job = {region, find_fixed_point_values(arena, region), find_exposed_tails(arena, region), target,
                         scheduler};
  return fold_scales(arena, simplify(arena, rewrite_region(arena, region, legalize_rule, &job)));
}
