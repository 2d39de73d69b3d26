/* Finds sqrt(x^2 + y^2) as jnp.hypot and the abs of a complex number spell it: with guards against overflow, whose
 * constants the NPU cannot hold. Each spelling ends in the same test for infinities, and is known by its values. */
#include <math.h>

#include "base/map.h"
#include "passes/match.h"
#include "passes/numbers.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"

enum { DEEPEST = 16 };

static const float SAMPLES[][2] = {{3, 4},  {-4, 3}, {5, -12},     {-1, -1},      {0, 2},
                                   {-7, 0}, {0, 0},  {3e4F, 2e4F}, {2e-6F, 1e-6F}};

/* |x| == inf  ->  x */
static const Value *tested_for_infinity(const Value *condition) {
  const Node *test = made_by(condition, OP_COMPARE);
  if (!test || node_int(test, ATTR_DIRECTION) != COMPARE_EQ || !is_splat_of(operand(test, 1), INFINITY)) return NULL;
  return made_by(operand(test, 0), OP_ABS) ? operand(operand(test, 0)->node, 0) : NULL;
}

static const Value *build_samples(Builder *b, int column) {
  Blob *blob = blob_in_arena(b->arena, COUNT_OF(SAMPLES) * sizeof(float));
  for (int i = 0; i < COUNT_OF(SAMPLES); i++) ((float *)blob->data)[i] = SAMPLES[i][column];
  return build_constant(b, (Type){DT_F32, INTS(COUNT_OF(SAMPLES))}, blob);
}

/* `value` at the samples, in float32. NULL unless elementwise ops make it from numbers and the values in `copies`. */
static const Value *at_samples(Builder *b, Map *copies, const Value *value, int depth) {
  const Value *copy = map_get(copies, (uintptr_t)value);
  if (copy) return copy;
  Type type = {dtype_of(value) == DT_BOOL ? DT_BOOL : DT_F32, INTS(COUNT_OF(SAMPLES))};
  double number = 0;
  if (match_splat(value, &number)) return build_splat(b, type, number);
  const Node *node = value->node;
  if (!node || !op_is(node->op, OP_ELEMENTWISE) || op_is(node->op, OP_RAISED) || depth == DEEPEST ||
      !(is_model_float(dtype_of(value)) || dtype_of(value) == DT_BOOL))
    return NULL;
  Values operands = {0};
  FOR_EACH (input, node->operands) {
    const Value *sampled = at_samples(b, copies, input, depth + 1);
    if (!sampled) return NULL;
    PUSH(b->arena, operands, sampled);
  }
  copy = build_op(b, node->op, operands, node->attrs, type);
  *map_slot(b->arena, copies, (uintptr_t)value) = copy;
  return copy;
}

static bool is_hypot_of(Builder *b, const Value *root, const Value *x, const Value *y) {
  Map copies = {0};
  *map_slot(b->arena, &copies, (uintptr_t)x) = build_samples(b, 0);
  *map_slot(b->arena, &copies, (uintptr_t)y) = build_samples(b, 1);
  const Value *sampled = at_samples(b, &copies, root, 0);
  const Blob *found = sampled ? constant_bytes(b->arena, sampled) : NULL;
  for (int i = 0; found && i < COUNT_OF(SAMPLES); i++) {
    float wanted = hypotf(SAMPLES[i][0], SAMPLES[i][1]);
    if (!(fabsf(((const float *)found->data)[i] - wanted) <= 1e-6F * wanted)) return false;
  }
  return found != NULL;
}

bool raise_hypot(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_SELECT || !is_splat_of(operand(node, 1), INFINITY)) return false;
  const Node *either = made_by(operand(node, 0), OP_OR);
  const Value *x = either ? tested_for_infinity(operand(either, 0)) : NULL;
  const Value *y = either ? tested_for_infinity(operand(either, 1)) : NULL;
  const Value *root = result(node, 0);
  Builder *b = &rewriter->builder;
  if (!x || !y || dtype_of(x) != dtype_of(root) || dtype_of(y) != dtype_of(root) || !is_hypot_of(b, root, x, y))
    return false;
  return rewrite_replace(rewriter, root, build_hypot(b, rewritten(rewriter, x), rewritten(rewriter, y)));
}
