/* Transposes of any rank, as QNN's ops of rank 4. */
#include "ir/access.h"
#include "lower/emit.h"
#include "lower/images.h"

typedef struct {
  QnnTensorId source;
  Access access; /* from the elements of the copy to those of the source */
} Transposed;

/* Drops unit axes, and merges those that stay neighbours. */
static void merge_permuted_axes(Dims *shape, Dims *permutation) {
  Dims real = {0};
  FOR_EACH (axis, *permutation) {
    if (shape->at[axis] != 1) dims_push(&real, axis);
  }
  Dims merged = {0};
  Dims merged_axis = dims_filled(shape->count, -1);
  int previous_place = -2;
  for (int axis = 0; axis < shape->count; axis++) {
    int place = ints_find(VIEW(real), axis);
    if (place < 0) continue;
    if (place == previous_place + 1) {
      merged.at[merged.count - 1] *= shape->at[axis];
    } else {
      merged_axis.at[axis] = merged.count;
      dims_push(&merged, shape->at[axis]);
    }
    previous_place = place;
  }
  *shape = merged;
  permutation->count = 0;
  FOR_EACH (axis, real) {
    if (merged_axis.at[axis] >= 0) dims_push(permutation, merged_axis.at[axis]);
  }
}

static QnnTensorId emit_op(Emitter *e, QnnTensorId x, Ints sizes, Ints order) {
  Dims permuted = dims_pick(sizes, order);
  QnnTensorId input = emit_reshape(e, x, sizes);
  return emit(e, QOP_TRANSPOSE, IDS(input), PARAMS(list_param(e, "perm", order)), tensor_type(e, x), VIEW(permuted));
}

/* Between NCHW and NHWC, Qualcomm's compiler is quicker if the height and the width stay two axes. */
static bool moves_the_channels(Ints shape, Ints permutation) {
  if (ints_equal(permutation, INTS(0, 2, 3, 1))) return MIN(shape.at[2], shape.at[3]) > 1;
  return ints_equal(permutation, INTS(0, 3, 1, 2)) && MIN(shape.at[1], shape.at[2]) > 1;
}

static QnnTensorId permute(Emitter *e, QnnTensorId x, Ints shape, Ints permutation) {
  Dims sizes = dims_from(shape);
  Dims order = dims_from(permutation);
  merge_permuted_axes(&sizes, &order);
  if (order.count < 2) return x;
  QnnTensorId shuffled = shuffle_image(e, x, VIEW(sizes), VIEW(order));
  if (shuffled != NO_TENSOR) return shuffled;
  if (moves_the_channels(shape, permutation)) return emit_op(e, x, shape, permutation);
  if (order.count <= NPU_RANK) return emit_op(e, x, VIEW(sizes), VIEW(order));
  /* Bring the first misplaced axis to its place, which takes rank 4 at most, and go on with the rest. */
  int place = order.at[0] == 0 ? 1 : 0;
  Dims step = dims_iota(place);
  dims_push(&step, order.at[place]);
  Dims rest = dims_other_axes(order.count, VIEW(step));
  dims_append(&step, VIEW(rest));
  Dims new_sizes = dims_pick(VIEW(sizes), VIEW(step));
  Dims new_places = dims_inverse(VIEW(step));
  Dims remaining = dims_pick(VIEW(new_places), VIEW(order));
  return permute(e, permute(e, x, VIEW(sizes), VIEW(step)), VIEW(new_sizes), VIEW(remaining));
}

static QnnTensorId permute_by_access(Emitter *e, QnnTensorId x, const Access *access) {
  Dims shape = dims_filled(access->count, 1);
  Dims permutation = dims_filled(access->count, 0);
  FOR_EACH (dim, *access) {
    FOR_EACH (other, *access) {
      if (other.stride > dim.stride) permutation.at[dim_index]++;
    }
    shape.at[permutation.at[dim_index]] = dim.size;
  }
  return permute(e, x, VIEW(shape), VIEW(permutation));
}

/* A transpose of a transpose reads the first one's operand. If nothing else needs the first, the graph drops it. */
QnnTensorId emit_transpose(Emitter *e, QnnTensorId x, Ints shape, Ints permutation) {
  Transposed made = {x};
  if (!access_push_axes(&made.access, shape, permutation)) return permute(e, x, shape, permutation);
  if (access_is_in_order(&made.access)) return x;
  const Transposed *earlier = map_get(&e->transposes, (uint64_t)e->sources.at[x]);
  bool composes = earlier && access_compose(&made.access, &earlier->access, &made.access);
  if (composes) made.source = earlier->source;
  QnnTensorId y = composes ? permute_by_access(e, made.source, &made.access) : permute(e, x, shape, permutation);
  if (!access_is_in_order(&made.access))
    *map_slot(e->arena, &e->transposes, (uint64_t)e->sources.at[y]) = arena_copy(e->arena, &made, 1, sizeof made);
  return y;
}
