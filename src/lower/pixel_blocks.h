/* The HTP works on 32 channels at a time, so it wastes most of that on an RGB image, and half on one of 16 channels.
 * With a block of pixels as the channels of one, a convolution wastes less. */
#pragma once

#include "lower/lowering.h"

/* How the pixels of a block lie among the channels: each channel's together, or each pixel's channels. */
typedef struct {
  int64_t height, width;
  bool is_by_plane;
} Blocks;

/* Each has an entry for the height and one for the width. */
typedef struct {
  Dims strides, low;
} Steps;

/* How many pixels of a convolution's result lie side by side in the channels, if it reads `blocks`. There are several
 * if a block is wider than the stride. */
int64_t pixels_made(Blocks blocks, const Steps *steps);

/* The kernel of [height, width, input, output channels] for an image in `blocks`. It changes `steps` to suit. */
const Value *kernel_for_blocks(Builder *b, const Value *kernel, Blocks blocks, Steps *steps);

/* `vector`, a static tensor with an entry for each channel, repeated for so many pixels. */
QnnTensorId for_each_pixel(Lowering *l, Emitter *e, QnnTensorId vector, int64_t pixels);
