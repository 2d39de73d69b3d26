/* keep_pixels_paired(): a network's first convolution may give two pixels side by side, as [height, width / 2,
 * 2 * channels], and a reshape then parts them. This moves the reshape down: past activations, which Qualcomm's
 * compiler can then fold into the convolution, and past layers of up to 16 channels, which take half the time on pairs.
 */
#include "lower/legalize/legalize.h"
#include "lower/pixel_blocks.h"
#include "passes/encoding.h"
#include "passes/match.h"

enum { WIDTH = 2, CHANNELS = 3, PAIR = 2 };

/* The tensor that holds `x` with some pixels side by side, if that comes from a stem; otherwise NO_TENSOR. */
static QnnTensorId packed(const Emitter *e, QnnTensorId x) {
  QnnTensorId source = before_reshapes(e, x);
  Ints own = tensor_shape(e, x);
  Ints shape = tensor_shape(e, source);
  const QnnNode *maker = tensor_maker(e, source);
  bool is_packed = maker && maker->op != QOP_CAST && own.count == NPU_RANK && shape.count == NPU_RANK &&
                   ints_equal(ints_range(own, 0, WIDTH), ints_range(shape, 0, WIDTH)) &&
                   shape.at[CHANNELS] % (PAIR * own.at[CHANNELS]) == 0;
  return is_packed && tensor_type(e, x) == QNN_FLOAT16 ? source : NO_TENSOR;
}

static bool has_plain_weights(const Emitter *e, QnnTensorId x) {
  const QnnTensor *tensor = &e->graph.tensors.at[x];
  return tensor->role == QNN_STATIC && tensor->source && !has_encoding(tensor->source);
}

static bool is_elementwise(const QnnNode *node) {
  return ints_contain(
      INTS(QOP_ADD, QOP_MULTIPLY, QOP_RELU, QOP_PRELU, QOP_CLAMP, QOP_GELU, QOP_HARD_SWISH, QOP_SIGMOID), node->op);
}

/* An operand of an elementwise op on `like`, which is packed; or NO_TENSOR if it cannot go with that. */
static QnnTensorId operand_like(Lowering *l, Emitter *e, QnnTensorId x, QnnTensorId like, int64_t channels) {
  int64_t elements = ints_product(tensor_shape(e, x));
  if (elements == 1) return x;
  if (elements == channels && width_of(e, x) == channels && has_plain_weights(e, x))
    return for_each_pixel(l, e, x, width_of(e, like) / channels);
  QnnTensorId source = packed(e, x);
  bool is_whole = source != NO_TENSOR && elements == ints_product(tensor_shape(e, like));
  return is_whole ? emit_reshape(e, source, tensor_shape(e, like)) : NO_TENSOR;
}

static QnnTensorId elementwise_on_pairs(Lowering *l, Emitter *e, const QnnNode *node) {
  if (!ints_equal(tensor_shape(e, node->inputs.at[0]), tensor_shape(e, node->outputs.at[0]))) return NO_TENSOR;
  QnnTensorId inputs[MOST_OPERANDS] = {packed(e, node->inputs.at[0])};
  for (int i = 1; i < node->inputs.count; i++) {
    inputs[i] = operand_like(l, e, node->inputs.at[i], inputs[0], width_of(e, node->outputs.at[0]));
    if (inputs[i] == NO_TENSOR) return NO_TENSOR;
  }
  return emit_like(e, node->op, (Ids){node->inputs.count, inputs}, PARAMS_OF(node));
}

/* The kernel of a plain convolution that equals `node`. */
static const Value *dense_kernel(Builder *b, const Emitter *e, const QnnNode *node) {
  const QnnTensor *tensor = &e->graph.tensors.at[node->inputs.at[1]];
  const Value *kernel = build_convert(b, build_reshape(b, tensor->source, tensor->shape), DT_F32);
  if (node->op == QOP_CONV) return kernel;
  Ints k = tensor->shape;
  Type type = {DT_I32, INTS(k.at[0], k.at[1], k.at[3], k.at[3])};
  const Value *spread = build_broadcast(b, kernel, INTS(0, 1, 2, 3), type.shape);
  const Value *is_own = build_compare(b, COMPARE_EQ, build_iota(b, type, 2), build_iota(b, type, 3));
  return build_select(b, is_own, spread, build_splat(b, spread->type, 0));
}

