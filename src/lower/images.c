#include "lower/images.h"

#include "lower/lowering.h"

enum { BATCH, HEIGHT, WIDTH, CHANNELS };

/* A move by slices takes a node for each. */
enum { MOST_PARTS = 16 };

/* The tensor that `x` is a reshape of, if that has rank 4. */
static QnnTensorId image_behind(const Emitter *e, QnnTensorId x) {
  QnnTensorId source = e->sources.at[x];
  bool is_image = e->is_for_htp && tensor_shape(e, source).count == NPU_RANK && tensor_type(e, source) == QNN_FLOAT16;
  return is_image && e->graph.tensors.at[source].role != QNN_STATIC ? source : NO_TENSOR;
}

/* Repeats each run of `inner` elements, if that is a row or a pixel of `image`. */
static bool repeat_in_image(Ints image, int64_t inner, int64_t times, Dims *factors) {
  if (inner != image.at[CHANNELS] && inner != image.at[WIDTH] * image.at[CHANNELS]) return false;
  factors->at[inner == image.at[CHANNELS] ? WIDTH : HEIGHT] *= times;
  return true;
}

/* The op is quick only for both axes at once, and its coordinates are exact only for powers of two. JAX often repeats
 * one axis after the other, so this looks through a Tile. */
QnnTensorId enlarge_image(Emitter *e, QnnTensorId x, Ints sizes, Ints wanted) {
  QnnTensorId tiled = tensor_before(e, e->sources.at[x], QOP_TILE);
  QnnTensorId small = image_behind(e, tiled == NO_TENSOR ? x : tiled);
  if (small == NO_TENSOR) return NO_TENSOR;
  Dims image = dims_from(tensor_shape(e, small));
  Dims factors = dims_filled(NPU_RANK, 1);
  Ints tiles = tensor_shape(e, e->sources.at[x]);
  if (tiled != NO_TENSOR && !repeat_in_image(VIEW(image), tiles.at[2], tiles.at[1], &factors)) return NO_TENSOR;
  image.at[WIDTH] *= factors.at[WIDTH];
  for (int axis = 0; axis < sizes.count; axis++) {
    int64_t inner = ints_product(ints_range(sizes, axis, sizes.count));
    if (sizes.at[axis] != wanted.at[axis] && !repeat_in_image(VIEW(image), inner, wanted.at[axis], &factors))
      return NO_TENSOR;
  }
  if (factors.at[HEIGHT] != factors.at[WIDTH] || !ints_contain(INTS(2, 4, 8), factors.at[HEIGHT])) return NO_TENSOR;
  for (int axis = 0; axis < NPU_RANK; axis++) image.at[axis] = tensor_shape(e, small).at[axis] * factors.at[axis];
  return emit(e, QOP_RESIZE_NEAREST, IDS(small), NO_PARAMS, QNN_FLOAT16, VIEW(image));
}

QnnTensorId stretch_image(Emitter *e, QnnTensorId x, int64_t outer, int64_t size, int64_t new_size,
                          bool aligns_centres) {
  Ints image = tensor_shape(e, e->sources.at[x]);
  bool is_image = image.count == NPU_RANK;
  int axis = is_image && outer == image.at[BATCH] * image.at[HEIGHT] && size == image.at[WIDTH] ? WIDTH : HEIGHT;
  if (axis == HEIGHT && !(is_image && outer == image.at[BATCH] && size == image.at[HEIGHT]))
    image = ints_copy(e->arena, INTS(outer, size, 1, ints_product(image) / outer / size));
  x = emit_reshape(e, x, image);
  Dims stretched = dims_from(image);
  stretched.at[axis] = new_size;
  QnnTensorId earlier = tensor_before(e, x, QOP_RESIZE_BILINEAR); /* one op stretches both axes */
  const char *mode = aligns_centres ? "align_corners" : "half_pixel_centers";
  if (earlier != NO_TENSOR && tensor_shape(e, earlier).at[axis] == size &&
      param_named(tensor_maker(e, x), mode).scalar != 0)
    x = earlier;
  return emit(e, QOP_RESIZE_BILINEAR, IDS(x), PARAMS(scalar_param(mode, QNN_BOOL, true)), QNN_FLOAT16, VIEW(stretched));
}

static QnnTensorId depth_to_space(Emitter *e, QnnTensorId x, int64_t side, bool has_channels_outermost) {
  Ints image = tensor_shape(e, x);
  return emit(e, QOP_DEPTH_TO_SPACE, IDS(x),
              PARAMS(list_param(e, "block_size", INTS(side, side)),
                     scalar_param("mode", QNN_UINT32, has_channels_outermost ? 1 : 0)),
              QNN_FLOAT16,
              INTS(image.at[BATCH], image.at[HEIGHT] * side, image.at[WIDTH] * side, image.at[CHANNELS] / side / side));
}

QnnTensorId space_to_depth(Emitter *e, QnnTensorId x, int64_t height, int64_t width) {
  Ints image = tensor_shape(e, x);
  return emit(
      e, QOP_SPACE_TO_DEPTH, IDS(x),
      PARAMS(list_param(e, "block_size", INTS(height, width)), scalar_param("mode", QNN_UINT32, 0)), QNN_FLOAT16,
      INTS(image.at[BATCH], image.at[HEIGHT] / height, image.at[WIDTH] / width, height * width * image.at[CHANNELS]));
}

