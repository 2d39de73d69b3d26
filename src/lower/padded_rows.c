#include "lower/padded_rows.h"

#include <string.h>

#include "lower/images.h"
#include "lower/tiling.h"

static QnnTensor with_shape(const Emitter *e, QnnTensorId x, Ints shape) {
  QnnTensor tensor = e->graph.tensors.at[x];
  return (QnnTensor){QNN_INTERNAL, tensor.type, ints_copy(e->arena, shape), .encoding = tensor.encoding};
}

static QnnTensorId as_matrix(Emitter *e, QnnTensorId x) {
  return emit_reshape(e, x, INTS(rows_of(e, x), width_of(e, x)));
}

static QnnTensorId first_rows(Emitter *e, QnnTensorId x, int64_t count) {
  int64_t width = width_of(e, x);
  Params ranges = PARAMS(table_param(e, "ranges", QNN_INT32, INTS(0, count, 1, 0, width, 1), 3));
  return emit_making(e, QOP_STRIDED_SLICE, IDS(as_matrix(e, x)), ranges, with_shape(e, x, INTS(count, width)));
}

static Dims image_shape(int64_t rows, int64_t width) {
  return dims_from(INTS(1, BLOCK_HEIGHT, (rows + BLOCK_HEIGHT - 1) / BLOCK_HEIGHT, width));
}

/* NO_TENSOR unless `x` was cut out of one. */
static QnnTensorId known_image(const Padding *p, QnnTensorId x) {
  const QnnTensorId *image = map_get(&p->images, (uint64_t)p->e->sources.at[x]);
  return image && width_of(p->e, *image) == width_of(p->e, x) ? *image : NO_TENSOR;
}

/* Copies of true rows are within the domain of every op that those are. */
QnnTensorId padded_image(Padding *p, QnnTensorId x) {
  Emitter *e = p->e;
  if (known_image(p, x) != NO_TENSOR) return known_image(p, x);
  Dims image = image_shape(rows_of(e, x), width_of(e, x));
  int64_t all = image.at[1] * image.at[2];
  return emit_reshape(e, emit_concat(e, IDS(as_matrix(e, x), first_rows(e, x, all - rows_of(e, x))), 0), VIEW(image));
}

QnnTensorId true_rows(Padding *p, QnnTensorId image, int64_t count) {
  Emitter *e = p->e;
  Dims shape = image_shape(count, width_of(e, image));
  image = emit_reshape(e, image, VIEW(shape));
  QnnTensorId rows = first_rows(e, image, count);
  *map_slot(e->arena, &p->images, (uint64_t)rows) = arena_copy(e->arena, &image, 1, sizeof image);
  return rows;
}

int64_t padded_count(const Padding *p, int64_t rows) {
  Dims image = image_shape(rows, 1);
  return ints_contain(VIEW(p->l->padded_rows), rows) ? ints_product(VIEW(image)) : rows;
}

/* ---- The ops that treat each row by itself */

static Ints leading_axes(const Emitter *e, QnnTensorId x) {
  Ints shape = tensor_shape(e, x);
  return ints_range(shape, 0, shape.count - 1);
}

static bool is_elementwise(const QnnNode *node) {
  static const QnnOp OPS[] = {QOP_ADD,     QOP_SUBTRACT, QOP_MULTIPLY, QOP_DIVIDE,   QOP_MAXIMUM,
                              QOP_MINIMUM, QOP_RELU,     QOP_CLAMP,    QOP_GELU,     QOP_HARD_SWISH,
                              QOP_SIGMOID, QOP_TANH,     QOP_CONVERT,  QOP_QUANTIZE, QOP_DEQUANTIZE};
  for (int i = 0; i < COUNT_OF(OPS); i++) {
    if (node->op == OPS[i]) return true;
  }
  return false;
}

static bool is_dense_layer(const Emitter *e, const QnnNode *node) {
  if (node->op != QOP_CONV) return false;
  Ints kernel = tensor_shape(e, node->inputs.at[1]);
  Dims padding = list_named(e, node, "pad_amount");
  return kernel.at[0] == 1 && kernel.at[1] == 1 && ints_all_are(VIEW(padding), 0);
}

static bool keeps_order_of_rows(const Emitter *e, const QnnNode *slice) {
  Dims ranges = list_named(e, slice, "ranges");
  for (int i = 0; i + 3 < ranges.count; i += 3) {
    if (ranges.at[i + 2] != 1) return false;
  }
  return true;
}

