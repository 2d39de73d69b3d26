/* Dense layers of float activations and integer weights. The HTP expands such weights to float16 as it reads them. With
 * few rows that is all the work, and it overlaps with the reading only if the pieces are small. */
#include <string.h>

#include "lower/fixed/conversion.h"

/* Pieces cost more than they gain in a narrower layer, whose result has to be joined before the next one. */
enum { FEW_ROWS = 16, WIDE_LAYER = 6000, WIDEST_PIECE = 1024 };

enum { MOST_UNALIGNED_CHANNELS = 32 }; /* see FAULT_UNALIGNED_WEIGHTS */

bool is_dense(const Conversion *c, const QnnNode *node) {
  if (!node_is(node, QOP_CONV)) return node_is(node, QOP_FULLY_CONNECTED);
  return ints_all_are(ints_range(tensor_at(c, node->inputs.at[1]).shape, 0, 2), 1) && node_param(node, "group") <= 1;
}

/* `count` entries of a static tensor's first axis, from `first` on. */
static QnnTensorId static_piece(Conversion *c, QnnTensorId id, int64_t first, int64_t count) {
  QnnTensor piece = tensor_at(c, id);
  Dims shape = dims_from(piece.shape);
  int64_t entry_scales = piece.encoding.count / shape.at[0];
  shape.at[0] = first; /* which is even, so that a piece of packed int4 starts at a byte */
  piece.shape = VIEW(shape);
  size_t skipped = qnn_tensor_bytes(&piece);
  shape.at[0] = count;
  Blob *data = blob_in_arena(c->l->weights, qnn_tensor_bytes(&piece));
  if (piece.data) memcpy(data->data, (const char *)piece.data->data + skipped, data->size);
  piece.data = data;
  piece.encoding.count = (int)(count * entry_scales);
  if (entry_scales) piece.encoding.scales += first * entry_scales;
  return emit_tensor(c->e, piece);
}

static void add_in_pieces(Conversion *c, const QnnNode *node, Ids inputs, QnnTensorId output) {
  Ints shape = tensor_at(c, output).shape;
  LIST(QnnTensorId) pieces = {0};
  for (int64_t first = 0; first < shape.at[1]; first += WIDEST_PIECE) {
    int64_t count = MIN(WIDEST_PIECE, shape.at[1] - first);
    QnnTensorId own[] = {inputs.at[0], NO_TENSOR, NO_TENSOR};
    for (int i = 1; i < MIN(inputs.count, COUNT_OF(own)); i++) own[i] = static_piece(c, inputs.at[i], first, count);
    PUSH(c->arena, pieces,
         emit(c->e, node->op, (Ids){inputs.count, own}, PARAMS_OF(node), QNN_FLOAT16, INTS(shape.at[0], count)));
  }
  emit_node(c->e, QOP_CONCAT, IDS_OF(pieces), PARAMS(scalar_param("axis", QNN_UINT32, 1)), IDS(output));
}

bool has_few_rows(const Conversion *c, const QnnNode *node) {
  return node_is(node, QOP_FULLY_CONNECTED) && tensor_at(c, node->outputs.at[0]).shape.at[0] <= FEW_ROWS;
}

bool is_wide_with_few_rows(const Conversion *c, const QnnNode *node) {
  return has_few_rows(c, node) && tensor_at(c, node->outputs.at[0]).shape.at[1] >= WIDE_LAYER &&
         is_static(c, node->inputs.at[1]) && (node->inputs.count < 3 || is_static(c, node->inputs.at[2]));
}

static bool needs_whole_words(const Conversion *c, const QnnNode *node) {
  return node_is(node, QOP_FULLY_CONNECTED) && tensor_at(c, node->inputs.at[1]).shape.at[0] > MOST_UNALIGNED_CHANNELS &&
         must_avoid(c->l->target, FAULT_UNALIGNED_WEIGHTS, IN_FLOATS);
}

