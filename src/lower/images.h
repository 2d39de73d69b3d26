/* Moves of pixels and channels that QNN has ops for. They cost a fraction of the tiles and transposes that they equal,
 * provided that the tensor is an image already. Each returns NO_TENSOR if its move is no such one. */
#pragma once

#include "lower/emit.h"

/* Reads `x` as an array of `sizes`, and repeats its unit axes up to `wanted`. */
QnnTensorId enlarge_image(Emitter *e, QnnTensorId x, Ints sizes, Ints wanted);

/* As emit_transpose(), of a shape in which merge_permuted_axes() has left nothing to merge. */
QnnTensorId shuffle_image(Emitter *e, QnnTensorId x, Ints sizes, Ints permutation);
