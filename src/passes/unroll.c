/* Prepares loops and branches for placement. Their regions see only their parameters, so constants are copied in, where
 * the other passes can see them. A loop that a model uses to repeat its layers then becomes those layers. */
#include <math.h>

#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

enum {
  MOST_PLAIN_STEPS = 8,            /* of a map with no product, such as one over a batch */
  MOST_RECURRENT_STEPS = 64,       /* the graph holds the shared weights again for each, */
  MOST_REPEATED_WEIGHTS = 1 << 25, /* so only a small cell may take more */
  MOST_STACKED_STEPS = 256,
  MOST_UNROLLED_NODES = 60000,
};

/* ---- Constants and invariants */

/* `region` with only the parameters at the positions `kept` and the results at `returned`. The other parameters stand
 * for the constants that `arguments` has in their places. */
static const Region *specialise(Arena *arena, const Region *region, Values arguments, Ints kept, Ints returned) {
  Builder b = build_begin(arena, (Location){0});
  Values inner = {arguments.count, NEW_ARRAY(arena, const Value *, arguments.count)};
  FOR_EACH (position, kept) inner.at[position] = build_param(&b, arguments.at[position]->type);
  Values constants = {0};
  for (int i = 0; i < inner.count; i++) {
    if (!inner.at[i]) PUSH(arena, constants, arguments.at[i]);
  }
  Values copies = build_inline(&b, region_of_constants(arena, constants), NO_VALUES);
  for (int i = 0, next = 0; i < inner.count; i++) {
    if (!inner.at[i]) inner.at[i] = copies.at[next++];
  }
  Values all = build_inline(&b, region, inner);
  Values results = {0};
  FOR_EACH (position, returned) PUSH(arena, results, all.at[position]);
  return simplify_loop_region(arena, build_end(&b, results));
}

typedef LIST(int64_t) OperandIndices;

static Values pick(Arena *arena, Values values, OperandIndices positions) {
  Values picked = {positions.count, NEW_ARRAY(arena, const Value *, positions.count)};
  for (int i = 0; i < picked.count; i++) picked.at[i] = values.at[positions.at[i]];
  return picked;
}

static bool prepare_case(Rewriter *rewriter, const Node *node) {
  Arena *arena = rewriter->builder.arena;
  Values operands = rewritten_all(rewriter, node->operands);
  Values arguments = {operands.count - 1, operands.at + 1};
  OperandIndices kept = {0};
  OperandIndices returned = {0};
  Values remaining = {0};
  PUSH(arena, remaining, operands.at[0]);
  for (int i = 0; i < arguments.count; i++) {
    if (arguments.at[i]->is_constant) continue;
    PUSH(arena, kept, i);
    PUSH(arena, remaining, arguments.at[i]);
  }
  FOR_EACH (value, node->results) PUSH(arena, returned, value->index);
  Node changed = *node;
  changed.regions = NO_REGIONS;
  FOR_EACH (branch, node->regions) {
    PUSH(arena, changed.regions, unroll(arena, specialise(arena, branch, arguments, VIEW(kept), VIEW(returned))));
  }
  return rewrite_replace_all(rewriter, node->results, build_clone(&rewriter->builder, &changed, remaining)->results);
}

/* ---- Which loops to unroll */

typedef struct {
  const Region *condition, *body;
  Values operands; /* those that the body returns, then the invariants */
} Loop;

static bool is_carried(const Loop *loop, const Value *value) {
  return !value->node && value->index < loop->body->results.count;
}

/* counter + step, or counter - step */
static bool match_step(const Value *next, const Value *counter, double *step) {
  const Node *node = next->node;
  if (made_by(next, OP_SUBTRACT) && operand(node, 0) == counter && match_splat(operand(node, 1), step)) {
    *step = -*step;
    return true;
  }
  return made_by(next, OP_ADD) && ((operand(node, 0) == counter && match_splat(operand(node, 1), step)) ||
                                   (operand(node, 1) == counter && match_splat(operand(node, 0), step)));
}

