/* softmax(x + (1 - mask) * -1e9), for a float mask that is an input, as Hugging Face's models have it. A call's host
 * prepares that bias in float32. An export has no host, and its NPU cannot hold the factor. */
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raised.h"

static const double LOWEST_HALF = -65504;

/* views(hidden * fill)  ->  views(hidden == 0); NULL for any other bias */
static const Value *build_mask(Builder *b, const Value *bias, double *fill) {
  const Node *node = bias->node;
  if (!node) return NULL;
  if (op_is_view(node->op) || node->op == OP_CONVERT) {
    const Value *mask = build_mask(b, operand(node, 0), fill);
    if (!mask || node->op == OP_CONVERT) return mask;
    return build_op(b, node->op, VALUES(mask), node->attrs, (Type){DT_BOOL, shape_of(bias)});
  }
  for (int side = 0; node->op == OP_MULTIPLY && side < 2; side++) {
    const Value *hidden = operand(node, 1 - side);
    if (match_splat(operand(node, side), fill) && *fill < LOWEST_HALF)
      return build_compare(b, COMPARE_EQ, hidden, build_splat(b, hidden->type, 0));
  }
  return NULL;
}

static bool take_as_mask(Rewriter *rewriter, const Node *node) {
  const bool *is_data = rewriter->context;
  if (node->op == OP_WHILE || node->op == OP_CASE) return rewrite_keep(rewriter, node);
  if (node->op != OP_SOFTMAX && node->op != OP_ATTENTION) return false;
  Builder *b = &rewriter->builder;
  Logits logits = node_logits(node);
  if (!logits.bias || logits.mask || !is_data[logits.bias->id]) return false;
  logits.mask = build_mask(b, rewritten(rewriter, logits.bias), &logits.fill);
  logits.bias = NULL;
  if (!logits.mask) return false;
  Values operands = rewritten_all(rewriter, node->operands);
  if (node->op == OP_SOFTMAX)
    return rewrite_replace(rewriter, result(node, 0),
                           build_softmax(b, operands.at[0], (int)node_int(node, ATTR_AXIS), logits));
  Attention attention = node_attention(node, operands);
  attention.logits = logits;
  return rewrite_replace(rewriter, result(node, 0), build_attention(b, attention));
}

const Region *raise_float_masks(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, take_as_mask, find_float_data(arena, region));
}
