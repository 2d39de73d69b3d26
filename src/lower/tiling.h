/* The HTP pads a matrix to blocks as if it were an image of one row, so many ops cost less on its rows as pixels. */
#pragma once

#include "lower/lowering.h"

/* Fewer do not fill one block. */
enum { FEWEST_ROWS = BLOCK_HEIGHT * BLOCK_WIDTH };

typedef struct {
  int64_t batch, height, width;
  double penalty;
  bool is_in_use; /* a convolution has made images of this shape */
} Tiling;

typedef LIST(Tiling) Tilings;

/* Tells list_tilings() of a convolution's result, which is [batch, height, width, channels]. */
void note_image(Lowering *l, Ints image);

/* Best first. That is the shape of the last image with so many pixels, if there is one, since a change of shape costs
 * as much as a layer. */
Tilings list_tilings(Lowering *l, int64_t rows);

/* Whether pad_node() is to add some to so many rows, which make only a poor image. A dense layer on them must then be a
 * convolution of one line. `bits` is that of its integer input, or 0. */
bool choose_padding(Lowering *l, int64_t rows, int bits);

/* If `shape` is one row of a vocabulary's size, the same elements as an image; else empty. */
Dims folded_row(Ints shape);

/* `shape`, with its rows of `width` as an image if that is likely to pay. */
Dims shape_for_rows(Lowering *l, Ints shape, int64_t width);
