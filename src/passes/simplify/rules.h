/* The rules of simplify(). Each is given a node with one result, which is not empty, and operands that are already
 * simplified. It returns a value with the same bits, or NULL. Whatever it builds is simplified in turn, so a rule need
 * take only one step, but must never undo another's. */
#pragma once

#include "passes/box.h"

typedef const Value *(*Rule)(Builder *b, const Node *node);

/* A constant with more elements than this is never read or computed. */
enum { LARGEST_FOLDED = 4096 };

/* constants.c */
const Value *simplify_constant(Builder *b, const Node *node);
const Value *simplify_iota(Builder *b, const Node *node);
const Value *fold_constants(Builder *b, const Node *node);

/* arithmetic.c */
const Value *simplify_elementwise(Builder *b, const Node *node);
const Value *simplify_reduce(Builder *b, const Node *node);
const Value *simplify_pool(Builder *b, const Node *node);
const Value *simplify_product(Builder *b, const Node *node);

/* layout.c */
const Value *simplify_reshape(Builder *b, const Node *node);
const Value *simplify_transpose(Builder *b, const Node *node);
const Value *simplify_broadcast(Builder *b, const Node *node);
const Value *simplify_reverse(Builder *b, const Node *node);

/* slices.c */
const Value *simplify_slice(Builder *b, const Node *node);
const Value *simplify_concatenate(Builder *b, const Node *node);
const Value *simplify_pad(Builder *b, const Node *node);

/* indexing.c */
const Value *simplify_dynamic_slice(Builder *b, const Node *node);
const Value *simplify_dynamic_update(Builder *b, const Node *node);
const Value *simplify_gather(Builder *b, const Node *node);
const Value *simplify_scatter(Builder *b, const Node *node);

/* Where the start indices begin among the operands of a dynamic slice, and of a dynamic update. */
enum { FIRST_SLICE_START = 1, FIRST_UPDATE_START = 2 };

/* Where a window of `size` starts along one axis of operand 0, if the start indices leave no doubt. */
bool match_window_start(const Node *node, int first_index, int axis, int64_t size, int64_t *start);

/* updates.c */

/* `x` before the dynamic updates that are known to leave `box` alone. */
const Value *before_updates_outside(const Value *x, const Box *box);

/* slice(update(x, u))  ->  slice(x), or update(slice(x), slice(u)) */
const Value *slice_of_update(Builder *b, const Node *update, const Box *box);

/* x[i][j]  ->  x[i, j], for a parameter */
const Value *slice_of_entry(Builder *b, const Node *reshape, const Box *box);

/* stack(update(x[0], u0), update(x[1], u1), ...), all at one place  ->  update(x, stack(u0, u1, ...)) */
const Value *restack_updates(Builder *b, const Node *concatenate);
