#include "lower/images.h"
#include "lower/lowering.h"

View view_of(const Lowering *l, const Value *value) {
  return l->views[value->id];
}

View view_of_tensor(Lowering *l, QnnTensorId tensor, Ints extent, Ints order) {
  return (View){ints_copy(l->emitter.arena, extent), ints_copy(l->emitter.arena, order), NULL, tensor};
}

View view_of_stored(Lowering *l, const Value *in_prelude) {
  Dims order = dims_iota(rank_of(in_prelude));
  View view = view_of_tensor(l, NO_TENSOR, shape_of(in_prelude), VIEW(order));
  view.stored = in_prelude;
  return view;
}

void define_result(Lowering *l, const Node *node, QnnTensorId tensor, Ints order) {
  l->views[result(node, 0)->id] = view_of_tensor(l, tensor, shape_of(result(node, 0)), order);
}

int64_t size_of_axes(const Value *value, Ints axes) {
  Dims sizes = dims_pick(shape_of(value), axes);
  return ints_product(VIEW(sizes));
}

Dims stored_order_of(const Lowering *l, const Value *value, Ints axes) {
  Dims found = {0};
  FOR_EACH (axis, view_of(l, value).order) {
    if (ints_contain(axes, axis)) dims_push(&found, axis);
  }
  return found;
}

Dims stored_order_without(const Lowering *l, const Value *value, Ints axes) {
  Dims others = dims_other_axes(rank_of(value), axes);
  return stored_order_of(l, value, VIEW(others));
}

static bool is_stored_in(View view, Ints order) {
  Dims mine = {0};
  Dims wanted = {0};
  for (int i = 0; i < order.count; i++) {
    if (view.extent.at[view.order.at[i]] != 1) dims_push(&mine, view.order.at[i]);
    if (view.extent.at[order.at[i]] != 1) dims_push(&wanted, order.at[i]);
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
    x = emit(e, "Tile", IDS(emit_reshape(e, x, INTS(outer, 1, inner))),
             PARAMS(list_param(e, "multiples", INTS(1, times, 1))), tensor_type(e, x), INTS(outer, times, inner));
  }
  return x;
}

QnnTensorId arrange_view(Lowering *l, View view, Ints extent, Ints order, Ints shape) {
  Emitter *e = &l->emitter;
  Dims stored_sizes = dims_pick(view.extent, view.order);
  Dims places = dims_inverse(view.order);
  Dims permutation = dims_pick(VIEW(places), order);
  Dims sizes = dims_pick(view.extent, order);
  Dims wanted = dims_pick(extent, order);
  Dims natural = shape_within_rank(VIEW(wanted), NPU_RANK);
  Ints fresh_shape = shape.count ? shape : VIEW(natural);
  bool is_ready = is_stored_in(view, order) && ints_equal(view.extent, extent);
  if (view.stored && view.stored->is_constant) {
    uint64_t key = hash_ints(hash_ints((uintptr_t)view.stored, VIEW(stored_sizes)), VIEW(permutation));
    QnnTensorId *made = emit_memo(e, hash_ints(hash_ints(key, VIEW(wanted)), fresh_shape));
    if (*made != NO_TENSOR) return *made;
    const Value *x = view.stored;
    if (!is_ready) {
      Dims axes = dims_iota(order.count);
      x = build_transpose(&l->prelude, build_reshape(&l->prelude, x, VIEW(stored_sizes)), VIEW(permutation));
      x = build_broadcast(&l->prelude, x, VIEW(axes), VIEW(wanted));
    }
    return *made = bring_in(l, x, fresh_shape);
  }
  QnnTensorId x = view.tensor;
  if (view.stored) {
    Dims as_stored = shape_within_rank(VIEW(stored_sizes), NPU_RANK);
    x = bring_in(l, view.stored, is_ready ? fresh_shape : VIEW(as_stored));
  }
  x = repeat(e, emit_transpose(e, x, VIEW(stored_sizes), VIEW(permutation)), sizes, VIEW(wanted));
  return shape.count ? emit_reshape(e, x, shape) : x;
}

QnnTensorId arrange(Lowering *l, const Value *value, Ints order, Ints shape) {
  return arrange_view(l, view_of(l, value), shape_of(value), order, shape);
}

static void redefine(Lowering *l, const Node *node, Ints extent, Ints order) {
  View view = view_of(l, operand(node, 0));
  View changed = view_of_tensor(l, view.tensor, extent, order);
  changed.stored = view.stored;
  l->views[result(node, 0)->id] = changed;
}

void lower_transpose(Lowering *l, const Node *node) {
  View view = view_of(l, operand(node, 0));
  Ints permutation = node_ints(node, ATTR_PERMUTATION);
  Dims new_axes = dims_inverse(permutation);
  Dims extent = dims_pick(view.extent, permutation);
  Dims order = dims_pick(VIEW(new_axes), view.order);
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
  View view = view_of(l, operand(node, 0));
  Ints axes = node_ints(node, ATTR_AXES);
  Dims extent = dims_filled(rank_of(result(node, 0)), 1);
  Dims real = {0};
  FOR_EACH (axis, view.order) {
    extent.at[axes.at[axis]] = view.extent.at[axis];
    if (view.extent.at[axis] != 1) dims_push(&real, axes.at[axis]);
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
static bool reshape_in_place(View view, Ints from, Ints to, Dims *extent, Dims *order) {
  Dims from_runs;
  Dims to_runs;
  number_runs(from, to, &from_runs, &to_runs);
  for (int a = 0; a < from.count; a++) {
    for (int b = 0; b < a; b++) {
      bool are_merged = from_runs.at[a] >= 0 && from_runs.at[a] == from_runs.at[b];
      if (are_merged && (view.extent.at[a] == 1) != (view.extent.at[b] == 1)) return false;
    }
  }
  Dims stored_runs = {0};
  int64_t previous = -1;
  FOR_EACH (axis, view.order) {
    if (view.extent.at[axis] == 1) continue;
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

void lower_reshape(Lowering *l, const Node *node) {
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  Dims extent;
  Dims order;
  if (reshape_in_place(view_of(l, x), shape_of(x), shape_of(y), &extent, &order)) {
    redefine(l, node, VIEW(extent), VIEW(order));
  } else if (y->is_constant) {
    l->views[y->id] = view_of_stored(l, l->on_host[y->id]);
  } else {
    Dims row_major = dims_iota(rank_of(x));
    order = dims_iota(rank_of(y));
    define_result(l, node, arrange(l, x, VIEW(row_major), NO_INTS), VIEW(order));
  }
}
