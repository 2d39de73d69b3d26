/* A tensor's channels are often several groups side by side, such as attention's heads. A reshape that gives the groups
 * an axis of their own makes the HTP lay the tensor out anew, which costs more than a layer. What is here works within
 * the groups, and leaves the tensor where it is. */
#pragma once

#include "lower/lowering.h"

/* So many groups of channels, such as heads or experts, are quicker to take in turn than as an axis of their own. */
enum { MOST_GROUPS = 16 };

/* How many runs of `width` make the channels of `x`, if the two functions below suit them; otherwise 0. */
int64_t channel_groups(const Lowering *l, QnnTensorId x, int64_t width);

/* Each is a product with a matrix of ones. */
QnnTensorId repeat_each_channel(Lowering *l, QnnTensorId x, int64_t times);
QnnTensorId sum_runs_of_channels(Lowering *l, QnnTensorId x, int64_t length);

/* Whether pick_channels() is worth using on `rows` rows of `width` floats. */
bool can_pick_channels(const Lowering *l, int64_t rows, int64_t width);

/* Channel i of the result is channel picks[i] of `x`. */
QnnTensorId pick_channels(Lowering *l, QnnTensorId x, Ints picks);

/* These read `x` as [outer, size, inner]. If `size` is not the outermost part of the channels, or the slice skips some,
 * they do as slice_span() and a Concat would. Otherwise they return NO_TENSOR. `x` is the part that has `size`. */
typedef struct {
  int64_t start, count, stride;
} Stretch;
QnnTensorId slice_within_groups(Lowering *l, QnnTensorId x, int64_t outer, int64_t size, Stretch taken);
QnnTensorId join_within_groups(Lowering *l, QnnTensorId x, int64_t outer, const Node *concatenate, Ints order);
