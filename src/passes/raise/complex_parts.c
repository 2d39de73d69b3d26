/* Rotary embeddings are often written as a product of complex numbers. The NPU has none, so where the program makes a
 * complex array from reals and then takes its parts, the arithmetic between is done on the parts. So is a short
 * FFT, which then is a linear map. */
#include "passes/match.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"

enum { DEEPEST = 6, LONGEST_FFT = 1024 };

static bool is_short_fft(const Node *node) {
  if (node->op != OP_FFT || dtype_real_part(dtype_of(operand(node, 0))) != DT_F32 || !elements_of(result(node, 0)))
    return false;
  FOR_EACH (length, node_ints(node, ATTR_FFT_LENGTHS)) {
    if (length > LONGEST_FFT) return false;
  }
  return true;
}

static bool only_rearranges(Op op) {
  return op_is_view(op) || op == OP_SLICE;
}

static bool passes_parts_on(const Node *node) {
  return only_rearranges(node->op) || node->op == OP_ADD || node->op == OP_SUBTRACT || node->op == OP_MULTIPLY ||
         is_short_fft(node);
}

static bool is_made_from_reals(const Node *node) {
  return node->op == OP_COMPLEX || (node->op == OP_CONVERT && dtype_of(operand(node, 0)) == DT_F32);
}

