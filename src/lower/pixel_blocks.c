#include "lower/pixel_blocks.h"

#include "lower/legalize/legalize.h"

int64_t pixels_made(Blocks blocks, const Steps *steps) {
  return MAX(blocks.width / steps->strides.at[1], 1);
}

static int64_t blocks_for(int64_t pixels, int64_t side) {
  return (pixels + side - 1) / side;
}

/* Zero taps fill whole blocks along `axis`. Each further pixel that is `made` has the same taps, one stride later. */
static const Value *in_whole_blocks(Builder *b, const Value *kernel, int axis, int64_t side, int64_t made,
                                    Steps *steps) {
  int64_t stride = steps->strides.at[axis];
  int64_t low = blocks_for(steps->low.at[axis], side);
  int64_t first = (low * side) - steps->low.at[axis];
  int64_t own = shape_of(kernel).at[axis];
  int64_t taps = blocks_for(first + ((made - 1) * stride) + own, side) * side;
  const Value *zero = build_splat(b, (Type){dtype_of(kernel)}, 0);
  Values shifted = {0};
  for (int64_t before = first; shifted.count < made; before += stride)
    PUSH(b->arena, shifted, pad_axis(b, kernel, zero, axis, before, taps - before - own, 0));
  steps->low.at[axis] = low;
  steps->strides.at[axis] = stride * made / side;
  return build_concatenate(b, shifted, 3);
}

const Value *kernel_for_blocks(Builder *b, const Value *kernel, Blocks blocks, Steps *steps) {
  kernel = in_whole_blocks(b, kernel, 0, blocks.height, 1, steps);
  kernel = in_whole_blocks(b, kernel, 1, blocks.width, pixels_made(blocks, steps), steps);
  Ints k = shape_of(kernel);
  int64_t height = k.at[0] / blocks.height;
  int64_t width = k.at[1] / blocks.width;
  kernel = build_reshape(b, kernel, INTS(height, blocks.height, width, blocks.width, k.at[2], k.at[3]));
  kernel = build_transpose(b, kernel, blocks.is_by_plane ? INTS(0, 2, 4, 1, 3, 5) : INTS(0, 2, 1, 3, 4, 5));
  return build_reshape(b, kernel, INTS(height, width, blocks.height * blocks.width * k.at[2], k.at[3]));
}

QnnTensorId for_each_pixel(Lowering *l, Emitter *e, QnnTensorId vector, int64_t pixels) {
  if (vector == NO_TENSOR || pixels == 1) return vector;
  QnnTensor tensor = e->graph.tensors.at[vector];
  Dims shape = dims_from(tensor.shape);
  int64_t channels = ints_product(tensor.shape);
  const Value *one = build_reshape(&l->prelude, tensor.source, INTS(channels));
  shape.at[shape.count - 1] *= pixels;
  tensor.shape = VIEW(shape);
  tensor.source =
      build_reshape(&l->prelude, build_broadcast(&l->prelude, one, INTS(1), INTS(pixels, channels)), VIEW(shape));
  return emit_tensor(e, tensor);
}
