/* Values as a pattern sees them: through the reshapes, transposes, broadcasts and float converts around them, which is
 * where programs differ most. All views of one match share an index space, usually that of the pattern's root. */
#pragma once

#include "ir/access.h"
#include "ir/rewrite.h"

typedef struct {
  const Value *value; /* what lies under the moves */
  Access access;      /* from the index space to its elements */
  DType dtype;        /* the narrowest type on the way there */
  const Value *whole; /* a value on the way that already has the index space's order; may be NULL */
  bool is_shared;     /* some value between the root and here, this one included, has another user */
  const int *uses;    /* by value id */
} View;

/* As rewrite_region(), for rules that take views. */
const Region *rewrite_with_views(Arena *arena, const Region *region, RewriteRule rule);

/* `value` itself, as the root of a match. */
View view_root(Rewriter *rewriter, const Value *value);

/* `value`, an operand on the way down from `user`, read through `access`. */
View view_through(const View *user, const Value *value, const Access *access);

/* An operand of the elementwise op that makes the view's value. */
View view_operand(const View *view, int index);

bool view_equal(const View *a, const View *b);

/* If `view` varies only along `axes` of the value under `frame`, makes those axes its index space. */
bool narrow_to_axes(View *view, const View *frame, Ints axes);

/* These look at the op that makes the view's value. Their outputs may be `view` itself. */
bool match_unary(const View *view, Op op, View *x);
bool match_binary(const View *view, Op op, View *x, View *y);

/* `x op number`, or `number op x` if the op commutes. */
bool match_with_number(const View *view, Op op, View *x, double *number);

/* x * c or x / c, for a positive number c  ->  x, with c taken into `scale` */
bool peel_scale(View *x, double *scale);

/* A reduction of `terms` with `op`, which is OP_ADD or OP_MAX, broadcast back over what it reduced. `within` gives each
 * point's position among those that are reduced together, and has stride 0 along the other dimensions. */
bool match_reduction(const View *view, Op op, View *terms, Access *within);

/* Whether `node` reduces one array with `op`, which is OP_ADD, OP_MAX, OP_AND or OP_OR, from the op's identity. */
bool is_reduction(const Node *node, Op op);

/* How many points each reduction takes. */
int64_t reduced_count(const Access *within);

/* A shape for the index space in which the reduced points fill whole `axes`: `natural` if it will do. */
Dims shape_for_reduction(const Access *within, Ints natural, Dims *axes);

enum { MAX_FACTORS = 8 };

typedef struct {
  View view;
  bool divides;
} Factor;

/* A tree of multiplies, divides and powers of -1, however it was bracketed. */
typedef struct {
  double coefficient;
  int count;
  Factor at[MAX_FACTORS];
} Product;

/* Leaves whole any factor that equals `atom`, which may be NULL. Fails if there are too many. */
bool match_product(const View *view, const View *atom, Product *product);
void product_remove(Product *product, int index);

/* The narrowest type that holds both. */
DType wider_float(DType a, DType b);

/* Builds what a view of the rewriter's source sees, with the points arranged as `type`. */
const Value *build_view(Rewriter *rewriter, const View *view, Type type);

/* The same, but with size 1 for each axis along which it only repeats. */
const Value *build_compact_view(Rewriter *rewriter, const View *view, Type type);

/* Replaces `root` with `y`, which has its elements in order. Returns true. */
bool replace_root(Rewriter *rewriter, const Value *root, const Value *y);
