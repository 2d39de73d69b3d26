#include "lower/images.h"

enum { BATCH, HEIGHT, WIDTH, CHANNELS };

/* The tensor that `x` is a reshape of, if that has rank 4. */
static QnnTensorId image_behind(const Emitter *e, QnnTensorId x) {
  QnnTensorId source = e->sources.at[x];
  bool is_image = e->has_image_ops && tensor_shape(e, source).count == NPU_RANK && tensor_type(e, source) == QNN_FLOAT16;
  return is_image && e->graph.tensors.at[source].role != QNN_STATIC ? source : NO_TENSOR;
}

QnnTensorId enlarge_image(Emitter *e, QnnTensorId x, Ints sizes, Ints wanted) {
  x = image_behind(e, x);
  if (x == NO_TENSOR) return NO_TENSOR;
  Ints image = tensor_shape(e, x);
  Dims enlarged = dims_from(image);
  for (int axis = 0; axis < sizes.count; axis++) {
    if (sizes.at[axis] == wanted.at[axis]) continue;
    int64_t inner = ints_product(ints_range(sizes, axis, sizes.count));
    if (inner != image.at[CHANNELS] && inner != image.at[WIDTH] * image.at[CHANNELS]) return NO_TENSOR;
    enlarged.at[inner == image.at[CHANNELS] ? WIDTH : HEIGHT] *= wanted.at[axis];
  }
  if (enlarged.at[HEIGHT] == image.at[HEIGHT] || image.at[HEIGHT] == 1) return NO_TENSOR;
  /* With the centres of pixels, no rounding of a coordinate can pick a neighbour. */
  return emit(e, "ResizeNearestNeighbor", IDS(x), PARAMS(scalar_param("half_pixel_centers", QNN_BOOL, true)),
              QNN_FLOAT16, VIEW(enlarged));
}

static QnnTensorId depth_to_space(Emitter *e, QnnTensorId x, int64_t side, bool has_channels_outermost) {
  Ints image = tensor_shape(e, x);
  return emit(e, "DepthToSpace", IDS(x),
              PARAMS(list_param(e, "block_size", INTS(side, side)), scalar_param("mode", QNN_UINT32, has_channels_outermost)),
              QNN_FLOAT16,
              INTS(image.at[BATCH], image.at[HEIGHT] * side, image.at[WIDTH] * side, image.at[CHANNELS] / side / side));
}

QnnTensorId shuffle_image(Emitter *e, QnnTensorId x, Ints sizes, Ints permutation) {
  x = image_behind(e, x);
  if (x == NO_TENSOR) return NO_TENSOR;
  Ints image = tensor_shape(e, x);
  int64_t rows = image.at[BATCH] * image.at[HEIGHT];
  if (ints_equal(permutation, INTS(0, 2, 1)) && sizes.at[0] == rows * image.at[WIDTH]) {
    return emit_like(e, "ChannelShuffle", IDS(x),
                     PARAMS(scalar_param("num_groups", QNN_UINT32, (double)sizes.at[1]), scalar_param("axis", QNN_UINT32, CHANNELS)));
  }
  if (sizes.count < NPU_RANK || sizes.at[0] != rows || sizes.at[1] != image.at[WIDTH]) return NO_TENSOR;
  if (ints_equal(permutation, INTS(0, 2, 1, 3)) && sizes.at[3] % sizes.at[2] == 0)
    return depth_to_space(e, x, sizes.at[2], /*has_channels_outermost=*/false);
  if (ints_equal(permutation, INTS(0, 3, 1, 4, 2)) && sizes.at[3] == sizes.at[4])
    return depth_to_space(e, x, sizes.at[3], /*has_channels_outermost=*/true);
  return NO_TENSOR;
}
