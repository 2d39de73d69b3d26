/* Composes and inverts index maps, and builds the ops that apply one. */
#include "ir/access.h"

Access access_in_order(int64_t points) {
  return (Access){.count = points > 1 ? 1 : 0, .at = {{points, 1}}};
}

bool access_is_in_order(const Access *access) {
  return access->count == 0 || (access->count == 1 && access->at[0].stride == 1);
}

bool access_equal(const Access *a, const Access *b) {
  if (a->count != b->count) return false;
  for (int i = 0; i < a->count; i++) {
    if (a->at[i].size != b->at[i].size || a->at[i].stride != b->at[i].stride) return false;
  }
  return true;
}

bool access_is_uniform(const Access *access) {
  return access->count == 0 || (access->count == 1 && access->at[0].stride == 0);
}

bool access_repeats(const Access *access) {
  FOR_EACH (dim, *access) {
    if (dim.stride == 0) return true;
  }
  return false;
}

int64_t access_points(const Access *access) {
  int64_t points = 1;
  FOR_EACH (dim, *access) points *= dim.size;
  return points;
}

bool access_push(Access *access, StridedDim dim) {
  if (dim.size <= 1) return dim.size == 1;
  StridedDim *last = access->count ? &access->at[access->count - 1] : NULL;
  if (last && last->stride == dim.size * dim.stride) {
    *last = (StridedDim){last->size * dim.size, dim.stride};
    return true;
  }
  if (access->count == MAX_ACCESS_DIMS) return false;
  access->at[access->count++] = dim;
  return true;
}

bool access_push_axes(Access *access, Ints shape, Ints axes) {
  Dims strides = dims_strides(shape);
  FOR_EACH (axis, axes) {
    if (!access_push(access, (StridedDim){shape.at[axis], strides.at[axis]})) return false;
  }
  return true;
}

/* `dim` covers the steps from its stride up to size * stride among the points of `inner`, and each dimension of `inner`
 * covers such a range too. Every overlap becomes one dimension: {6, 1} through {{3, 1}, {2, 3}} gives both of those. */
bool access_push_through(Access *access, StridedDim dim, const Access *inner) {
  if (dim.stride == 0) return access_push(access, dim);
  int64_t end = dim.size * dim.stride;
  int64_t place = access_points(inner);
  FOR_EACH (other, *inner) {
    int64_t other_end = place;
    place /= other.size;
    int64_t low = MAX(dim.stride, place);
    int64_t high = MIN(end, other_end);
    if (low >= high) continue;
    if (low % dim.stride || low % place || high % low || end % high || other_end % high) return false;
    if (!access_push(access, (StridedDim){high / low, other.stride * (low / place)})) return false;
  }
  return true;
}

bool access_strided(Ints shape, Ints strides, Access *access) {
  access->count = 0;
  for (int axis = 0; axis < shape.count; axis++) {
    if (!access_push(access, (StridedDim){shape.at[axis], strides.at[axis]})) return false;
  }
  return true;
}

static bool access_of_broadcast(const Node *node, Access *access) {
  Ints from = shape_of(operand(node, 0));
  Ints axes = node_ints(node, ATTR_AXES);
  Dims own = dims_strides(from);
  Dims strides = dims_filled(rank_of(result(node, 0)), 0);
  for (int i = 0; i < axes.count; i++) strides.at[axes.at[i]] = from.at[i] == 1 ? 0 : own.at[i];
  return access_strided(shape_of(result(node, 0)), VIEW(strides), access);
}

bool access_of_move(const Node *node, Access *access) {
  access->count = 0;
  switch (node->op) {
    case OP_RESHAPE: return access_push(access, (StridedDim){elements_of(result(node, 0)), 1});
    case OP_TRANSPOSE: return access_push_axes(access, shape_of(operand(node, 0)), node_ints(node, ATTR_PERMUTATION));
    case OP_BROADCAST: return access_of_broadcast(node, access);
    default: return false;
  }
}

bool access_compose(const Access *outer, const Access *inner, Access *composed) {
  Access found = {0};
  FOR_EACH (dim, *outer) {
    if (!access_push_through(&found, dim, inner)) return false;
  }
  *composed = found;
  return true;
}

/* The positions in `strides`, from the largest stride to the smallest. One that is 0 keeps its place. */
static Dims by_stride(Ints strides) {
  Dims order = dims_iota(strides.count);
  for (int i = 0; i < order.count; i++) {
    for (int j = i + 1; j < order.count && strides.at[i]; j++) {
      if (strides.at[order.at[j]] <= strides.at[order.at[i]]) continue;
      int64_t larger = order.at[j];
      order.at[j] = order.at[i];
      order.at[i] = larger;
    }
  }
  return order;
}

typedef struct {
  Dims sizes, strides;
} Axes;

static void add_axes(Axes *axes, const Access *access) {
  FOR_EACH (dim, *access) {
    dims_push(&axes->sizes, dim.size);
    dims_push(&axes->strides, dim.stride);
  }
}

bool access_invert(const Access *access, Access *inverse) {
  if (access_repeats(access)) return false;
  Axes axes = {0};
  add_axes(&axes, access);
  Dims order = by_stride(VIEW(axes.strides));
  inverse->count = 0;
  return access_push_axes(inverse, VIEW(axes.sizes), VIEW(order));
}

void access_drop_repeats(Access *access, Dims *shape) {
  Dims places = dims_strides(VIEW(*shape));
  Dims smaller = *shape;
  Access kept = {0};
  for (int axis = 0; axis < shape->count; axis++) {
    StridedDim along = {shape->at[axis], places.at[axis]};
    Access part = {0};
    if (!access_push_through(&part, along, access)) return;
    if (access_is_uniform(&part)) {
      smaller.at[axis] = 1;
    } else if (!access_push_through(&kept, along, access)) {
      return;
    }
  }
  *access = kept;
  *shape = smaller;
}

/* Cuts the dimensions where `shape` has its axes, unit ones too, so that the last reshape is seldom needed. */
static bool cut_at_axes(const Access *access, Ints shape, Axes *axes) {
  if (shape.count + access->count > MAX_RANK) return false;
  Dims places = dims_strides(shape);
  for (int axis = 0; axis < shape.count; axis++) {
    Access part = {0};
    if (shape.at[axis] == 1) part = (Access){.count = 1, .at = {{1, 0}}};
    if (!access_push_through(&part, (StridedDim){shape.at[axis], places.at[axis]}, access)) return false;
    add_axes(axes, &part);
  }
  return true;
}

const Value *build_access(Builder *b, const Value *x, const Access *access, Ints shape) {
  Axes axes = {0};
  if (!cut_at_axes(access, shape, &axes)) {
    axes = (Axes){0};
    add_axes(&axes, access);
  }
  Dims read = {0};
  for (int i = 0; i < axes.sizes.count; i++) {
    if (axes.strides.at[i] || axes.sizes.at[i] == 1) dims_push(&read, i);
  }
  Dims sizes = dims_pick(VIEW(axes.sizes), VIEW(read));
  Dims strides = dims_pick(VIEW(axes.strides), VIEW(read));
  Dims order = by_stride(VIEW(strides));
  Dims stored = dims_pick(VIEW(sizes), VIEW(order));
  Dims permutation = dims_inverse(VIEW(order));
  x = build_transpose(b, build_reshape(b, x, VIEW(stored)), VIEW(permutation));
  return build_reshape(b, build_broadcast(b, x, VIEW(read), VIEW(axes.sizes)), shape);
}
