/* Legalization has brought every convolution to two spatial axes, features last, with no negative padding. One that
 * still dilates its input is a transposed convolution, with its kernel reversed already. */
#include "ir/reasons.h"
#include "lower/channel_moves.h"
#include "lower/images.h"
#include "lower/legalize/legalize.h"
#include "lower/pixel_blocks.h"
#include "lower/tiling.h"
#include "passes/encoding.h"
#include "passes/match.h"

enum { MOST_SPATIAL_AXES = 3, MOST_FEATURES_TO_MIX = 128, WIDE_BLOCK = 4 };

const char *convolution_refusal(const Node *node) {
  return rank_of(result(node, 0)) - 2 > MOST_SPATIAL_AXES ? WHY_CONVOLUTION_AXES : NULL;
}

/* With the input as [batch, height, width, features], and the kernel as [height, width, input, output features]. */
typedef struct {
  QnnTensorId input, kernel, bias;
  Steps steps;
  Dims high, shape;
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
    dims_append(&crops, INTS(window.at[i] - 1 - c->steps.low.at[i], MAX(end, 0)));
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
        (c->shape.at[1 + i] - 1) * c->steps.strides.at[i] + (tensor_shape(e, c->kernel).at[i] - 1) * dilation.at[i] + 1;
    dims_append(&padding, INTS(c->steps.low.at[i], MAX(end - c->steps.low.at[i] - image.at[1 + i], 0)));
  }
  int64_t groups = node_int(node, ATTR_FEATURE_GROUPS);
  bool is_depthwise = groups > 1 && groups == image.at[3] && groups == c->shape.at[3];
  Params params = PARAMS(list_param(e, "stride", VIEW(c->steps.strides)),
                         table_param(e, "pad_amount", QNN_UINT32, VIEW(padding), 2),
                         list_param(e, "dilation", dilation), scalar_param("group", QNN_UINT32, (double)groups));
  if (is_depthwise) params.count--;
  return emit_convolution(e, is_depthwise ? QOP_DEPTHWISE_CONV : QOP_CONV, c, params);
}

/* Blocks that are wider than the stride give a few pixels side by side, and those of 2 x 4 cost a third of what those
 * of 2 x 2 do to make. That pays if the pixels can be parted between whole or half blocks of features. */
static bool choose_wide_blocks(Lowering *l, const Node *node) {
  enum { SHORTEST_SIDE = 64, MOST_FEATURES = 64 };
  Ints image = shape_of(operand(node, 0));
  Ints kernel = shape_of(operand(node, 1));
  Ints made = shape_of(result(node, 0));
  int64_t stride = node_ints(node, ATTR_STRIDES).at[0];
  bool fits = stride <= 2 && image.at[1] % stride == 0 && image.at[2] % WIDE_BLOCK == 0 &&
              made.at[2] * stride % WIDE_BLOCK == 0 && MIN(kernel.at[0], kernel.at[1]) > stride;
  bool is_stem = image.at[3] <= FEW_CHANNELS && MIN(image.at[1], image.at[2]) >= SHORTEST_SIDE &&
                 made.at[3] <= (stride == 1 ? BLOCK_DEPTH / 2 : MOST_FEATURES);
  bool has_floats = is_for_htp(l->target) && !has_quantized_activations(l->region) && !has_encoding(operand(node, 1));
  bool is_likely_better = made.at[3] == BLOCK_DEPTH / 2 || made.at[3] % BLOCK_DEPTH == 0;
  return fits && is_stem && has_floats && choose_whether(&l->scheduler, "wide blocks", image, is_likely_better);
}

/* The blocks of pixels that become features; they may be single pixels. */
static Blocks choose_blocks(Lowering *l, const Node *node) {
  Ints image = shape_of(operand(node, 0));
  int64_t stride = node_ints(node, ATTR_STRIDES).at[0];
  bool is_plain = node_int(node, ATTR_FEATURE_GROUPS) == 1 && ints_all_are(node_ints(node, ATTR_WINDOW_DILATION), 1) &&
                  ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1) &&
                  ints_all_are(node_ints(node, ATTR_STRIDES), stride) && operand(node, 1)->is_constant;
  if (!is_plain || image.at[3] > MOST_CHANNELS_IN_BLOCKS) return (Blocks){1, 1};
  if (choose_wide_blocks(l, node)) return (Blocks){stride, WIDE_BLOCK};
  Dims sides = {0};
  FOR_EACH (side, INTS(stride, 4, 2, 1)) {
    bool fits = stride % side == 0 && image.at[1] % side == 0 && image.at[2] % side == 0;
    if (fits && !ints_contain(VIEW(sides), side)) dims_push(&sides, side);
  }
  int64_t side = sides.at[choose_locally(&l->scheduler, "pixel blocks", image, sides.count)];
  return (Blocks){side, side};
}

