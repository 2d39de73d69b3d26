/* The ops that make or read int32 positions on the NPU. */
#include "lower/tiling.h"
#include "passes/match.h"

static QnnTensorId as_type(Emitter *e, QnnTensorId x, QnnType type) {
  return tensor_type(e, x) == type ? x : emit(e, QOP_CAST, IDS(x), NO_PARAMS, type, tensor_shape(e, x));
}

/* Argmax takes the first of equal entries, as JAX does. TopK takes them in any order. */
void lower_ranking(Lowering *l, const Node *node) {
  Emitter *e = &l->emitter;
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  int last = rank_of(x) - 1;
  Dims order = stored_order_without(l, x, INTS(last));
  dims_push(&order, last);
  QnnTensorId rows = arrange(l, x, VIEW(order), NO_INTS);
  Dims shape = dims_from(tensor_shape(e, rows));
  if (shape.at[shape.count - 1] != last_size(x)) shape = dims_from(INTS(elements_of(x) / last_size(x), last_size(x)));
  Dims folded = folded_row(VIEW(shape));
  /* Straight from a product, a long row takes an argmax four times as long. A Dequantize folds it too. */
  if (folded.count && last_size(y) == 1 && l->numbers == IN_FLOATS && is_for_htp(l->target))
    rows = emit_copy(e, emit_reshape(e, rows, VIEW(folded)));
  rows = emit_reshape(e, rows, VIEW(shape));
  shape.at[shape.count - 1] = last_size(y);
  QnnTensorId positions = emit_tensor(e, (QnnTensor){QNN_INTERNAL, QNN_INT32, VIEW(shape)});
  if (last_size(y) == 1) {
    Params params =
        PARAMS(scalar_param("axis", QNN_UINT32, shape.count - 1), scalar_param("keep_dims", QNN_BOOL, true));
    QnnOp op = node_int(node, ATTR_DIRECTION) == COMPARE_GT ? QOP_ARGMAX : QOP_ARGMIN;
    emit_node(e, op, IDS(rows), params, IDS(positions));
  } else {
    QnnTensorId values = emit_tensor(e, (QnnTensor){QNN_INTERNAL, QNN_FLOAT16, VIEW(shape)});
    emit_node(e, QOP_TOP_K, IDS(rows), PARAMS(scalar_param("k", QNN_UINT32, (double)last_size(y))),
              IDS(values, positions));
  }
  define_result(l, node, as_type(e, positions, dtype_is_float(dtype_of(y)) ? QNN_FLOAT16 : QNN_INT32), VIEW(order));
}

/* The positions are in range. The tables of a batch become one, and each one's positions start at its first row. Gather
 * is slow on very wide rows, so those get the last axis that their user gives them. */
void lower_pick(Lowering *l, const Node *node) {
  enum { WIDEST_ROW = 4096 };
  Emitter *e = &l->emitter;
  const Value *y = result(node, 0);
  const Node *user = l->only_user[y->id];
  Ints tables = shape_of(operand(node, 0));
  int64_t width = last_size(y);
  int64_t count = elements_of(operand(node, 1));
  int64_t last = user && user->op == OP_RESHAPE && rank_of(result(user, 0)) ? last_size(result(user, 0)) : width;
  Dims shape = dims_from(INTS(tables.at[0] * tables.at[1]));
  dims_append(&shape, width > WIDEST_ROW && last < width && width % last == 0 ? INTS(width / last, last) : INTS(width));
  QnnTensorId table = arrange(l, operand(node, 0), INTS(0, 1, 2), VIEW(shape));
  QnnTensorId indices = as_type(e, arrange(l, operand(node, 1), INTS(0, 1), INTS(count)), QNN_INT32);
  if (tables.at[0] > 1) {
    Builder *b = &l->prelude;
    const Value *batch = build_iota(b, (Type){DT_I32, shape_of(operand(node, 1))}, 0);
    QnnTensorId firsts = bring_in(l, build_with_number(b, OP_MULTIPLY, batch, (double)tables.at[1]), INTS(count));
    indices = emit_like(e, QOP_ADD, IDS(indices, firsts), NO_PARAMS);
  }
  shape.at[0] = count;
  define_result(
      l, node,
      emit(e, QOP_GATHER, IDS(table, indices), PARAMS(scalar_param("axis", QNN_INT32, 0)), QNN_FLOAT16, VIEW(shape)),
      INTS(0, 1, 2));
}

void lower_to_integers(Lowering *l, const Node *node) {
  Ints order = layout_of(l, operand(node, 0)).order;
  define_result(l, node, as_type(&l->emitter, arrange(l, operand(node, 0), order, NO_INTS), QNN_INT32), order);
}
