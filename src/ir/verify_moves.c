/* The rules of the ops that make and move data. */
#include "ir/verify_rules.h"

Complaint verify_constant(const Node *node) {
  Tensor tensor = attrs_find(node->attrs, ATTR_VALUE)->tensor;
  REQUIRE(type_equal(tensor.type, result(node, 0)->type), "a value of its result's type");
  REQUIRE(tensor.blob && tensor.blob->size >= type_bytes(tensor.type), "every element of its value");
  return NULL;
}

Complaint verify_iota(const Node *node) {
  REQUIRE(is_axis(node_int(node, ATTR_AXIS), rank_of(result(node, 0))), "an axis of its result");
  return NULL;
}

/* The type with the narrower elements has one more axis, for the parts of a wide element: f32[3] becomes u8[3, 4]. */
Complaint verify_bitcast(const Node *node) {
  Type from = operand(node, 0)->type;
  Type to = result(node, 0)->type;
  Type wide = dtype_bits(from.dtype) >= dtype_bits(to.dtype) ? from : to;
  Type narrow = dtype_bits(from.dtype) >= dtype_bits(to.dtype) ? to : from;
  int parts = dtype_bits(wide.dtype) / dtype_bits(narrow.dtype);
  REQUIRE(parts * dtype_bits(narrow.dtype) == dtype_bits(wide.dtype), "one width to divide the other");
  int narrow_rank = parts > 1 ? wide.shape.count + 1 : wide.shape.count;
  REQUIRE(narrow.shape.count == narrow_rank, RESULT_SHAPE);
  REQUIRE(ints_equal(ints_range(narrow.shape, 0, wide.shape.count), wide.shape), RESULT_SHAPE);
  REQUIRE(parts == 1 || narrow.shape.at[wide.shape.count] == parts, RESULT_SHAPE);
  return NULL;
}

Complaint verify_broadcast(const Node *node) {
  Ints axes = node_ints(node, ATTR_AXES);
  Ints to = shape_of(result(node, 0));
  REQUIRE(axes.count == rank_of(operand(node, 0)) && are_distinct_axes(axes, NO_INTS, to.count),
          "an axis of the result for each of the operand");
  FOR_EACH (size, shape_of(operand(node, 0))) REQUIRE(size == 1 || size == to.at[axes.at[size_index]], RESULT_SHAPE);
  return NULL;
}

Complaint verify_concatenate(const Node *node) {
  Type type = result(node, 0)->type;
  int64_t axis = node_int(node, ATTR_AXIS);
  REQUIRE(is_axis(axis, type.shape.count), "an axis of its result");
  int64_t left = type.shape.at[axis];
  Dims shape = dims_from(type.shape);
  FOR_EACH (part, node->operands) {
    REQUIRE(dtype_of(part) == type.dtype && rank_of(part) == shape.count, "operands of one rank and element type");
    shape.at[axis] = shape_of(part).at[axis];
    left -= shape.at[axis];
    REQUIRE(has_shape(part, shape) && left >= 0, RESULT_SHAPE);
  }
  REQUIRE(left == 0, RESULT_SHAPE);
  return NULL;
}

static bool fits_in(Ints sizes, Ints shape) {
  for (int i = 0; i < MIN(sizes.count, shape.count); i++) {
    if (sizes.at[i] < 0 || sizes.at[i] > shape.at[i]) return false;
  }
  return sizes.count == shape.count;
}

static Complaint verify_starts(const Node *node, int first) {
  REQUIRE(node->operands.count == first + rank_of(operand(node, 0)), "a start for each axis");
  for (int i = first; i < node->operands.count; i++) {
    DType dtype = dtype_of(operand(node, first));
    REQUIRE(dtype_is_integer(dtype) && is_scalar_of(operand(node, i), dtype), "scalar starts of one integer type");
  }
  return NULL;
}

Complaint verify_dynamic_slice(const Node *node) {
  REQUIRE(fits_in(shape_of(result(node, 0)), shape_of(operand(node, 0))), "a slice that fits in its operand");
  return verify_starts(node, 1);
}