/* x * scale + shift, for vectors with an entry for each channel. Either may be NULL. */
typedef struct {
  const Value *x, *scale, *shift;
  Grid grid; /* that the result is rounded to, unless its scale is 0 */
} Normalised;

/* Takes `op` off `x`, if it applies a constant that varies only by channel, and returns that as a vector. */
static const Value *peel_by_channel(Lowering *l, const Value **x, Op op) {
  const Node *node = made_by(*x, op);
  if (!node || !l->only_user[(*x)->id] || !operand(node, 1)->is_constant) return NULL;
  if (l->fused[node->id]) return NULL; /* it is the bias of the layer before, which has added it already */
  if (!ints_all_are(ints_range(layout_of(l, operand(node, 1)).extent, 0, 3), 1)) return NULL;
  const Value *vector = l->in_prelude[operand(node, 1)->id];
  for (int axis = 0; axis < 3; axis++) vector = build_slice(&l->prelude, vector, axis, 0, 1);
  *x = operand(node, 0);
  return build_convert(&l->prelude, build_reshape(&l->prelude, vector, INTS(last_size(*x))), DT_F32);
}

/* An elementwise op on an image of three channels works on 32, and costs more than a small network. */
static Normalised match_normalised(Lowering *l, const Value *images) {
  Normalised n = {images};
  if (last_size(images) > MOST_CHANNELS_IN_BLOCKS || !is_for_htp(l->target)) return n;
  if (MIN(shape_of(images).at[1], shape_of(images).at[2]) == 1) return n; /* see FAULT_FEW_CHANNELS */
  if (made_by(images, OP_QUANTIZE) && l->only_user[images->id])
    n = (Normalised){operand(images->node, 0), .grid = node_grid(images->node)};
  if (l->is_fixed[n.x->id]) return (Normalised){images};
  n.shift = peel_by_channel(l, &n.x, OP_ADD);
  n.scale = peel_by_channel(l, &n.x, OP_MULTIPLY);
  return n.scale || n.shift ? n : (Normalised){images};
}

/* Whether `x` holds a camera's bytes, which are levels already. */
static bool holds_bytes(const Lowering *l, const Value *x) {
  x = l->in_prelude[x->id];
  while (x && x->node && op_is_view(x->node->op)) x = operand(x->node, 0);
  return x && made_by(x, OP_CONVERT) && dtype_of(operand(x->node, 0)) == DT_U8;
}

static QnnTensorId arrange_in_blocks(Lowering *l, const Value *x, Blocks blocks, int64_t window_height) {
  Ints shape = shape_of(x);
  if (blocks.is_by_plane) {
    QnnTensorId planes = arrange(l, x, INTS(0, 3, 1, 2), INTS(shape.at[3], shape.at[1], shape.at[2], 1));
    return planes_to_depth(&l->emitter, planes, blocks.height, blocks.width);
  }
  QnnTensorId images = before_convolution(l, arrange(l, x, INTS(0, 1, 2, 3), shape), window_height);
  return blocks.width > 1 ? space_to_depth(&l->emitter, images, blocks.height, blocks.width) : images;
}

/* `vector`, for each feature of a block, and with zeros up to `width`. */
static const Value *for_each_feature(Builder *b, const Value *vector, Blocks blocks, int64_t width) {
  int64_t pixels = blocks.height * blocks.width;
  int64_t channels = elements_of(vector);
  vector = blocks.is_by_plane ? build_broadcast(b, vector, INTS(0), INTS(channels, pixels))
                              : build_broadcast(b, vector, INTS(1), INTS(pixels, channels));
  vector = build_reshape(b, vector, INTS(pixels * channels));
  return pad_axis(b, vector, build_splat(b, (Type){DT_F32}, 0), 0, 0, width - pixels * channels, 0);
}

/* Normalises with a 1x1 convolution, whose result has `width` features. Before a rounding, many features
 * are normalised as the program has it: the convolution would be in floats, and cost more than the layer after it. */
static QnnTensorId normalise(Lowering *l, QnnTensorId images, Normalised n, Blocks blocks, int64_t width) {
  Emitter *e = &l->emitter;
  Builder *b = &l->prelude;
  Dims shape = dims_from(tensor_shape(e, images));
  Type vector = {DT_F32, INTS(last_size(n.x))};
  Type matrix = {DT_I32, INTS(shape.at[3], width)};
  const Value *scale = for_each_feature(b, n.scale ? n.scale : build_splat(b, vector, 1), blocks, width);
  const Value *shift = for_each_feature(b, n.shift ? n.shift : build_splat(b, vector, 0), blocks, width);
  if (n.grid.scale != 0 && width == shape.at[3] && width > MOST_FEATURES_TO_MIX) {
    images = emit_like(e, QOP_MULTIPLY, IDS(images, bring_in(l, scale, INTS(1, 1, 1, width))), NO_PARAMS);
    return emit_like(e, QOP_ADD, IDS(images, bring_in(l, shift, INTS(1, 1, 1, width))), NO_PARAMS);
  }
  const Value *diagonal = build_compare(b, COMPARE_EQ, build_iota(b, matrix, 0), build_iota(b, matrix, 1));
  const Value *kernel = build_binary(b, OP_MULTIPLY, build_convert(b, diagonal, DT_F32),
                                     build_broadcast(b, scale, INTS(1), matrix.shape));
  Ids inputs = IDS(images, bring_in(l, kernel, INTS(1, 1, shape.at[3], width)), bring_in(l, shift, INTS(width)));
  shape.at[3] = width;
  return emit_pointwise(e, inputs, VIEW(shape));
}

