/* Rules for constants. A small one is computed now. A repeated one stays a broadcast, which costs nothing to keep. */
#include <string.h>

#include "host/host.h"
#include "passes/simplify/rules.h"

/* A constant that repeats one number  ->  a broadcast of it */
const Value *simplify_constant(Builder *b, const Node *node) {
  const Value *y = result(node, 0);
  if (elements_of(y) == 1 || elements_of(y) > LARGEST_FOLDED) return NULL;
  const char *bytes = node_constant(node)->data;
  size_t size = dtype_size(dtype_of(y));
  if (memcmp(bytes, bytes + size, type_bytes(y->type) - size) != 0) return NULL;
  Blob *scalar = blob_in_arena(b->arena, size);
  memcpy(scalar->data, bytes, size);
  return build_broadcast(b, build_constant(b, (Type){dtype_of(y)}, scalar), NO_INTS, shape_of(y));
}

/* An iota of any rank  ->  a broadcast of a vector */
const Value *simplify_iota(Builder *b, const Node *node) {
  const Value *y = result(node, 0);
  if (rank_of(y) == 1) return NULL;
  int64_t axis = node_int(node, ATTR_AXIS);
  Type vector = {dtype_of(y), INTS(shape_of(y).at[axis])};
  return build_broadcast(b, build_iota(b, vector, 0), INTS(axis), shape_of(y));
}

static bool is_cheap_to_read(const Node *reader, const Value *x) {
  if (reader->op == OP_SLICE && made_by(x, OP_CONSTANT)) return true;
  const Value *source = made_by(x, OP_BROADCAST) ? operand(x->node, 0) : x;
  return made_by(source, OP_CONSTANT) && elements_of(x) <= LARGEST_FOLDED;
}

/* Quantized weights stay integers and scales, however small they are; see passes/encoding.h. */
static bool would_lose_encoding(const Node *node) {
  if (node->op != OP_CONVERT) return node->op == OP_DEQUANTIZE;
  DType from = dtype_of(operand(node, 0));
  const Value *y = result(node, 0);
  return dtype_is_integer(from) && dtype_bits(from) <= 8 && dtype_is_float(dtype_of(y)) && rank_of(y) >= 2;
}

const Value *fold_constants(Builder *b, const Node *node) {
  const Value *y = result(node, 0);
  if (!y->is_constant || elements_of(y) > LARGEST_FOLDED || dtype_of(y) == DT_TOKEN) return NULL;
  if (node->op == OP_CONSTANT || node->op == OP_BROADCAST || would_lose_encoding(node)) return NULL;
  FOR_EACH (x, node->operands) {
    if (!is_cheap_to_read(node, x)) return NULL;
  }
  Blob *blob = NULL;
  Status status = host_evaluate(y, &blob);
  if (status) { /* the node stays, and whoever runs it reports why it fails */
    status_destroy(status);
    return NULL;
  }
  return build_constant(b, y->type, blob_give_to_arena(b->arena, blob));
}
