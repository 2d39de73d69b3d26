/* The HTP pads a matrix to blocks as if it were an image of one row, so many ops cost less on its rows as pixels. */
#pragma once

#include "lower/lowering.h"

typedef struct {
  int64_t batch, height, width;
  double penalty;
} Tiling;

typedef LIST(Tiling) Tilings;

/* Best first. */
Tilings list_tilings(Lowering *l, int64_t rows);

/* So many groups of channels, such as heads or experts, are quicker to take in turn than as an axis of their own. */
enum { MOST_GROUPS = 16 };

/* How many runs of `width` make the channels of `x`, if regroup_channels() suits them; otherwise 0. */
int64_t channel_groups(const Lowering *l, QnnTensorId x, int64_t width);

/* Repeats each channel of `x` `times` over, or with `sums`, adds up each run of so many. A product with ones does that
 * in place, where a reshape would lay the tensor out anew. */
QnnTensorId regroup_channels(Lowering *l, QnnTensorId x, int64_t times, bool sums);

/* `shape`, with its rows of `width` as an image if that is likely to pay. */
Dims shape_for_rows(Lowering *l, Ints shape, int64_t width);
