/* Moves of pixels and channels that QNN has ops for. They cost a fraction of the tiles and transposes that they equal,
 * provided that the tensor is an image already. Each returns NO_TENSOR if its move is no such one. */
#pragma once

#include "lower/emit.h"

/* Reads `x` as an array of `sizes`, and repeats its unit axes up to `wanted`. */
QnnTensorId enlarge_image(Emitter *e, QnnTensorId x, Ints sizes, Ints wanted);

/* Reads `x` as [outer, size, inner], and interpolates the middle linearly between the centres of its entries. The
 * first and the last keep their centres or their outer edges. This one takes any tensor. */
QnnTensorId stretch_image(Emitter *e, QnnTensorId x, int64_t outer, int64_t size, int64_t new_size,
                          bool aligns_centres);

/* Makes a pixel of each block of an image. Its channels are by row in the block, by column, then by channel. */
QnnTensorId space_to_depth(Emitter *e, QnnTensorId x, int64_t height, int64_t width);

/* The same from [channels, height, width, 1]. The new channels are by channel, by row, then by column. */
QnnTensorId planes_to_depth(Emitter *e, QnnTensorId planes, int64_t height, int64_t width);

/* As emit_transpose(), of a shape in which merge_permuted_axes() has left nothing to merge. */
QnnTensorId shuffle_image(Emitter *e, QnnTensorId x, Ints sizes, Ints permutation);

/* A 1x1 convolution, whose result has `shape`. The inputs are the images, the kernel and perhaps a bias. */
QnnTensorId emit_pointwise(Emitter *e, Ids inputs, Ints shape);