/* How many of the node's inputs, from the first, have rows that its result's follow from one by one; 0 if none. */
static int count_row_inputs(const Emitter *e, const QnnNode *node) {
  int last = tensor_shape(e, node->outputs.at[0]).count - 1;
  switch (node->op) {
    case QOP_CONV: return is_dense_layer(e, node);
    case QOP_MATMUL: return last == 1 && !param_named(node, "transpose_in0").scalar;
    case QOP_STRIDED_SLICE: return keeps_order_of_rows(e, node);
    case QOP_SOFTMAX: return param_named(node, "axis").scalar == last;
    case QOP_LAYER_NORM:
    case QOP_RMS_NORM: return list_named(e, node, "axes").at[0] == last;
    case QOP_CONCAT: return param_named(node, "axis").scalar == last ? node->inputs.count : 0;
    default: return is_elementwise(node) ? node->inputs.count : 0;
  }
}

static bool has_activations(const Emitter *e, QnnTensorId x) {
  QnnType type = tensor_type(e, x);
  return type == QNN_FLOAT16 || type == QNN_UFIXED8 || type == QNN_UFIXED16;
}

/* Whether the node starts an image, or goes on with one. */
static bool takes_image(const Padding *p, const QnnNode *node, int row_inputs) {
  const Emitter *e = p->e;
  QnnTensorId y = node->outputs.at[0];
  if (!row_inputs || !has_activations(e, y)) return false;
  bool has_image = node->op == QOP_CONV && ints_equal(leading_axes(e, y), INTS(1, 1, rows_of(e, y))) &&
                   ints_contain(VIEW(p->l->padded_rows), rows_of(e, y));
  for (int i = 0; i < row_inputs; i++) {
    QnnTensorId x = node->inputs.at[i];
    bool repeats = is_elementwise(node) && rows_of(e, x) == 1;
    if (!has_activations(e, x) || (!repeats && !ints_equal(leading_axes(e, x), leading_axes(e, y)))) return false;
    has_image |= known_image(p, x) != NO_TENSOR;
  }
  return has_image;
}

/* The node's parameters for a result of `shape`. */
static Params params_for(Emitter *e, const QnnNode *node, Ints shape) {
  QnnParam *params = arena_copy(e->arena, node->params.at, (size_t)node->params.count, sizeof(QnnParam));
  for (QnnParam *param = params; param < params + node->params.count; param++) {
    if (!strcmp(param->name, "axis")) param->scalar = shape.count - 1;
    if (!strcmp(param->name, "axes")) *param = list_param(e, "axes", INTS(shape.count - 1));
    if (strcmp(param->name, "ranges") != 0) continue;
    Dims given = list_named(e, node, "ranges");
    const int64_t *last = given.at + given.count - 3;
    Ints ranges = INTS(0, 1, 1, 0, shape.at[1], 1, 0, shape.at[2], 1, last[0], last[1], last[2]);
    *param = table_param(e, "ranges", QNN_INT32, ranges, 3);
  }
  return (Params){node->params.count, params};
}

static QnnTensorId on_image(Padding *p, const QnnNode *node, int row_inputs) {
  Emitter *e = p->e;
  QnnTensorId y = node->outputs.at[0];
  bool needs_matrix = node->op == QOP_MATMUL || node->op == QOP_RMS_NORM; /* see FAULT_NARROW_RMS_NORM */
  QnnTensorId *inputs = NEW_ARRAY(e->arena, QnnTensorId, node->inputs.count);
  FOR_EACH (x, node->inputs) {
    inputs[x_index] = x;
    if (x_index >= row_inputs) continue;
    inputs[x_index] = rows_of(e, x) == 1 ? emit_reshape(e, x, INTS(1, 1, 1, width_of(e, x))) : padded_image(p, x);
    if (needs_matrix) inputs[x_index] = as_matrix(e, inputs[x_index]);
  }
  Dims image = image_shape(rows_of(e, y), width_of(e, y));
  Ints shape = needs_matrix ? INTS(image.at[1] * image.at[2], image.at[3]) : VIEW(image);
  QnnTensorId made =
      emit_making(e, node->op, (Ids){node->inputs.count, inputs}, params_for(e, node, shape), with_shape(e, y, shape));
  return emit_reshape(e, made, VIEW(image));
}

bool pad_node(Padding *p, GraphRewriter *r, const QnnNode *node) {
  Emitter *e = p->e;
  QnnTensorId y = node->outputs.at[0];
  if (node->op == QOP_RESHAPE && known_image(p, node->inputs.at[0]) != NO_TENSOR)
    return graph_replace(r, y, node->inputs.at[0]);
  int row_inputs = count_row_inputs(e, node);
  if (!takes_image(p, node, row_inputs)) return false;
  return graph_replace(r, y, true_rows(p, on_image(p, node, row_inputs), rows_of(e, y)));
}
