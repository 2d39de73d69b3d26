/* Builds regions. Lists, shapes and integer attributes are copied into the arena; strings, dictionaries, blobs and
 * regions are not, and must live as long as it does. Nothing here checks types: ir/verify.h does. */
#pragma once

#include "ir/graph.h"

typedef struct {
  Arena *arena;
  Region *region;
  Location location; /* of the nodes built next */
} Builder;

typedef struct {
  int count;
  const Type *at;
} Types;

#define TYPES(...) ((Types){COUNT_OF(((const Type[]){__VA_ARGS__})), (const Type[]){__VA_ARGS__}})
#define REGIONS(...) ((Regions){COUNT_OF(((const Region *[]){__VA_ARGS__})), (const Region *[]){__VA_ARGS__}})
#define NO_REGIONS ((Regions){0})

Builder build_begin(Arena *arena, Location location);
const Value *build_param(Builder *b, Type type);
const Region *build_end(Builder *b, Values results);

const Node *build_node(Builder *b, Op op, Values operands, Attrs attrs, Regions regions, Types results);

/* A node with one result and no regions. */
const Value *build_op(Builder *b, Op op, Values operands, Attrs attrs, Type type);

/* A node like `node`, at its location, on other operands of the same types. */
const Node *build_clone(Builder *b, const Node *node, Values operands);

/* Copies the nodes of `region` with `arguments` for its parameters, and returns its results. */
Values build_inline(Builder *b, const Region *region, Values arguments);

Types types_of(Arena *arena, Values values);

const Value *build_constant(Builder *b, Type type, Blob *blob);

/* These return their operand where the op would change nothing. */
const Value *build_convert(Builder *b, const Value *x, DType dtype);
const Value *build_reshape(Builder *b, const Value *x, Ints shape);
const Value *build_transpose(Builder *b, const Value *x, Ints permutation);
const Value *build_broadcast(Builder *b, const Value *x, Ints axes, Ints shape);
const Value *build_slice(Builder *b, const Value *x, int axis, int64_t start, int64_t limit);
const Value *build_concatenate(Builder *b, Values parts, int axis);

/* `count` entries along `axis`, `stride` apart. */
const Value *build_strided_slice(Builder *b, const Value *x, int axis, int64_t start, int64_t count, int64_t stride);

/* Counts along `axis`. */
const Value *build_iota(Builder *b, Type type, int axis);

/* `number`, converted to the element type and broadcast to the shape. */
const Value *build_splat(Builder *b, Type type, double number);

const Value *build_unary(Builder *b, Op op, const Value *x);
const Value *build_binary(Builder *b, Op op, const Value *x, const Value *y);
const Value *build_with_number(Builder *b, Op op, const Value *x, double number); /* x op number */
const Value *build_compare(Builder *b, Direction direction, const Value *x, const Value *y);
const Value *build_select(Builder *b, const Value *condition, const Value *if_true, const Value *if_false);

/* One side of a dot. */
typedef struct {
  const Value *value;
  Ints batch, contracting;
} DotOperand;

/* The result has the batch axes, then the other axes of `lhs`, then those of `rhs`. */
const Value *build_dot(Builder *b, DotOperand lhs, DotOperand rhs, int64_t precision, DType dtype);

/* Reduces the ascending `axes` with a binary op, starting from `initial`. */
const Value *build_reduce(Builder *b, Op op, const Value *x, Ints axes, double initial);
