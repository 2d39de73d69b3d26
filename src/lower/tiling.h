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

/* The shape for an op that reduces each row of `width`, or spreads a number over it, given a tensor of `shape`. */
Dims shape_for_rows(Lowering *l, Ints shape, int64_t width);
