/* Layouts: reshapes, transposes and broadcasts only change how a value is read, until an op asks for an order. */
#include "lower/channels.h"
#include "lower/images.h"
#include "lower/lowering.h"

Layout layout_of(const Lowering *l, const Value *value) {
  return l->layouts[value->id];
}

Layout layout_of_tensor(Lowering *l, QnnTensorId tensor, Ints extent, Ints order) {
  return (Layout){ints_copy(l->emitter.arena, extent), ints_copy(l->emitter.arena, order), NULL, tensor};
}

Layout layout_of_stored(Lowering *l, const Value *in_prelude) {
  Dims order = dims_iota(rank_of(in_prelude));
  Layout layout = layout_of_tensor(l, NO_TENSOR, shape_of(in_prelude), VIEW(order));
  layout.stored = in_prelude;
  return layout;
}

void define_result(Lowering *l, const Node *node, QnnTensorId tensor, Ints order) {
  l->layouts[result(node, 0)->id] = layout_of_tensor(l, tensor, shape_of(result(node, 0)), order);
}

int64_t size_of_axes(const Value *value, Ints axes) {
  Dims sizes = dims_pick(shape_of(value), axes);
  return ints_product(VIEW(sizes));
}

Dims stored_order_of(const Lowering *l, const Value *value, Ints axes) {
  Dims found = {0};
  FOR_EACH (axis, layout_of(l, value).order) {
    if (ints_contain(axes, axis)) dims_push(&found, axis);
  }
  return found;
}

Dims stored_order_without(const Lowering *l, const Value *value, Ints axes) {
  Dims others = dims_other_axes(rank_of(value), axes);
  return stored_order_of(l, value, VIEW(others));
}

bool has_channels_last(const Lowering *l, Layout layout) {
  for (int i = layout.order.count - 1; i >= 0; i--) {
    if (layout.extent.at[layout.order.at[i]] != 1) return layout.order.at[i] == l->channel_axis;
  }
  return false;
}

bool is_stored_in(Layout layout, Ints order) {
  Dims mine = {0};
  Dims wanted = {0};
  for (int i = 0; i < order.count; i++) {
    if (layout.extent.at[layout.order.at[i]] != 1) dims_push(&mine, layout.order.at[i]);
    if (layout.extent.at[order.at[i]] != 1) dims_push(&wanted, order.at[i]);
  }
  return ints_equal(VIEW(mine), VIEW(wanted));
}

/* Repeats the unit axes of `x`, an array of `sizes`, up to `wanted`. */
static QnnTensorId repeat(Emitter *e, QnnTensorId x, Dims sizes, Ints wanted) {
  QnnTensorId enlarged = enlarge_image(e, x, VIEW(sizes), wanted);
  if (enlarged != NO_TENSOR) return enlarged;
  for (int axis = sizes.count - 1; axis >= 0; axis--) {
    int end = axis + 1;
    if (sizes.at[axis] == wanted.at[axis]) continue;
    while (axis > 0 && sizes.at[axis - 1] == 1) axis--;
    int64_t outer = ints_product(ints_range(VIEW(sizes), 0, axis));
    int64_t times = ints_product(ints_range(wanted, axis, end));
    int64_t inner = ints_product(ints_range(wanted, end, wanted.count));
    x = emit(e, QOP_TILE, IDS(emit_reshape(e, x, INTS(outer, 1, inner))),
             PARAMS(list_param(e, "multiples", INTS(1, times, 1))), tensor_type(e, x), INTS(outer, times, inner));
  }
  return x;
}

