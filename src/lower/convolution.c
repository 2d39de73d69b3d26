/* Legalization has brought every convolution to two spatial axes, features last, with no negative padding. One that
 * still dilates its input is a transposed convolution, with its kernel reversed already. */
#include "lower/legalize/legalize.h"
#include "lower/lowering.h"

enum { MOST_SPATIAL_AXES = 3, MOST_CHANNELS_IN_BLOCKS = 8 };

const char *convolution_refusal(const Node *node) {
  return rank_of(result(node, 0)) - 2 > MOST_SPATIAL_AXES ? "the NPU convolves over at most three axes" : NULL;
}

/* With the input as [batch, height, width, features], and the kernel as [height, width, input, output features]. */
typedef struct {
  QnnTensorId input, kernel, bias;
  Dims strides, low, high, shape;
} Convolution;

static QnnTensorId emit_convolution(Emitter *e, QnnOp op, const Convolution *c, Params params) {
  Ids inputs = c->bias == NO_TENSOR ? IDS(c->input, c->kernel) : IDS(c->input, c->kernel, c->bias);
  return emit(e, op, inputs, params, QNN_FLOAT16, VIEW(c->shape));
}

/* QNN crops the full transposed convolution where StableHLO pads the dilated input. */
static QnnTensorId emit_transposed(Emitter *e, const Node *node, const Convolution *c) {
  Ints window = tensor_shape(e, c->kernel);
  Dims crops = {0};
  Dims extra = {0};
  for (int i = 0; i < 2; i++) {
    int64_t end = window.at[i] - 1 - c->high.at[i];
    dims_append(&crops, INTS(window.at[i] - 1 - c->low.at[i], MAX(end, 0)));
    dims_push(&extra, MAX(-end, 0));
  }
  Params params =
      PARAMS(list_param(e, "stride", node_ints(node, ATTR_BASE_DILATION)),
             table_param(e, "pad_amount", QNN_UINT32, VIEW(crops), 2), list_param(e, "output_padding", VIEW(extra)));
  if (ints_all_are(VIEW(extra), 0)) params.count--;
  return emit_convolution(e, QOP_TRANSPOSE_CONV, c, params);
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
  if (is_depthwise) params.count--;
  return emit_convolution(e, is_depthwise ? QOP_DEPTHWISE_CONV : QOP_CONV, c, params);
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
  return blocks.at[choose(&l->scheduler, "pixel blocks", image, blocks.count)];
}

static void fold_blocks_into_features(Lowering *l, const Node *node, Convolution *c, int64_t block) {
  Emitter *e = &l->emitter;
  Builder *b = &l->prelude;
  Ints image = tensor_shape(e, c->input);
  c->input =
      emit(e, QOP_SPACE_TO_DEPTH, IDS(c->input),
           PARAMS(list_param(e, "block_size", INTS(block, block)), scalar_param("mode", QNN_UINT32, 0)), QNN_FLOAT16,
           INTS(image.at[0], image.at[1] / block, image.at[2] / block, block * block * image.at[3]));
  const Value *kernel = l->in_prelude[operand(node, 1)->id];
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

void lower_convolution(Lowering *l, const Node *node) {
  Ints row_major = INTS(0, 1, 2, 3);
  Convolution c = {
      .input = before_convolution(l, arrange(l, operand(node, 0), row_major, shape_of(operand(node, 0))),
                                  shape_of(operand(node, 1)).at[0]),
      .bias = take_bias(l, node, INTS(3)),
      .strides = dims_from(node_ints(node, ATTR_STRIDES)),
      .low = dims_from(node_ints(node, ATTR_LOW)),
      .high = dims_from(node_ints(node, ATTR_HIGH)),
      .shape = dims_from(shape_of(result(node, 0))),
  };
  int64_t block = choose_block(l, node);
  if (block > 1) {
    fold_blocks_into_features(l, node, &c, block);
  } else {
    c.kernel = arrange(l, operand(node, 1), row_major, shape_of(operand(node, 1)));
  }
  bool is_transposed = !ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1);
  QnnTensorId y = is_transposed ? emit_transposed(&l->emitter, node, &c)
                                : after_convolution(l, node, emit_plain(&l->emitter, node, &c));
  define_result(l, node, y, row_major);
}