/* Sets the input and the kernel of a plain convolution of a few channels, as the first of a network is. */
static void prepare_stem(Lowering *l, const Node *node, Convolution *c, Normalised n, Blocks blocks) {
  enum { LARGEST_BLOCK_BY_PLANE = 4 };
  Builder *b = &l->prelude;
  Dims stored = stored_order_of(l, n.x, INTS(1, 2, 3));
  bool is_planar = shape_of(n.x).at[0] == 1 && last_size(n.x) > 1 && ints_equal(VIEW(stored), INTS(3, 1, 2));
  blocks.is_by_plane = is_planar && blocks.width > 1 && blocks.width <= LARGEST_BLOCK_BY_PLANE && is_for_htp(l->target);
  c->input = arrange_in_blocks(l, n.x, blocks, shape_of(operand(node, 1)).at[0]);
  int64_t pixels = pixels_made(blocks, &c->steps);
  if (pixels > 1) PUSH(l->emitter.arena, l->paired_images, ints_product(VIEW(c->shape)) / c->shape.at[3]);
  c->bias = for_each_pixel(l, &l->emitter, c->bias, pixels);
  c->shape.at[2] /= pixels;
  c->shape.at[3] *= pixels;
  const Value *kernel = kernel_for_blocks(b, l->in_prelude[operand(node, 1)->id], blocks, &c->steps);
  if (n.scale || n.shift) {
    int64_t features = shape_of(kernel).at[2];
    /* The HTP writes whole blocks of 32 features fastest, and packs the taps of a larger window if there are fewer. */
    int64_t step = shape_of(kernel).at[0] * shape_of(kernel).at[1] <= 4 ? BLOCK_DEPTH : MOST_CHANNELS_IN_BLOCKS;
    int64_t width = (features + step - 1) / step * step;
    if (n.grid.scale != 0 && holds_bytes(l, n.x)) c->input = emit_rounding(l, c->input, (Grid){1, 0, UINT8_MAX});
    c->input = normalise(l, c->input, n, blocks, width);
    if (n.grid.scale != 0) c->input = emit_rounding(l, c->input, n.grid);
    kernel = pad_axis(b, kernel, build_splat(b, (Type){dtype_of(kernel)}, 0), 2, 0, width - features, 0);
  }
  c->kernel = bring_in(l, kernel, shape_of(kernel));
}

void lower_convolution(Lowering *l, const Node *node) {
  Ints row_major = INTS(0, 1, 2, 3);
  Convolution c = {
      .bias = take_bias(l, node, INTS(3)),
      .steps = {dims_from(node_ints(node, ATTR_STRIDES)), dims_from(node_ints(node, ATTR_LOW))},
      .high = dims_from(node_ints(node, ATTR_HIGH)),
      .shape = dims_from(shape_of(result(node, 0))),
  };
  const Value *images = operand(node, 0);
  const Value *kernel = operand(node, 1);
  bool is_plain = node_int(node, ATTR_FEATURE_GROUPS) == 1 && kernel->is_constant;
  Normalised normalised = is_plain ? match_normalised(l, images) : (Normalised){images};
  Blocks blocks = choose_blocks(l, node);
  if (blocks.width > 1 || normalised.x != images) {
    prepare_stem(l, node, &c, normalised, blocks);
  } else {
    Ints window = ints_range(shape_of(kernel), 0, 2);
    Pointwise p = {arrange(l, images, row_major, shape_of(images)), l->in_prelude[kernel->id]};
    bool is_widened = is_plain && ints_all_are(window, 1) && absorb_channel_moves(l, &p);
    c.input = before_convolution(l, p.images, window.at[0]);
    c.kernel = is_widened ? bring_in(l, p.kernel, shape_of(p.kernel)) : arrange(l, kernel, row_major, shape_of(kernel));
  }
  bool is_transposed = !ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1);
  QnnTensorId y = is_transposed ? emit_transposed(&l->emitter, node, &c)
                                : after_convolution(l, node, emit_plain(&l->emitter, node, &c));
  note_image(l, shape_of(result(node, 0)));
  define_result(l, node, emit_reshape(&l->emitter, y, shape_of(result(node, 0))), row_major);
}