static QnnTensorId shuffle_channels(Emitter *e, QnnTensorId x, int64_t groups) {
  return emit_like(
      e, QOP_CHANNEL_SHUFFLE, IDS(x),
      PARAMS(scalar_param("num_groups", QNN_UINT32, (double)groups), scalar_param("axis", QNN_UINT32, CHANNELS)));
}

/* Cuts an image into `count` equal parts along the axis `from`, and joins them along `to`. */
static QnnTensorId deal(Emitter *e, QnnTensorId x, int64_t count, int from, int to) {
  int64_t size = tensor_shape(e, x).at[from] / count;
  LIST(QnnTensorId) parts = {0};
  for (int64_t i = 0; i < count; i++) PUSH(e->arena, parts, slice_span(e, (AxisSpan){x, from, 1}, i * size, size, 1));
  return emit_concat(e, IDS_OF(parts), to);
}

QnnTensorId planes_to_depth(Emitter *e, QnnTensorId planes, int64_t height, int64_t width) {
  return deal(e, space_to_depth(e, planes, height, width), tensor_shape(e, planes).at[BATCH], BATCH, CHANNELS);
}

/* The moves that start from [rows, width, ...], with the channels cut into the other sizes. */
static QnnTensorId spread_channels(Emitter *e, QnnTensorId x, Ints sizes, Ints permutation) {
  if (ints_equal(permutation, INTS(0, 2, 1, 3)) && sizes.at[3] % sizes.at[2] == 0)
    return depth_to_space(e, x, sizes.at[2], /*has_channels_outermost=*/false);
  if (sizes.count != 5 || sizes.at[3] != sizes.at[4]) return NO_TENSOR;
  if (ints_equal(permutation, INTS(0, 3, 1, 4, 2)))
    return depth_to_space(e, x, sizes.at[3], /*has_channels_outermost=*/true);
  if (ints_equal(permutation, INTS(2, 0, 3, 1, 4)) && sizes.at[2] <= MOST_PARTS) /* a pixel shuffle into planes */
    return depth_to_space(e, deal(e, x, sizes.at[2], CHANNELS, BATCH), sizes.at[3], /*has_channels_outermost=*/false);
  return NO_TENSOR;
}

/* The moves that start from [rows / side, side, width / side, side, channels], where the last two may have merged. */
static QnnTensorId gather_blocks(Emitter *e, QnnTensorId x, Ints sizes, Ints permutation) {
  int64_t side = sizes.at[1];
  if (ints_equal(permutation, INTS(0, 2, 1, 3)) && side * side <= MOST_PARTS) return space_to_depth(e, x, side, side);
  if (sizes.count != 5 || sizes.at[3] != side) return NO_TENSOR;
  if (ints_equal(permutation, INTS(0, 2, 4, 1, 3)))
    return shuffle_channels(e, space_to_depth(e, x, side, side), side * side);
  if (ints_equal(permutation, INTS(1, 3, 0, 2, 4)) &&
      side * side <= MOST_PARTS) /* an image for each place in a block */
    return deal(e, space_to_depth(e, x, side, side), side * side, CHANNELS, BATCH);
  return NO_TENSOR;
}

/* [side, side, rows, width, channels]  ->  one image, which undoes the last of those moves */
static QnnTensorId interleave_images(Emitter *e, QnnTensorId x, Ints sizes) {
  int64_t count = sizes.at[0] * sizes.at[1];
  x = emit_reshape(e, x, INTS(count, sizes.at[2], sizes.at[3], sizes.at[4]));
  return depth_to_space(e, deal(e, x, count, BATCH, CHANNELS), sizes.at[0], /*has_channels_outermost=*/false);
}

QnnTensorId shuffle_image(Emitter *e, QnnTensorId x, Ints sizes, Ints permutation) {
  x = image_behind(e, x);
  if (x == NO_TENSOR) return NO_TENSOR;
  Ints image = tensor_shape(e, x);
  int64_t rows = image.at[BATCH] * image.at[HEIGHT];
  if (ints_equal(permutation, INTS(0, 2, 1)) && sizes.at[0] == rows * image.at[WIDTH])
    return shuffle_channels(e, x, sizes.at[1]);
  if (sizes.count < NPU_RANK) return NO_TENSOR;
  if (sizes.at[0] == rows && sizes.at[1] == image.at[WIDTH]) return spread_channels(e, x, sizes, permutation);
  int64_t side = sizes.at[1];
  if (ints_equal(permutation, INTS(2, 0, 3, 1, 4)) && sizes.at[0] == side && side * side <= MOST_PARTS &&
      sizes.at[4] == image.at[CHANNELS])
    return interleave_images(e, x, sizes);
  bool has_blocks = sizes.at[0] * side == rows && image.at[HEIGHT] % side == 0 && sizes.at[2] * side == image.at[WIDTH];
  return has_blocks ? gather_blocks(e, x, sizes, permutation) : NO_TENSOR;
}

QnnTensorId emit_pointwise(Emitter *e, Ids inputs, Ints shape) {
  Params params =
      PARAMS(list_param(e, "stride", INTS(1, 1)), table_param(e, "pad_amount", QNN_UINT32, INTS(0, 0, 0, 0), 2));
  return emit(e, QOP_CONV, inputs, params, QNN_FLOAT16, shape);
}