QnnTensorId arrange_layout(Lowering *l, Layout layout, Ints extent, Ints order, Ints shape) {
  Emitter *e = &l->emitter;
  Dims stored_sizes = dims_pick(layout.extent, layout.order);
  Dims places = dims_inverse(layout.order);
  Dims permutation = dims_pick(VIEW(places), order);
  Dims sizes = dims_pick(layout.extent, order);
  Dims wanted = dims_pick(extent, order);
  Dims natural = shape_within_rank(VIEW(wanted), NPU_RANK);
  Ints fresh_shape = shape.count ? shape : VIEW(natural);
  bool is_ready = is_stored_in(layout, order) && ints_equal(layout.extent, extent);
  if (layout.stored && layout.stored->is_constant) {
    LIST(int64_t) key = {0};
    Ints parts[] = {INTS(MEMO_CONSTANT, layout.stored->id, order.count), VIEW(stored_sizes), VIEW(permutation),
                    VIEW(wanted), fresh_shape};
    for (int i = 0; i < COUNT_OF(parts); i++) {
      FOR_EACH (number, parts[i]) PUSH(e->arena, key, number);
    }
    QnnTensorId *made = emit_memo(e, VIEW(key));
    if (*made != NO_TENSOR) return *made;
    const Value *x = layout.stored;
    if (!is_ready) {
      Dims axes = dims_iota(order.count);
      x = build_transpose(&l->prelude, build_reshape(&l->prelude, x, VIEW(stored_sizes)), VIEW(permutation));
      x = build_broadcast(&l->prelude, x, VIEW(axes), VIEW(wanted));
    }
    return *made = bring_in(l, x, fresh_shape);
  }
  QnnTensorId x = layout.tensor;
  if (layout.stored) {
    Dims as_stored = shape_within_rank(VIEW(stored_sizes), NPU_RANK);
    x = bring_in(l, layout.stored, is_ready ? fresh_shape : VIEW(as_stored));
  }
  x = repeat(e, emit_transpose(e, x, VIEW(stored_sizes), VIEW(permutation)), sizes, VIEW(wanted));
  return shape.count ? emit_reshape(e, x, shape) : x;
}

QnnTensorId arrange(Lowering *l, const Value *value, Ints order, Ints shape) {
  return arrange_layout(l, layout_of(l, value), shape_of(value), order, shape);
}

static void redefine(Lowering *l, const Node *node, Ints extent, Ints order) {
  Layout layout = layout_of(l, operand(node, 0));
  Layout changed = layout_of_tensor(l, layout.tensor, extent, order);
  changed.stored = layout.stored;
  l->layouts[result(node, 0)->id] = changed;
}

void lower_transpose(Lowering *l, const Node *node) {
  Layout layout = layout_of(l, operand(node, 0));
  Ints permutation = node_ints(node, ATTR_PERMUTATION);
  Dims new_axes = dims_inverse(permutation);
  Dims extent = dims_pick(layout.extent, permutation);
  Dims order = dims_pick(VIEW(new_axes), layout.order);
  redefine(l, node, VIEW(extent), VIEW(order));
}

/* Completes the order of some axes. Each of the others goes after the axis before it, where a reshape would want it. */
static Dims with_other_axes(Ints order, int rank) {
  Dims complete = {0};
  for (int i = -1; i < order.count; i++) {
    int64_t axis = i < 0 ? -1 : order.at[i];
    if (i >= 0) dims_push(&complete, axis);
    for (axis++; axis < rank && !ints_contain(order, axis); axis++) dims_push(&complete, axis);
  }
  return complete;
}

void lower_broadcast(Lowering *l, const Node *node) {
  Layout layout = layout_of(l, operand(node, 0));
  Ints axes = node_ints(node, ATTR_AXES);
  Dims extent = dims_filled(rank_of(result(node, 0)), 1);
  Dims real = {0};
  FOR_EACH (axis, layout.order) {
    extent.at[axes.at[axis]] = layout.extent.at[axis];
    if (layout.extent.at[axis] != 1) dims_push(&real, axes.at[axis]);
  }
  Dims order = with_other_axes(VIEW(real), extent.count);
  redefine(l, node, VIEW(extent), VIEW(order));
}

/* For each axis of two shapes with the same elements, numbers the smallest run of axes that has a counterpart in the
 * other shape. Unit axes get -1. */
