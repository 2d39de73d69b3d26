/* Which element of an array each point of an index space reads. Any chain of reshapes, transposes and broadcasts is one
 * such map, so two chains can be compared or merged however they were written.
 *
 * An access is a list of dimensions, each with a size and a stride, like the shape and the strides of a NumPy view. The
 * points run through them in row-major order. The transpose of a [2, 3] array is {{3, 1}, {2, 3}}; a broadcast has
 * stride 0, and a reshape changes nothing. Functions that return bool fail where sizes do not divide each other, or
 * there are too many dimensions. No size is 0. */
#pragma once

#include "ir/build.h"

enum { MAX_ACCESS_DIMS = 12 };

typedef struct {
  int64_t size, stride;
} StridedDim;

/* The outermost dimension first. None has size 1 or could merge with its neighbour, so equal maps look equal. */
typedef struct {
  int count;
  StridedDim at[MAX_ACCESS_DIMS];
} Access;

Access access_in_order(int64_t points);
bool access_is_in_order(const Access *access);
bool access_equal(const Access *a, const Access *b);
bool access_is_uniform(const Access *access); /* every point reads the same element */
bool access_repeats(const Access *access);    /* some points do */
int64_t access_points(const Access *access);

/* These add dimensions on the inside. */
bool access_push(Access *access, StridedDim dim);
bool access_push_axes(Access *access, Ints shape, Ints axes);                  /* walks `axes` of an array of `shape` */
bool access_push_through(Access *access, StridedDim dim, const Access *inner); /* `dim` walks the points of `inner` */

/* From each point of `shape`, moving by `strides`. */
bool access_strided(Ints shape, Ints strides, Access *access);

/* From the result of a reshape, transpose or broadcast to its operand. Fails for any other node. */
bool access_of_move(const Node *node, Access *access);

/* `outer` picks a point of `inner`, which picks the element. `composed` may be either, and is kept on failure. */
bool access_compose(const Access *outer, const Access *inner, Access *composed);

/* Fails if the access repeats. */
bool access_invert(const Access *access, Access *inverse);

/* Sets to 1 each axis of `shape`, the points' own, along which the access stands still, and drops its dimensions. */
void access_drop_repeats(Access *access, Dims *shape);

/* What `access`, which reads all of `x`, sees with its points arranged as `shape`. It takes at most one transpose. */
const Value *build_access(Builder *b, const Value *x, const Access *access, Ints shape);
