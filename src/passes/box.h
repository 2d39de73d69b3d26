/* The elements that a slice takes, in a form that is easy to change. */
#pragma once

#include "ir/build.h"

/* Along each axis, `sizes` elements, `strides` apart. */
typedef struct {
  Dims starts, sizes, strides;
} Box;

Box box_of_whole(Ints shape);
Box box_of_slice(const Node *slice);
Box box_pick(const Box *box, Ints axes);
int64_t box_last(const Box *box, int axis); /* the last position that it takes */

/* Returns `x` if the box takes all of it. */
const Value *build_box(Builder *b, const Value *x, const Box *box);
