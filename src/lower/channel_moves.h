/* A 1x1 convolution of some of an image's channels, or of its shuffled channels, can read the image as it is. Its
 * kernel then has the rows in the image's order, and zeros for the channels that it leaves out. */
#pragma once

#include "lower/lowering.h"

typedef struct {
  QnnTensorId images;
  const Value *kernel; /* of the prelude, as [1, 1, input features, output features] */
} Pointwise;

/* Folds the slices and shuffles before `p` into its kernel, if there are any and the tuner finds that cheaper. */
bool absorb_channel_moves(Lowering *l, Pointwise *p);