/* Whether a counter of `dtype` can reach `number` without wrapping. */
static bool is_countable(double number, DType dtype) {
  double limit = ldexp(1, MIN(dtype_bits(dtype), 32) - 1);
  return dtype_is_integer(dtype) && fabs(number) < limit && (number >= 0 || dtype_kind(dtype) == KIND_SIGNED);
}

/* Runs the counter, if the condition compares one with a constant. Fails beyond MOST_STACKED_STEPS. */
static bool count_steps(const Loop *loop, int *steps) {
  const Node *test = made_by(loop->condition->results.at[0], OP_COMPARE);
  if (!test) return false;
  int counter = is_carried(loop, operand(test, 0)) ? 0 : 1; /* among the operands of the test */
  int limit = 1 - counter;
  int index = operand(test, counter)->index;
  double compared[2] = {0};
  double step = 0;
  if (!is_carried(loop, operand(test, counter)) || !match_splat(operand(test, limit), &compared[limit]) ||
      !match_splat(loop->operands.at[index], &compared[counter]) ||
      !match_step(loop->body->results.at[index], loop->body->params.at[index], &step)) {
    return false;
  }
  for (*steps = 0; *steps <= MOST_STACKED_STEPS && is_countable(compared[counter], dtype_of(operand(test, 0)));
       ++*steps) {
    if (!compare_holds((Direction)node_int(test, ATTR_DIRECTION), compared[0], compared[1])) return true;
    compared[counter] += step;
  }
  return false;
}

typedef struct {
  int64_t nodes, products, loops;
} Census;

static void take_census(const Region *region, Census *census) {
  FOR_EACH (node, region->nodes) {
    census->nodes++;
    if (is_product(node)) census->products++;
    if (node->op == OP_WHILE) census->loops++;
    if (node->op != OP_CASE) continue;
    FOR_EACH (branch, node->regions) take_census(branch, census);
  }
}

/* Whether each step multiplies by weights of its own, cut out of a stack, or else by few. */
static bool repeats_few_weights(const Loop *loop, int steps) {
  int64_t sliced = 0;
  int64_t shared = 0;
  FOR_EACH (node, loop->body->nodes) {
    if (!is_product(node)) continue;
    FOR_EACH (value, node->operands) {
      const Value *source = strip_moves(value);
      if (made_by(source, OP_DYNAMIC_SLICE)) sliced += elements_of(source);
      if (source->is_constant || (!source->node && !is_carried(loop, source))) shared += elements_of(source);
    }
  }
  return sliced > shared || shared * steps <= MOST_REPEATED_WEIGHTS;
}

/* Whether the next value of the carried `param` is made from it by elementwise ops alone, as an optimiser does. */
static bool is_updated_from_itself(Arena *arena, const Region *body, const Value *param) {
  bool *follows = NEW_ARRAY(arena, bool, body->value_count);
  follows[param->id] = true;
  FOR_EACH (node, body->nodes) {
    if (!op_is(node->op, OP_ELEMENTWISE)) continue;
    FOR_EACH (value, node->operands) follows[result(node, 0)->id] |= follows[value->id];
  }
  return follows[body->results.at[param->index]->id];
}

static Ints summed_axes(const Node *product, int index) {
  if (product->op == OP_CONVOLUTION) return node_ints(product, index == 0 ? ATTR_INPUT_LAYOUT : ATTR_KERNEL_LAYOUT);
  return node_ints(product, index == 0 ? ATTR_LHS_CONTRACTING : ATTR_RHS_CONTRACTING);
}

/* Whether the body has the gradient of `forward` by its operand `index`: a product of that size, which contracts the
 * other operand over other axes, as x.T @ dy does for x @ w. That tells weights from a residual stream, which is also
 * multiplied and added to. */
