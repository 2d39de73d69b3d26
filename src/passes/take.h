/* Gathers that take whole slices along some axes, as x[:, i] and x[..., i[:, None], j] do. */
#pragma once

#include "ir/build.h"

/* The entries of `x` along `axis` at `indices`, which is a vector. Each index is clamped. */
const Value *build_take(Builder *b, const Value *x, int axis, const Value *indices);

/* Whether each window of `gather` is one entry along some axes, and takes the others whole. Sets `axes` to the first.
 */
bool match_taken_axes(const Node *gather, Dims *axes);

/* The start along `axis` for each window of `gather`, whose indices are `indices` here. It has their shape, without the
 * axis that runs over the parts of one index. */
const Value *build_starts(Builder *b, const Node *gather, const Value *indices, int64_t axis);

/* The result of `gather`, from `rows`. That has the shape of its operand, except that `axes` together run over the
 * windows. */
const Value *build_gathered(Builder *b, const Node *gather, const Value *rows, Ints axes);