Complaint verify_dynamic_update_slice(const Node *node) {
  PASS_ON(verify_starts(node, 2));
  const Value *target = operand(node, 0);
  const Value *update = operand(node, 1);
  REQUIRE(dtype_of(update) == dtype_of(target) && fits_in(shape_of(update), shape_of(target)),
          "an update that fits in its operand");
  REQUIRE(type_equal(result(node, 0)->type, target->type), RESULT_SHAPE);
  return NULL;
}

Complaint verify_pad(const Node *node) {
  Dims shape = dims_from(shape_of(operand(node, 0)));
  Ints low = node_ints(node, ATTR_LOW);
  Ints high = node_ints(node, ATTR_HIGH);
  Ints interior = node_ints(node, ATTR_INTERIOR);
  REQUIRE(is_scalar_of(operand(node, 1), dtype_of(operand(node, 0))), "a scalar to pad with");
  REQUIRE(low.count == shape.count && high.count == shape.count && interior.count == shape.count,
          "padding for each axis");
  REQUIRE(are_at_least(interior, 0), "interior padding that is not negative");
  for (int i = 0; i < shape.count; i++) shape.at[i] = padded_size(shape.at[i], interior.at[i], low.at[i] + high.at[i]);
  REQUIRE(has_shape(result(node, 0), shape), RESULT_SHAPE);
  return NULL;
}

Complaint verify_reshape(const Node *node) {
  REQUIRE(elements_of(operand(node, 0)) == elements_of(result(node, 0)), "as many elements as its operand");
  return NULL;
}

Complaint verify_reverse(const Node *node) {
  REQUIRE(are_distinct_axes(node_ints(node, ATTR_AXES), NO_INTS, rank_of(operand(node, 0))), "distinct axes");
  REQUIRE(type_equal(result(node, 0)->type, operand(node, 0)->type), RESULT_SHAPE);
  return NULL;
}

Complaint verify_slice(const Node *node) {
  Ints starts = node_ints(node, ATTR_STARTS);
  Ints limits = node_ints(node, ATTR_LIMITS);
  Ints strides = node_ints(node, ATTR_STRIDES);
  REQUIRE(fits_in(limits, shape_of(operand(node, 0))) && fits_in(starts, limits), "bounds inside its operand");
  REQUIRE(strides.count == starts.count && are_at_least(strides, 1), "a positive stride for each axis");
  Dims shape = {0};
  FOR_EACH (stride, strides)
    dims_push(&shape, (limits.at[stride_index] - starts.at[stride_index] + stride - 1) / stride);
  REQUIRE(has_shape(result(node, 0), shape), RESULT_SHAPE);
  return NULL;
}

Complaint verify_transpose(const Node *node) {
  Ints permutation = node_ints(node, ATTR_PERMUTATION);
  Ints shape = shape_of(operand(node, 0));
  REQUIRE(permutation.count == shape.count && are_distinct_axes(permutation, NO_INTS, shape.count), "a permutation");
  REQUIRE(has_shape(result(node, 0), dims_pick(shape, permutation)), RESULT_SHAPE);
  return NULL;
}

/* ---- Gather and scatter */

static Complaint verify_indices(const Node *node, Ints shape, const Value *indices) {
  Ints operand_batch = node_ints(node, ATTR_OPERAND_BATCH);
  Ints index_batch = node_ints(node, ATTR_INDEX_BATCH);
  Ints index_map = node_ints(node, ATTR_INDEX_MAP);
  int64_t vector_axis = node_int(node, ATTR_INDEX_VECTOR_AXIS);
  int rank = rank_of(indices);
  REQUIRE(dtype_is_integer(dtype_of(indices)), "integer indices");
  REQUIRE(is_axis(vector_axis, rank + 1), "an index vector axis within its indices");
  REQUIRE(index_map.count == (vector_axis < rank ? shape_of(indices).at[vector_axis] : 1) &&
              are_distinct_axes(index_map, operand_batch, shape.count),
          "an axis of the operand for each element of an index");
  REQUIRE(are_distinct_axes(index_batch, NO_INTS, rank) && !ints_contain(index_batch, vector_axis),
          "distinct batch axes in its indices");
  Dims of_operand = dims_pick(shape, operand_batch);
  Dims of_indices = dims_pick(shape_of(indices), index_batch);
  REQUIRE(ints_equal(VIEW(of_operand), VIEW(of_indices)), "batch axes of equal sizes");
  return NULL;
}