static bool starts_from_reals(const Value *z, int depth) {
  if (!z->node || z->is_constant || depth == DEEPEST) return false;
  if (is_short_fft(z->node) && dtype_of(operand(z->node, 0)) == DT_F32) return true;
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

/* ---- FFTs. Along the last axis, complex numbers are all their real parts and then all their imaginary ones. */

static Parts halves_of(Builder *b, const Value *both) {
  int axis = rank_of(both) - 1;
  int64_t half = last_size(both) / 2;
  return (Parts){build_slice(b, both, axis, 0, half), build_slice(b, both, axis, half, 2 * half)};
}

static const Value *joined(Builder *b, Parts z) {
  return z.imaginary ? build_concatenate(b, VALUES(z.real, z.imaginary), rank_of(z.real) - 1) : z.real;
}

static const Value *transform(Builder *b, const Value *x, FftType kind, int64_t length) {
  if (kind != FFT_REAL_FORWARD) {
    Parts z = halves_of(b, x);
    x = build_op(b, OP_COMPLEX, VALUES(z.real, z.imaginary), NO_ATTRS, (Type){DT_C64, shape_of(z.real)});
  }
  Dims shape = dims_from(shape_of(x));
  shape.at[shape.count - 1] = kind == FFT_REAL_FORWARD ? length / 2 + 1 : length;
  Type floats = {DT_F32, VIEW(shape)};
  const Value *y = build_op(b, OP_FFT, VALUES(x), ATTRS(INT_ATTR(FFT_TYPE, kind), INTS_ATTR(FFT_LENGTHS, INTS(length))),
                            kind == FFT_REAL_INVERSE ? floats : (Type){DT_C64, VIEW(shape)});
  if (kind == FFT_REAL_INVERSE) return y;
  return joined(
      b, (Parts){build_op(b, OP_REAL, VALUES(y), NO_ATTRS, floats), build_op(b, OP_IMAG, VALUES(y), NO_ATTRS, floats)});
}

/* The matrix is the transform of the identity. */
static Parts transform_along(Builder *b, Parts z, int axis, FftType kind, int64_t length) {
  Dims order = dims_other_axes(rank_of(z.real), INTS(axis));
  dims_push(&order, axis);
  Dims back = dims_inverse(VIEW(order));
  z.real = build_transpose(b, z.real, VIEW(order));
  if (z.imaginary) z.imaginary = build_transpose(b, z.imaginary, VIEW(order));
  const Value *x = joined(b, z);
  Type square = {DT_I32, INTS(last_size(x), last_size(x))};
  const Value *identity = build_compare(b, COMPARE_EQ, build_iota(b, square, 0), build_iota(b, square, 1));
  const Value *matrix = transform(b, build_convert(b, identity, DT_F32), kind, length);
  Builder body = build_begin(b->arena, b->location);
  const Value *input = build_param(&body, x->type);
  build_param(&body, matrix->type);
  const Value *y = transform(&body, input, kind, length);
  y = build_linear_map(b, x, order.count - 1, matrix, NULL, build_end(&body, VALUES(y)));
  z = kind == FFT_REAL_INVERSE ? (Parts){y} : halves_of(b, y);
  return (Parts){build_transpose(b, z.real, VIEW(back)),
                 z.imaginary ? build_transpose(b, z.imaginary, VIEW(back)) : NULL};
}

static Parts parts_of(Builder *b, const Value *z, int depth);

/* One axis at a time. A real transform takes the last axis first, and its inverse takes that last. */
static Parts parts_of_fft(Builder *b, const Node *fft, int depth) {
  FftType kind = (FftType)node_int(fft, ATTR_FFT_TYPE);
  Ints lengths = node_ints(fft, ATTR_FFT_LENGTHS);
  const Value *x = operand(fft, 0);
  int last = lengths.count - 1;
  int first_axis = rank_of(x) - lengths.count;
  bool is_forward = kind == FFT_FORWARD || kind == FFT_REAL_FORWARD;
  Parts z = kind == FFT_REAL_FORWARD ? (Parts){x} : parts_of(b, x, depth + 1);
  if (is_forward) z = transform_along(b, z, first_axis + last, kind, lengths.at[last]);
  for (int i = 0; i < last; i++)
    z = transform_along(b, z, first_axis + i, is_forward ? FFT_FORWARD : FFT_INVERSE, lengths.at[i]);
  return is_forward ? z : transform_along(b, z, first_axis + last, kind, lengths.at[last]);
}

/* ---- The rule */

static Parts parts_of(Builder *b, const Value *z, int depth) {
  const Node *node = z->node;
  Type type = {DT_F32, shape_of(z)};
  if (node && depth < DEEPEST && only_rearranges(node->op)) {
    Parts x = parts_of(b, operand(node, 0), depth + 1);
    return (Parts){build_op(b, node->op, VALUES(x.real), node->attrs, type),
                   build_op(b, node->op, VALUES(x.imaginary), node->attrs, type)};
  }
  if (!node || !starts_from_reals(z, depth)) {
    return (Parts){build_op(b, OP_REAL, VALUES(z), NO_ATTRS, type), build_op(b, OP_IMAG, VALUES(z), NO_ATTRS, type)};
  }
  if (node->op == OP_FFT) return parts_of_fft(b, node, depth);
  if (is_made_from_reals(node)) {
    return (Parts){operand(node, 0), node->op == OP_COMPLEX ? operand(node, 1) : build_splat(b, type, 0)};
  }
  Parts x = parts_of(b, operand(node, 0), depth + 1);
  Parts y = parts_of(b, operand(node, 1), depth + 1);
  if (node->op == OP_MULTIPLY) return multiply(b, x, y);
  return (Parts){build_binary(b, node->op, x.real, y.real), build_binary(b, node->op, x.imaginary, y.imaginary)};
}

bool split_complex(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_REAL && node->op != OP_IMAG && node->op != OP_ABS && !is_short_fft(node)) return false;
  Builder *b = &rewriter->builder;
  const Value *y = result(node, 0);
  const Value *z = rewritten(rewriter, operand(node, 0));
  if (dtype_of(z) != DT_C64 || !starts_from_reals(z, 0)) return false;
  if (node->op == OP_FFT)
    return rewrite_replace(rewriter, y, parts_of_fft(b, build_clone(b, node, VALUES(z)), -1).real);
  Parts parts = parts_of(b, z, 0);
  if (node->op != OP_ABS) return rewrite_replace(rewriter, y, node->op == OP_REAL ? parts.real : parts.imaginary);
  return rewrite_replace(rewriter, y, build_hypot(b, parts.real, parts.imaginary));
}
