/* Respelling has brought every convolution to two spatial axes, features last, with no negative padding. One that still
 * dilates its input is a transposed convolution, with its kernel reversed already. */
#include "lower/fixed/fixed.h"
#include "lower/respell.h"
#include "passes/match.h"

enum { MOST_SPATIAL_AXES = 3, MOST_CHANNELS_IN_BLOCKS = 8 };

const char *convolution_refusal(const Node *node) {
  return rank_of(result(node, 0)) - 2 > MOST_SPATIAL_AXES ? "the NPU convolves over at most three axes" : NULL;
}

/* With the input as [batch, height, width, features], and the kernel as [height, width, input, output features]. */
typedef struct {
  QnnTensorId input, kernel, bias;
  Dims strides, low, high, shape;
  bool is_rectified; /* only a Relu reads the result */
} Convolution;

static QnnTensorId emit_convolution(Emitter *e, const char *op, const Convolution *c, Params params) {
  Ids inputs = IDS(c->input, c->kernel, c->bias);
  inputs.count -= c->bias == NO_TENSOR;
  return emit(e, op, inputs, params, QNN_FLOAT16, VIEW(c->shape));
}

/* QNN crops the full transposed convolution where StableHLO pads the dilated input. */
static QnnTensorId emit_transposed(Emitter *e, const Node *node, const Convolution *c) {
  Ints window = tensor_shape(e, c->kernel);
  Dims crops = {0};
  for (int i = 0; i < 2; i++)
    dims_append(&crops, INTS(window.at[i] - 1 - c->low.at[i], window.at[i] - 1 - c->high.at[i]));
  return emit_convolution(e, "TransposeConv2d", c,
                          PARAMS(list_param(e, "stride", node_ints(node, ATTR_BASE_DILATION)),
                                 table_param(e, "pad_amount", QNN_UINT32, VIEW(crops), 2)));
}

/* QAIRT 2.51 misreads the result of a padded convolution of one row or column, in a broadcast, a transpose or the next
 * convolution, unless an activation is fused into it or it can fold the row into blocks. */
static bool is_misread_sequence(const Convolution *c, Ints image, Ints padding) {
  bool is_even = padding.at[0] == padding.at[1] && padding.at[2] == padding.at[3];
  bool folds = is_even && ints_all_are(VIEW(c->strides), 1) && image.at[1] == 1 && image.at[2] % BLOCK_HEIGHT == 0 &&
               image.at[2] == c->shape.at[1] * c->shape.at[2];
  return MIN(image.at[1], image.at[2]) == 1 && !ints_all_are(padding, 0) && !folds;
}

static bool is_rectified(const Lowering *l, const Value *x) {
  const Node *user = l->only_user[x->id];
  if (user && (op_is_view(user->op) || l->fused[user->id])) return is_rectified(l, result(user, 0));
  return user && user->op == OP_MAX && is_splat_of(operand(user, operand(user, 0) == x), 0);
}

static QnnTensorId emit_plain(Emitter *e, const Node *node, const Convolution *c) {
  Ints image = tensor_shape(e, c->input);
  Ints dilation = node_ints(node, ATTR_WINDOW_DILATION);
  Dims padding = {0};
  for (int i = 0; i < 2; i++) { /* only as much at the end as a window reads */
    int64_t end =
        (c->shape.at[1 + i] - 1) * c->strides.at[i] + (tensor_shape(e, c->kernel).at[i] - 1) * dilation.at[i] + 1;
    dims_append(&padding, INTS(c->low.at[i], MAX(end - c->low.at[i] - image.at[1 + i], 0)));
  }
  int64_t groups = node_int(node, ATTR_FEATURE_GROUPS);
  bool is_depthwise = groups > 1 && groups == image.at[3] && groups == c->shape.at[3];
  Params params =
      PARAMS(list_param(e, "stride", VIEW(c->strides)), table_param(e, "pad_amount", QNN_UINT32, VIEW(padding), 2),
             list_param(e, "dilation", dilation), scalar_param("group", QNN_UINT32, (double)groups));
  params.count -= is_depthwise;
  QnnTensorId y = emit_convolution(e, is_depthwise ? "DepthWiseConv2d" : "Conv2d", c, params);
  return !is_depthwise && !c->is_rectified && is_misread_sequence(c, image, VIEW(padding)) ? emit_copy(e, y) : y;
}

/* The side of the blocks of pixels that become features, or 1. The HTP works on 32 features at a time, so a strided
 * convolution of an RGB image wastes less that way. */