/* `slices` is a gather's result or a scatter's update: one window for each index. Sets `window` to the shape of one,
 * with a 1 for each collapsed or batch axis. */
static Complaint verify_indexing(const Node *node, const Value *indices, Ints slices, Dims *window) {
  Ints shape = shape_of(operand(node, 0));
  Ints window_axes = node_ints(node, ATTR_WINDOW_AXES);
  Ints collapsed = node_ints(node, ATTR_COLLAPSED_AXES);
  Ints operand_batch = node_ints(node, ATTR_OPERAND_BATCH);
  PASS_ON(verify_indices(node, shape, indices));
  REQUIRE(are_distinct_axes(collapsed, operand_batch, shape.count) && are_ascending(collapsed),
          "distinct collapsed and batch axes");
  REQUIRE(are_distinct_axes(window_axes, NO_INTS, slices.count) && are_ascending(window_axes), "ascending window axes");
  REQUIRE(window_axes.count + collapsed.count + operand_batch.count == shape.count, "a role for each axis");

  Dims index_axes = dims_other_axes(rank_of(indices), INTS(node_int(node, ATTR_INDEX_VECTOR_AXIS)));
  Dims other_axes = dims_other_axes(slices.count, window_axes);
  Dims of_indices = dims_pick(shape_of(indices), VIEW(index_axes));
  Dims of_slices = dims_pick(slices, VIEW(other_axes));
  REQUIRE(ints_equal(VIEW(of_indices), VIEW(of_slices)), "one window for each index");
  *window = dims_filled(shape.count, 1);
  for (int axis = 0, used = 0; axis < shape.count; axis++) {
    if (!ints_contain(collapsed, axis) && !ints_contain(operand_batch, axis)) {
      window->at[axis] = slices.at[window_axes.at[used++]];
      REQUIRE(window->at[axis] <= shape.at[axis], "windows that fit in its operand");
    }
  }
  return NULL;
}

Complaint verify_gather(const Node *node) {
  Dims window;
  PASS_ON(verify_indexing(node, operand(node, 1), shape_of(result(node, 0)), &window));
  Ints sizes = node_ints(node, ATTR_SLICE_SIZES);
  REQUIRE(fits_in(sizes, shape_of(operand(node, 0))), "slices that fit in its operand");
  FOR_EACH (size, sizes) {
    bool is_dropped = ints_contain(node_ints(node, ATTR_COLLAPSED_AXES), size_index) ||
                      ints_contain(node_ints(node, ATTR_OPERAND_BATCH), size_index);
    REQUIRE(size == window.at[size_index] || (is_dropped && size == 0), RESULT_SHAPE);
  }
  return NULL;
}

Complaint verify_scatter(const Node *node) {
  int count = node->results.count;
  REQUIRE(count && node->operands.count == 2 * count + 1, "an input and an update for each result, and indices");
  Ints updates = shape_of(operand(node, count + 1));
  FOR_EACH (value, node->results) {
    REQUIRE(type_equal(value->type, operand(node, value_index)->type) &&
                ints_equal(shape_of(value), shape_of(result(node, 0))),
            "inputs and results of one shape");
    REQUIRE(type_equal(operand(node, count + 1 + value_index)->type, (Type){dtype_of(value), updates}),
            "updates of one shape, and of their inputs' element types");
  }
  Dims window;
  PASS_ON(verify_indexing(node, operand(node, count), updates, &window));
  return verify_combiner(node->regions.at[0], node->results);
}
