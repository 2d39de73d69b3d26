/* Which element of an array each point of an index space reads. Any chain of reshapes, transposes and broadcasts is one
 * such map, so two chains can be compared or merged however they were spelled.
 *
 * The points are numbered in row-major order, and that number is written in mixed radix. Each digit, times its stride,
 * adds to the row-major position in the array. A broadcast has stride 0, and a reshape changes nothing. Functions that
 * return bool fail where sizes do not divide each other, or there are too many digits. No size is 0. */
#pragma once

#include "ir/build.h"

enum { MAX_DIGITS = 12 };

typedef struct {
  int64_t size, stride;
} Digit;

/* The most significant digit first. None has size 1 or could merge with its neighbour, so equal maps look equal. */
typedef struct {
  int count;
  Digit at[MAX_DIGITS];
} Access;

Access access_in_order(int64_t points);
bool access_is_in_order(const Access *access);
bool access_equal(const Access *a, const Access *b);
bool access_is_uniform(const Access *access); /* every point reads the same element */
bool access_repeats(const Access *access);    /* some points do */
int64_t access_points(const Access *access);

/* These add less significant digits. */
bool access_push(Access *access, Digit digit);
bool access_push_axes(Access *access, Ints shape, Ints axes);               /* walks `axes` of an array of `shape` */
bool access_push_through(Access *access, Digit digit, const Access *inner); /* `digit` walks the points of `inner` */

/* From each point of `shape`, moving by `strides`. */
bool access_strided(Ints shape, Ints strides, Access *access);

/* From the result of a reshape, transpose or broadcast to its operand. Fails for any other node. */
bool access_of_move(const Node *node, Access *access);

/* `outer` picks a point of `inner`, which picks the element. `composed` may be either, and is kept on failure. */
bool access_compose(const Access *outer, const Access *inner, Access *composed);

/* Fails if the access repeats. */
bool access_invert(const Access *access, Access *inverse);

/* Sets to 1 each axis of `shape`, the points' own, along which the access stands still, and drops its digits. */
void access_drop_repeats(Access *access, Dims *shape);

/* What `access`, which reads all of `x`, sees with its points arranged as `shape`. It takes at most one transpose. */
const Value *build_access(Builder *b, const Value *x, const Access *access, Ints shape);