static int64_t choose_block(Lowering *l, const Node *node) {
  Ints image = shape_of(operand(node, 0));
  int64_t stride = node_ints(node, ATTR_STRIDES).at[0];
  bool is_plain = node_int(node, ATTR_FEATURE_GROUPS) == 1 && ints_all_are(node_ints(node, ATTR_WINDOW_DILATION), 1) &&
                  ints_all_are(node_ints(node, ATTR_STRIDES), stride) && operand(node, 1)->is_constant;
  if (!is_plain || image.at[3] > MOST_CHANNELS_IN_BLOCKS) return 1;
  Dims blocks = {0};
  FOR_EACH (block, INTS(stride, 4, 2, 1)) {
    bool fits = stride % block == 0 && image.at[1] % block == 0 && image.at[2] % block == 0;
    if (fits && !ints_contain(VIEW(blocks), block)) dims_push(&blocks, block);
  }
  return blocks.at[choose(&l->chooser, "pixel blocks", image, blocks.count)];
}

static void fold_blocks_into_features(Lowering *l, const Node *node, Convolution *c, int64_t block) {
  Emitter *e = &l->emitter;
  Builder *b = &l->prelude;
  Ints image = tensor_shape(e, c->input);
  c->input =
      emit(e, "SpaceToDepth", IDS(c->input),
           PARAMS(list_param(e, "block_size", INTS(block, block)), scalar_param("mode", QNN_UINT32, 0)), QNN_FLOAT16,
           INTS(image.at[0], image.at[1] / block, image.at[2] / block, block * block * image.at[3]));
  const Value *kernel = l->on_host[operand(node, 1)->id];
  for (int i = 0; i < 2; i++) {
    int64_t before = (block - c->low.at[i] % block) % block;
    int64_t after = (block - (before + shape_of(kernel).at[i]) % block) % block;
    kernel = pad_axis(b, kernel, build_splat(b, (Type){dtype_of(kernel)}, 0), i, before, after, 0);
    c->low.at[i] = (c->low.at[i] + before) / block;
    c->strides.at[i] /= block;
  }
  Ints k = shape_of(kernel);
  kernel = build_reshape(b, kernel, INTS(k.at[0] / block, block, k.at[1] / block, block * k.at[2] * k.at[3]));
  c->kernel = bring_in(l, build_transpose(b, kernel, INTS(0, 2, 1, 3)),
                       INTS(k.at[0] / block, k.at[1] / block, block * block * k.at[2], k.at[3]));
}

/* Whether `x` is a slice, give or take Relus, Concats and rounding, of anything but a convolved 2-D image. */
static bool is_loose_slice(const Emitter *e, QnnTensorId x, bool is_sliced, int depth) {
  enum { DEEPEST = 4 };
  const QnnNode *maker = tensor_maker(e, e->sources.at[x]);
  bool slices = op_is_named(maker, "StridedSlice");
  if (op_is_named(maker, "Conv2d") || op_is_named(maker, "DepthWiseConv2d")) {
    Ints image = tensor_shape(e, maker->outputs.at[0]);
    return is_sliced && MIN(image.at[1], image.at[2]) == 1;
  }
  bool passes = slices || op_is_named(maker, "Relu") || op_is_named(maker, "Concat") || op_is_named(maker, MARKER);
  if (depth == DEEPEST || !passes) return is_sliced;
  FOR_EACH (input, maker->inputs) {
    if (is_loose_slice(e, input, is_sliced || slices, depth + 1)) return true;
  }
  return false;
}

/* QAIRT 2.51 lets an unpadded convolution read its input in place, and is then wrong or crashes, where that is such a
 * slice, or where a reshape cuts one tall image into several. */
QnnTensorId as_separate_images(Emitter *e, QnnTensorId images, int64_t window_height) {
  Ints shape = tensor_shape(e, images);
  Ints source = tensor_shape(e, e->sources.at[images]);
  bool is_cut =
      shape.at[0] > (source.count == NPU_RANK ? source.at[0] : 1) && window_height > 1 && shape.at[1] % BLOCK_HEIGHT;
  return is_cut || is_loose_slice(e, images, /*is_sliced=*/false, 0) ? emit_copy(e, images) : images;
}

void lower_convolution(Lowering *l, const Node *node) {
  Ints row_major = INTS(0, 1, 2, 3);
  Convolution c = {
      .input = as_separate_images(&l->emitter, arrange(l, operand(node, 0), row_major, shape_of(operand(node, 0))),
                                  shape_of(operand(node, 1)).at[0]),
      .bias = take_bias(l, node, INTS(3)),
      .strides = dims_from(node_ints(node, ATTR_STRIDES)),
      .low = dims_from(node_ints(node, ATTR_LOW)),
      .high = dims_from(node_ints(node, ATTR_HIGH)),
      .shape = dims_from(shape_of(result(node, 0))),
  };
  c.is_rectified = is_rectified(l, result(node, 0));
  int64_t block = choose_block(l, node);
  if (block > 1) {
    fold_blocks_into_features(l, node, &c, block);
  } else {
    c.kernel = arrange(l, operand(node, 1), row_major, shape_of(operand(node, 1)));
  }
  bool is_transposed = !ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1);
  define_result(l, node, (is_transposed ? emit_transposed : emit_plain)(&l->emitter, node, &c), row_major);
}
