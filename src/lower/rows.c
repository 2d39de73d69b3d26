#include "lower/rows.h"

#include <math.h>

#include "passes/raised.h"

Dims order_ending_in(const Lowering *l, const Value *value, Ints axes) {
  Dims order = stored_order_without(l, value, axes);
  dims_append(&order, axes);
  return order;
}

QnnTensorId as_rows(Lowering *l, Layout layout, Ints shape, Ints order, int64_t width) {
  QnnTensorId x = arrange_layout(l, layout, shape, order, NO_INTS);
  Ints found = tensor_shape(&l->emitter, x);
  if (found.count > 1 && found.at[found.count - 1] == width) return x;
  return emit_reshape(&l->emitter, x, INTS(ints_product(shape) / width, width));
}

void subtract_offset_first(Lowering *l, const Node *node, Ints axes) {
  const Value *input = operand(node, 0);
  const Value *x = l->in_prelude[input->id];
  if (!x || x->is_constant || l->target->input_ranges || l->only_user[input->id] != node) return;
  Builder *b = &l->prelude;
  x = build_convert(b, x, DT_F32);
  const Value *offsets =
      node->op == OP_LAYER_NORM ? build_mean(b, x, axes) : build_reduce(b, OP_MAX, x, axes, -INFINITY);
  Dims kept = dims_other_axes(rank_of(x), axes);
  l->layouts[input->id] =
      layout_of_stored(l, build_binary(b, OP_SUBTRACT, x, build_broadcast(b, offsets, VIEW(kept), shape_of(x))));
}