static void number_runs(Ints from, Ints to, Dims *from_runs, Dims *to_runs) {
  *from_runs = dims_filled(from.count, -1);
  *to_runs = dims_filled(to.count, -1);
  int64_t from_size = 1;
  int64_t to_size = 1;
  for (int i = 0, j = 0, run = -1; i < from.count || j < to.count;) {
    bool takes_from = i < from.count && (from_size <= to_size || j == to.count);
    int64_t size = takes_from ? from.at[i] : to.at[j];
    if (size != 1 && from_size == to_size) run++;
    if (takes_from) {
      from_runs->at[i++] = size == 1 ? -1 : run;
      from_size *= size;
    } else {
      to_runs->at[j++] = size == 1 ? -1 : run;
      to_size *= size;
    }
  }
}

/* A reshape leaves the elements where they are if the axes that it merges are stored together, or all repeat. */
static bool reshape_in_place(Layout layout, Ints from, Ints to, Dims *extent, Dims *order) {
  Dims from_runs;
  Dims to_runs;
  number_runs(from, to, &from_runs, &to_runs);
  for (int a = 0; a < from.count; a++) {
    for (int b = 0; b < a; b++) {
      bool are_merged = from_runs.at[a] >= 0 && from_runs.at[a] == from_runs.at[b];
      if (are_merged && (layout.extent.at[a] == 1) != (layout.extent.at[b] == 1)) return false;
    }
  }
  Dims stored_runs = {0};
  int64_t previous = -1;
  FOR_EACH (axis, layout.order) {
    if (layout.extent.at[axis] == 1) continue;
    int64_t run = from_runs.at[axis];
    if (!ints_contain(VIEW(stored_runs), run)) {
      dims_push(&stored_runs, run);
    } else if (from_runs.at[previous] != run || previous > axis) {
      return false;
    }
    previous = axis;
  }
  Dims real = {0};
  *extent = dims_filled(to.count, 1);
  FOR_EACH (run, stored_runs) {
    for (int axis = 0; axis < to.count; axis++) {
      if (to_runs.at[axis] != run) continue;
      extent->at[axis] = to.at[axis];
      dims_push(&real, axis);
    }
  }
  *order = with_other_axes(VIEW(real), to.count);
  return true;
}

/* Copies the operand of a reshape that cannot leave it in place. The result gets its channels last, and its other axes
 * in their order. A later transpose starts again from before this one, so a chain of moves makes one copy. */
static void reshape_by_copy(Lowering *l, const Node *node) {
  Emitter *e = &l->emitter;
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  Dims order = dims_iota(rank_of(y));
  Dims row_major = dims_iota(rank_of(x));
  if (l->channel_axis != NO_CHANNEL_AXIS) {
    order = dims_other_axes(rank_of(y), INTS(l->channel_axis));
    dims_push(&order, l->channel_axis);
  }
  bool repeats = !ints_equal(layout_of(l, x).extent, shape_of(x));
  Ints first_order = repeats && !ints_are_iota(VIEW(order)) ? layout_of(l, x).order : VIEW(row_major);
  Dims sizes = dims_pick(shape_of(x), first_order);
  Dims back = dims_inverse(first_order);
  QnnTensorId tensor = emit_transpose(e, arrange(l, x, first_order, NO_INTS), VIEW(sizes), VIEW(back));
  define_result(l, node, emit_transpose(e, tensor, shape_of(y), VIEW(order)), VIEW(order));
}

void lower_reshape(Lowering *l, const Node *node) {
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  Dims extent;
  Dims order;
  if (reshape_in_place(layout_of(l, x), shape_of(x), shape_of(y), &extent, &order)) {
    redefine(l, node, VIEW(extent), VIEW(order));
  } else if (y->is_constant) {
    l->layouts[y->id] = layout_of_stored(l, l->in_prelude[y->id]);
  } else {
    reshape_by_copy(l, node);
  }
}