static bool gains_from_pairs(const Emitter *e, const QnnNode *node, const Steps *steps) {
  Ints made = tensor_shape(e, node->outputs.at[0]);
  Dims dilation = list_named(e, node, "dilation");
  for (int i = 1; i < node->inputs.count; i++) {
    if (!has_plain_weights(e, node->inputs.at[i])) return false;
  }
  int64_t stride = steps->strides.at[1];
  int64_t channels = width_of(e, node->inputs.at[0]);
  return param_named(node, "group").scalar <= 1 && ints_all_are(VIEW(dilation), 1) && stride <= PAIR &&
         tensor_shape(e, node->inputs.at[1]).at[1] >= stride && made.at[WIDTH] * stride % PAIR == 0 &&
         channels > FEW_CHANNELS && PAIR * channels <= BLOCK_DEPTH && PAIR / stride * made.at[CHANNELS] <= BLOCK_DEPTH;
}

static QnnTensorId convolution_on_pairs(Lowering *l, Emitter *e, const QnnNode *node) {
  Dims padding = list_named(e, node, "pad_amount");
  Steps steps = {list_named(e, node, "stride"), dims_from(INTS(padding.at[0], padding.at[2]))};
  if (!gains_from_pairs(e, node, &steps)) return NO_TENSOR;
  Blocks pairs = {1, PAIR};
  int64_t pixels = pixels_made(pairs, &steps);
  Dims image = dims_from(tensor_shape(e, node->inputs.at[0]));
  image.at[WIDTH] /= PAIR;
  image.at[CHANNELS] *= PAIR;
  Dims made = dims_from(tensor_shape(e, node->outputs.at[0]));
  made.at[WIDTH] /= pixels;
  made.at[CHANNELS] *= pixels;
  const Value *kernel = kernel_for_blocks(&l->prelude, dense_kernel(&l->prelude, e, node), pairs, &steps);
  padding.at[2] = steps.low.at[1];
  padding.at[3] = made.at[WIDTH] - 1 + shape_of(kernel).at[1] - steps.low.at[1] - image.at[WIDTH];
  if (padding.at[3] < 0) return NO_TENSOR;
  QnnTensorId inputs[] = {emit_reshape(e, packed(e, node->inputs.at[0]), VIEW(image)),
                          emit_tensor(e, (QnnTensor){QNN_STATIC, QNN_FLOAT16, shape_of(kernel), .source = kernel}),
                          node->inputs.count > 2 ? for_each_pixel(l, e, node->inputs.at[2], pixels) : NO_TENSOR};
  Params params =
      PARAMS(list_param(e, "stride", VIEW(steps.strides)), table_param(e, "pad_amount", QNN_UINT32, VIEW(padding), 2));
  return emit(e, QOP_CONV, (Ids){node->inputs.count, inputs}, params, QNN_FLOAT16, VIEW(made));
}

static bool sink_reshape(GraphRewriter *r, const QnnNode *node) {
  Lowering *l = r->context;
  Emitter *e = &r->emitter;
  QnnTensorId x = node->inputs.at[0];
  if (packed(e, x) == NO_TENSOR || !ints_contain(VIEW(l->paired_images), rows_of(e, x))) return false;
  if (is_elementwise(node)) return graph_replace(r, node->outputs.at[0], elementwise_on_pairs(l, e, node));
  bool convolves = node->op == QOP_CONV || node->op == QOP_DEPTHWISE_CONV;
  return convolves && graph_replace(r, node->outputs.at[0], convolution_on_pairs(l, e, node));
}

void keep_pixels_paired(Lowering *l) {
  if (l->paired_images.count) l->lowered->graph = rewrite_graph(l->emitter.arena, &l->lowered->graph, sink_reshape, l);
}