static bool has_gradient(const Region *body, const Node *forward, int index) {
  const Value *data = operand(forward, 1 - index);
  FOR_EACH (node, body->nodes) {
    if (!is_product(node) || elements_of(result(node, 0)) != elements_of(operand(forward, index))) continue;
    for (int i = 0; i < 2; i++) {
      bool is_alike = operand(node, i) == data && ints_equal(summed_axes(node, i), summed_axes(forward, 1 - index));
      if (!is_alike && strip_moves(operand(node, i)) == strip_moves(data)) return true;
    }
  }
  return false;
}

static bool trains(Arena *arena, const Loop *loop) {
  FOR_EACH (node, loop->body->nodes) {
    for (int index = 0; index < 2 && is_product(node); index++) {
      const Value *weights = strip_moves(operand(node, index));
      if (is_carried(loop, weights) && has_gradient(loop->body, node, index) &&
          is_updated_from_itself(arena, loop->body, weights)) {
        return true;
      }
    }
  }
  return false;
}

/* Whether it only counts, and fills in its results, as lax.map does. A recurrence with no product keeps float32. */
static bool is_a_map(const Loop *loop) {
  FOR_EACH (next, loop->body->results) {
    if (dtype_is_float(dtype_of(next)) && !made_by(next, OP_DYNAMIC_UPDATE_SLICE)) return false;
  }
  return true;
}

static bool should_unroll(const Builder *b, const Loop *loop, int *steps) {
  if (loop->body->has_effects || loop->condition->has_effects || !count_steps(loop, steps)) return false;
  Census census = {0};
  take_census(loop->body, &census);
  return (census.products || (*steps <= MOST_PLAIN_STEPS && is_a_map(loop))) && !census.loops &&
         b->region->nodes.count + census.nodes * *steps <= MOST_UNROLLED_NODES &&
         (*steps <= MOST_RECURRENT_STEPS || repeats_few_weights(loop, *steps)) && !trains(b->arena, loop);
}

/* ---- Loops */

static Values build_loop(Builder *b, Loop loop) {
  Values state = {loop.body->results.count, loop.operands.at};
  int steps = 0;
  if (!should_unroll(b, &loop, &steps)) {
    Regions regions = REGIONS(loop.condition, loop.body);
    return build_node(b, OP_WHILE, loop.operands, NO_ATTRS, regions, types_of(b->arena, state))->results;
  }
  for (int step = 0; step < steps; step++) {
    Values next = build_inline(b, loop.body, loop.operands);
    for (int i = 0; i < state.count; i++) state.at[i] = next.at[i];
  }
  return state;
}

static bool prepare_loop(Rewriter *rewriter, const Node *node) {
  Arena *arena = rewriter->builder.arena;
  const Region *body = node->regions.at[1];
  Values operands = rewritten_all(rewriter, node->operands);
  OperandIndices carried = {0};
  OperandIndices kept = {0};
  for (int i = 0; i < body->results.count; i++) {
    rewrite_replace(rewriter, result(node, i), operands.at[i]);
    if (body->results.at[i] == body->params.at[i]) continue;
    PUSH(arena, carried, i);
    PUSH(arena, kept, i);
  }
  for (int i = 0; i < operands.count; i++) {
    bool is_invariant = i >= body->results.count || body->results.at[i] == body->params.at[i];
    if (is_invariant && !operands.at[i]->is_constant) PUSH(arena, kept, i);
  }
  Loop loop = {unroll(arena, specialise(arena, node->regions.at[0], operands, VIEW(kept), INTS(0))),
               unroll(arena, specialise(arena, body, operands, VIEW(kept), VIEW(carried))),
               pick(arena, operands, kept)};
  return rewrite_replace_all(rewriter, pick(arena, node->results, carried), build_loop(&rewriter->builder, loop));
}

static bool prepare(Rewriter *rewriter, const Node *node) {
  if (node->op == OP_WHILE) return prepare_loop(rewriter, node);
  return node->op == OP_CASE && prepare_case(rewriter, node);
}

const Region *unroll(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, prepare, NULL);
}
