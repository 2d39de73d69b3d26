/* Dense layers of float activations and integer weights. The HTP expands such weights to float16 as it reads them. With
 * few rows that is all the work, and it overlaps with the reading only if the pieces are small. */
#include <string.h>

#include "lower/fixed/conversion.h"

/* Pieces cost more than they gain in a narrower layer, whose result has to be joined before the next one. */
enum { FEW_ROWS = 16, WIDE_LAYER = 6000, WIDEST_PIECE = 1024 };

/* Beside float activations, the HTP takes integer weights only if they are one matrix. */
static bool is_dense(const Conversion *c, const QnnNode *node) {
  if (!op_is_named(node, "Conv2d")) return op_is_named(node, "FullyConnected");
  return ints_all_are(ints_range(tensor_at(c, node->inputs.at[1]).shape, 0, 2), 1) && node_param(node, "group") <= 1;
}

/* `count` entries of a static tensor's first axis, from `first` on. */
static QnnTensorId static_piece(Conversion *c, QnnTensorId id, int64_t first, int64_t count) {
  QnnTensor piece = tensor_at(c, id);
  Dims shape = dims_from(piece.shape);
  size_t entry_bytes = qnn_tensor_bytes(&piece) / (size_t)shape.at[0];
  int64_t entry_scales = piece.encoding.count / shape.at[0];
  Blob *data = blob_in_arena(c->l->weights, (size_t)count * entry_bytes);
  if (piece.data) memcpy(data->data, (const char *)piece.data->data + (size_t)first * entry_bytes, data->size);
  shape.at[0] = count;
  piece.shape = ints_copy(c->arena, VIEW(shape));
  piece.data = data;
  piece.encoding.count = (int)(count * entry_scales);
  if (entry_scales) piece.encoding.scales += first * entry_scales;
  return add_tensor(c, piece);
}

static void add_in_pieces(Conversion *c, const QnnNode *node, Ids inputs) {
  QnnTensorId output = node->outputs.at[0];
  Ints shape = tensor_at(c, output).shape;
  LIST(QnnTensorId) pieces = {0};
  for (int64_t first = 0; first < shape.at[1]; first += WIDEST_PIECE) {
    int64_t count = MIN(WIDEST_PIECE, shape.at[1] - first);
    QnnTensorId own[] = {inputs.at[0], NO_TENSOR, NO_TENSOR};
    for (int i = 1; i < MIN(inputs.count, COUNT_OF(own)); i++) own[i] = static_piece(c, inputs.at[i], first, count);
    QnnTensor part = {QNN_INTERNAL, QNN_FLOAT16, ints_copy(c->arena, INTS(shape.at[0], count))};
    PUSH(c->arena, pieces, add_like(c, node, (Ids){inputs.count, own}, add_tensor(c, part)));
  }
  QnnNode concat = {"Concat"};
  PUSH(c->arena, concat.params, scalar_param("axis", QNN_UINT32, 1));
  add_like(c, &concat, (Ids){pieces.count, pieces.at}, output);
}

static bool has_few_rows(const Conversion *c, const QnnNode *node) {
  return op_is_named(node, "FullyConnected") && tensor_at(c, node->outputs.at[0]).shape.at[0] <= FEW_ROWS;
}

bool is_wide_with_few_rows(const Conversion *c, const QnnNode *node) {
  return has_few_rows(c, node) && tensor_at(c, node->outputs.at[0]).shape.at[1] >= WIDE_LAYER &&
         is_static(c, node->inputs.at[1]) && (node->inputs.count < 3 || is_static(c, node->inputs.at[2]));
}

bool convert_weights_only(Conversion *c, const QnnNode *node) {
  if (!is_dense(c, node) || !is_static(c, node->inputs.at[1])) return false;
  WeightRules rules = weight_rules(c, node);
  rules.takes_blocks = true;
  QnnTensorId inputs[] = {NO_TENSOR, weights_as_fixed(c, node->inputs.at[1], rules), NO_TENSOR};
  if (inputs[1] == NO_TENSOR) return false;
  for (int i = 0; i < node->inputs.count; i += 2) inputs[i] = as_floats(c, node->inputs.at[i]);
  c->l->prefers_small_vtcm |= has_few_rows(c, node);
  if (is_wide_with_few_rows(c, node)) {
    add_in_pieces(c, node, (Ids){node->inputs.count, inputs});
  } else {
    add_like(c, node, (Ids){node->inputs.count, inputs}, node->outputs.at[0]);
  }
  return true;
}
