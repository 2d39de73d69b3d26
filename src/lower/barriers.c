/* Qualcomm's compiler joins some neighbouring ops wrongly. A copy between them stops that; see emit_copy(). */
#include "lower/channel_runs.h"
#include "lower/lowering.h"
#include "passes/match.h"

static bool takes_shuffled_channels(const Emitter *e, const QnnNode *slice) {
  return takes_channels(e, slice, &(int64_t){0}) && node_is(tensor_maker(e, slice->inputs.at[0]), QOP_CHANNEL_SHUFFLE);
}

static bool leads_to_crop(const Emitter *e, QnnTensorId x, bool is_sliced, int depth) {
  enum { DEEPEST = 4 };
  const QnnNode *maker = tensor_maker(e, e->sources.at[x]);
  bool slices = node_is(maker, QOP_STRIDED_SLICE);
  if (!is_sliced && takes_shuffled_channels(e, maker)) return false;
  if (node_is(maker, QOP_CONV) || node_is(maker, QOP_DEPTHWISE_CONV)) {
    Ints image = tensor_shape(e, maker->outputs.at[0]);
    return is_sliced && MIN(image.at[1], image.at[2]) == 1;
  }
  bool rounds = node_is(maker, QOP_FAKE_QUANT) || node_is(maker, QOP_QUANTIZE) || node_is(maker, QOP_CONVERT);
  bool passes =
      slices || rounds || node_is(maker, QOP_RELU) || node_is(maker, QOP_CONCAT) || node_is(maker, QOP_RESHAPE);
  if (depth == DEEPEST || !passes) return is_sliced;
  FOR_EACH (input, maker->inputs) {
    if (leads_to_crop(e, input, is_sliced || slices, depth + 1)) return true;
  }
  return false;
}

bool is_crop(const Emitter *e, QnnTensorId x) {
  return leads_to_crop(e, x, /*is_sliced=*/false, 0);
}

QnnTensorId before_convolution(Lowering *l, QnnTensorId images, int64_t window_height) {
  Emitter *e = &l->emitter;
  if (!must_avoid(l->target, FAULT_INPUT_READ_IN_PLACE, l->numbers)) return images;
  Ints shape = tensor_shape(e, images);
  Ints source = tensor_shape(e, e->sources.at[images]);
  int64_t images_before = source.count == NPU_RANK ? source.at[0] : 1;
  bool is_cut_from_tall_image = shape.at[0] > images_before && window_height > 1 && shape.at[1] % BLOCK_HEIGHT != 0;
  return is_cut_from_tall_image || is_crop(e, images) ? emit_copy(e, images) : images;
}

/* Whether only max(x, 0) reads `x`, after views and a bias. */
static bool is_rectified(const Lowering *l, const Value *x) {
  const Node *user = l->only_user[x->id];
  if (user && (op_is_view(user->op) || l->fused[user->id])) return is_rectified(l, result(user, 0));
  return user && user->op == OP_MAX && is_splat_of(other_operand(user, x), 0);
}

/* The fault does not show if an activation is fused into the convolution, or if the HTP can fold the row into blocks.
 */
QnnTensorId after_convolution(Lowering *l, const Node *convolution, QnnTensorId y) {
  Emitter *e = &l->emitter;
  const QnnNode *node = tensor_maker(e, y);
  if (!node_is(node, QOP_CONV) || !must_avoid(l->target, FAULT_PADDED_SEQUENCE, l->numbers)) return y;
  Ints image = tensor_shape(e, node->inputs.at[0]);
  Ints made = tensor_shape(e, y);
  Dims padding = list_named(e, node, "pad_amount");
  Dims strides = list_named(e, node, "stride");
  bool is_padded_sequence = MIN(image.at[1], image.at[2]) == 1 && !ints_all_are(VIEW(padding), 0);
  bool is_padded_alike = padding.at[0] == padding.at[1] && padding.at[2] == padding.at[3];
  bool folds = is_padded_alike && ints_all_are(VIEW(strides), 1) && image.at[1] == 1 &&
               image.at[2] % BLOCK_HEIGHT == 0 && image.at[2] == made.at[1] * made.at[2];
  return is_padded_sequence && !folds && !is_rectified(l, result(convolution, 0)) ? emit_copy(e, y) : y;
}

/* A port gets its shape later, so the IR must tell whether that has one channel. */
QnnTensorId after_fully_connected(Lowering *l, const Value *rows, QnnTensorId y) {
  Emitter *e = &l->emitter;
  QnnTensorId x = tensor_maker(e, y)->inputs.at[0];
  Ints source = tensor_shape(e, e->sources.at[x]);
  const Value *in_ir = strip_moves(rows);
  bool has_one_channel = source.at[source.count - 1] == 1 || (!in_ir->node && rank_of(in_ir) && last_size(in_ir) == 1);
  bool is_square = ints_equal(tensor_shape(e, x), tensor_shape(e, y)) && tensor_shape(e, y).at[1] > 1;
  return has_one_channel && is_square && must_avoid(l->target, FAULT_SQUARE_DENSE, l->numbers) ? emit_copy(e, y) : y;
}

static bool pads(const Node *concatenate) {
  FOR_EACH (part, concatenate->operands) {
    if (match_splat(part, &(double){0})) return true;
  }
  return false;
}

/* As shifted copies of a sequence are, to become channels. No op after that meets the pad. */
static bool is_joined_to_data(const Lowering *l, const Node *concatenate) {
  const Node *user = l->only_user[result(concatenate, 0)->id];
  if (!user || user->op != OP_CONCATENATE || node_int(user, ATTR_AXIS) == node_int(concatenate, ATTR_AXIS))
    return false;
  FOR_EACH (part, user->operands) {
    if (part->is_constant) return false;
  }
  return true;
}

QnnTensorId after_concatenation(Lowering *l, const Node *concatenate, QnnTensorId joined) {
  bool is_exposed =
      pads(concatenate) && !is_joined_to_data(l, concatenate) && tensor_type(&l->emitter, joined) == QNN_FLOAT16;
  return is_exposed && must_avoid(l->target, FAULT_CONSTANT_CONCAT, l->numbers) ? emit_copy(&l->emitter, joined)
                                                                                : joined;
}
