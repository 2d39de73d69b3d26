/* Rotary embeddings are often written as a product of complex numbers. The NPU has none, so where the program makes a
 * complex array from reals and then takes its parts, the arithmetic between is done on the parts. */
#include "passes/raise/rules.h"

enum { DEEPEST = 6 };

static bool passes_parts_on(const Node *node) {
  return op_is_view(node->op) || node->op == OP_ADD || node->op == OP_SUBTRACT || node->op == OP_MULTIPLY;
}

static bool is_made_from_reals(const Node *node) {
  return node->op == OP_COMPLEX || (node->op == OP_CONVERT && dtype_of(operand(node, 0)) == DT_F32);
}

static bool starts_from_reals(const Value *z, int depth) {
  if (!z->node || z->is_constant || depth == DEEPEST) return false;
  if (!passes_parts_on(z->node)) return is_made_from_reals(z->node);
  FOR_EACH (value, z->node->operands) {
    if (starts_from_reals(value, depth + 1)) return true;
  }
  return false;
}

typedef struct {
  const Value *real, *imaginary;
} Parts;

static Parts multiply(Builder *b, Parts x, Parts y) {
  const Value *reals = build_binary(b, OP_MULTIPLY, x.real, y.real);
  const Value *imaginaries = build_binary(b, OP_MULTIPLY, x.imaginary, y.imaginary);
  const Value *first = build_binary(b, OP_MULTIPLY, x.real, y.imaginary);
  const Value *second = build_binary(b, OP_MULTIPLY, x.imaginary, y.real);
  return (Parts){build_binary(b, OP_SUBTRACT, reals, imaginaries), build_binary(b, OP_ADD, first, second)};
}

static Parts parts_of(Builder *b, const Value *z, int depth) {
  const Node *node = z->node;
  Type type = {DT_F32, shape_of(z)};
  if (node && depth < DEEPEST && op_is_view(node->op)) {
    Parts x = parts_of(b, operand(node, 0), depth + 1);
    return (Parts){build_op(b, node->op, VALUES(x.real), node->attrs, type),
                   build_op(b, node->op, VALUES(x.imaginary), node->attrs, type)};
  }
  if (!node || !starts_from_reals(z, depth)) {
    return (Parts){build_op(b, OP_REAL, VALUES(z), NO_ATTRS, type), build_op(b, OP_IMAG, VALUES(z), NO_ATTRS, type)};
  }
  if (is_made_from_reals(node)) {
    return (Parts){operand(node, 0), node->op == OP_COMPLEX ? operand(node, 1) : build_splat(b, type, 0)};
  }
  Parts x = parts_of(b, operand(node, 0), depth + 1);
  Parts y = parts_of(b, operand(node, 1), depth + 1);
  if (node->op == OP_MULTIPLY) return multiply(b, x, y);
  return (Parts){build_binary(b, node->op, x.real, y.real), build_binary(b, node->op, x.imaginary, y.imaginary)};
}

bool split_complex(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_REAL && node->op != OP_IMAG) return false;
  const Value *z = rewritten(rewriter, operand(node, 0));
  if (dtype_of(z) != DT_C64 || !starts_from_reals(z, 0)) return false;
  Parts parts = parts_of(&rewriter->builder, z, 0);
  return rewrite_replace(rewriter, result(node, 0), node->op == OP_REAL ? parts.real : parts.imaginary);
}