/* `rows` with zeros at the end of each, up to `depth`. */
static QnnTensorId lengthened(Conversion *c, QnnTensorId rows, int64_t depth) {
  Ints shape = tensor_at(c, rows).shape;
  if (shape.at[1] == depth) return rows;
  QnnTensor tail = {QNN_STATIC, QNN_FLOAT16, INTS(shape.at[0], depth - shape.at[1])};
  Blob *data = blob_in_arena(c->l->weights, qnn_tensor_bytes(&tail));
  memset(data->data, 0, data->size);
  tail.data = data;
  QnnTensorId zeros = emit_tensor(c->e, tail);
  return emit(c->e, QOP_CONCAT, IDS(rows, zeros), PARAMS(scalar_param("axis", QNN_UINT32, 1)), QNN_FLOAT16,
              INTS(shape.at[0], depth));
}

/* Whether each row of the input gives one of the output, as it does not under a stride or padding. */
static bool keeps_its_rows(const Conversion *c, const QnnNode *node) {
  if (!node_is(node, QOP_CONV)) return true;
  Dims strides = list_named(c->e, node, "stride");
  Dims padding = list_named(c->e, node, "pad_amount");
  return ints_all_are(VIEW(strides), 1) && ints_all_are(VIEW(padding), 0);
}

/* What the weights' shifts add to the result, of `shape`: the mean of each block of `x`, times its shift and size. */
static QnnTensorId product_of_shifts(Conversion *c, QnnTensorId x, QnnTensorId shifts, Ints shape) {
  int64_t channels = tensor_at(c, shifts).shape.at[0];
  int64_t blocks = tensor_at(c, shifts).shape.at[1];
  int64_t rows = ints_product(shape) / channels;
  x = emit_reshape(c->e, x, INTS(1, rows, blocks, ints_product(tensor_at(c, x).shape) / rows / blocks));
  Params last_axis = PARAMS(list_param(c->e, "axes", INTS(3)), scalar_param("keep_dims", QNN_BOOL, true));
  QnnTensorId means = emit(c->e, QOP_REDUCE_MEAN, IDS(x), last_axis, QNN_FLOAT16, INTS(1, rows, blocks, 1));
  means = emit_reshape(c->e, means, INTS(rows, blocks));
  return emit_reshape(
      c->e, emit(c->e, QOP_FULLY_CONNECTED, IDS(means, shifts), NO_PARAMS, QNN_FLOAT16, INTS(rows, channels)), shape);
}

/* Beside float activations, the HTP takes integer weights only if they are one matrix. */
bool convert_weights_only(Conversion *c, const QnnNode *node) {
  if (!is_dense(c, node) || !is_static(c, node->inputs.at[1])) return false;
  WeightRules rules = weight_rules(c, node);
  rules.has_float_activations = true;
  rules.needs_whole_words = needs_whole_words(c, node);
  QnnTensorId shifts = NO_TENSOR;
  if (keeps_its_rows(c, node)) rules.shifts = &shifts;
  QnnTensorId inputs[] = {NO_TENSOR, weights_as_fixed(c, node->inputs.at[1], rules), NO_TENSOR};
  if (inputs[1] == NO_TENSOR) return false;
  for (int i = 0; i < node->inputs.count; i += 2) inputs[i] = as_floats(c, node->inputs.at[i]);
  if (rules.needs_whole_words) inputs[0] = lengthened(c, inputs[0], tensor_at(c, inputs[1]).shape.at[1]);
  c->l->prefers_small_vtcm |= has_few_rows(c, node);
  QnnTensorId output = node->outputs.at[0];
  Ints shape = tensor_at(c, output).shape;
  QnnTensorId y = shifts == NO_TENSOR ? output : emit_tensor(c->e, (QnnTensor){QNN_INTERNAL, QNN_FLOAT16, shape});
  if (is_wide_with_few_rows(c, node)) {
    add_in_pieces(c, node, (Ids){node->inputs.count, inputs}, y);
  } else {
    emit_node(c->e, node->op, (Ids){node->inputs.count, inputs}, PARAMS_OF(node), IDS(y));
  }
  if (shifts != NO_TENSOR)
    emit_node(c->e, QOP_ADD, IDS(y, product_of_shifts(c, node->inputs.at[0], shifts, shape)), NO_PARAMS, IDS(output));
  return true;
}
