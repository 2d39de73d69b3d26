#include "passes/raised_info.h"

#include <stddef.h>

const RaisedInfo *raised_info(Op op) {
  static const RaisedInfo ROWS[OP_COUNT] = {
#define RAISED(id, name, operand_count, traits, round, matcher, rebuild, axes, scaling, errors, ending, legalize, \
               lower)                                                                                             \
  [OP_##id] = {round, matcher, rebuild, axes, scaling, errors, ending},
#include "ir/raised.def"
  };
  return op_is(op, OP_RAISED) ? &ROWS[op] : NULL;
}

bool raised_op_has(Op op, ErrorBehaviour errors) {
  return raised_info(op) && raised_info(op)->errors == errors;
}

/* ---- The functions that many rows share */

bool never_matched(Rewriter *rewriter, const Node *node) {
  (void)rewriter;
  (void)node;
  return false;
}

int axes_are_mixed(const Node *node, int axis, int index) {
  (void)node;
  (void)axis;
  (void)index;
  return AXIS_IS_MIXED;
}

/* With every axis mixed, the operands keep their sizes. */
const Value *never_rebuilt(Builder *b, const Node *node, Values operands) {
  return result(build_clone(b, node, operands), 0);
}

int axes_of_elementwise(const Node *node, int axis, int index) {
  (void)node;
  (void)index;
  return axis;
}

/* An elementwise decomposition, at another shape. Its only broadcasts are of numbers. */
static const Region *resized(Arena *arena, const Region *region, Ints shape) {
  Rewriter rewriter = rewrite_begin(arena, region, NULL);
  Builder *b = &rewriter.builder;
  const Value *x = region->params.at[0];
  rewrite_replace(&rewriter, x, build_param(b, (Type){dtype_of(x), shape}));
  FOR_EACH (node, region->nodes) {
    const Value *y = result(node, 0);
    Type type = {dtype_of(y), rank_of(y) ? shape : NO_INTS};
    b->location = node->location;
    rewrite_replace(&rewriter, y, build_op(b, node->op, rewritten_all(&rewriter, node->operands), node->attrs, type));
  }
  return build_end(b, rewritten_all(&rewriter, region->results));
}

const Value *rebuild_elementwise(Builder *b, const Node *node, Values operands) {
  const Value *x = operands.at[0];
  const Region *region = resized(b->arena, node->regions.at[0], shape_of(x));
  return result(build_node(b, node->op, operands, node->attrs, REGIONS(region), TYPES(x->type)), 0);
}
