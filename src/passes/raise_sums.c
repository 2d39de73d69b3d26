/* Running sums and segment sums become linear maps. The NPU's matrix unit adds in more bits than its own ops for them.
 */
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/raised.h"

/* The entries of a matrix, which the NPU reads on each call. */
enum { LARGEST_MATRIX = 1 << 22 };

static bool adds(const Node *node) {
  Op op = OP_COUNT;
  return region_is_binary_op(node->regions.at[0], &op) && op == OP_ADD;
}

/* The axis along which a window that spans it is padded on one side, as in a cumsum; or -1. */
static int running_axis(const Node *node) {
  Ints shape = shape_of(operand(node, 0));
  Ints window = node_ints(node, ATTR_WINDOW);
  if (!ints_equal(shape, shape_of(result(node, 0))) || !ints_all_are(node_ints(node, ATTR_STRIDES), 1) ||
      !ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1) || !ints_all_are(node_ints(node, ATTR_WINDOW_DILATION), 1))
    return -1;
  int axis = ints_find(window, ints_product(window));
  FOR_EACH (low, node_ints(node, ATTR_LOW)) {
    if (low != 0 && (low_index != axis || low != shape.at[axis] - 1)) return -1;
  }
  return axis >= 0 && window.at[axis] > 1 && window.at[axis] == shape.at[axis] ? axis : -1;
}

static bool raise_running_sum(Rewriter *rewriter, const Node *node) {
  int axis = running_axis(node);
  if (axis < 0 || !adds(node) || !is_splat_of(operand(node, 1), 0)) return false;
  Builder *b = &rewriter->builder;
  const Value *x = rewritten(rewriter, operand(node, 0));
  Type square = {DT_I32, INTS(shape_of(x).at[axis], shape_of(x).at[axis])};
  if (type_elements(square) > LARGEST_MATRIX) return false;
  Direction direction = node_ints(node, ATTR_LOW).at[axis] ? COMPARE_LE : COMPARE_GE;
  const Value *matrix =
      build_convert(b, build_compare(b, direction, build_iota(b, square, 0), build_iota(b, square, 1)), DT_F32);
  Builder body = build_begin(b->arena, b->location);
  const Value *input = build_param(&body, x->type);
  build_param(&body, matrix->type);
  const Node *sum = build_clone(&body, node, VALUES(input, build_splat(&body, operand(node, 1)->type, 0)));
  return rewrite_replace(rewriter, result(node, 0),
                         build_linear_map(b, x, axis, matrix, NULL, build_end(&body, sum->results)));
}

/* Sums the `rows` of a matrix by their `segments`, and drops those whose segment is not below `count`. */
static const Value *build_segment_sum(Builder *b, const Node *scatter, const Value *rows, const Value *segments,
                                      int64_t count) {
  Type pairs = {dtype_of(segments), INTS(elements_of(segments), count)};
  const Value *is_member =
      build_compare(b, COMPARE_EQ, build_broadcast(b, segments, INTS(0), pairs.shape), build_iota(b, pairs, 1));
  const Value *matrix = build_convert(b, is_member, DT_F32);
  Builder body = build_begin(b->arena, b->location);
  const Value *updates = build_param(&body, rows->type);
  build_param(&body, matrix->type);
  const Value *indices = build_param(&body, segments->type);
  Type type = {dtype_of(rows), INTS(count, last_size(rows))};
  Attrs attrs =
      ATTRS(INTS_ATTR(WINDOW_AXES, INTS(1)), INTS_ATTR(COLLAPSED_AXES, INTS(0)), INTS_ATTR(OPERAND_BATCH, NO_INTS),
            INTS_ATTR(INDEX_BATCH, NO_INTS), INTS_ATTR(INDEX_MAP, INTS(0)), INT_ATTR(INDEX_VECTOR_AXIS, 1));
  const Node *sum = build_node(&body, OP_SCATTER, VALUES(build_splat(&body, type, 0), indices, updates), attrs,
                               scatter->regions, TYPES(type));
  return build_linear_map(b, rows, 0, matrix, segments, build_end(&body, sum->results));
}

/* x.at[i].add(updates), along any one axis  ->  x + segment_sum(updates, i) */
static bool raise_scatter_add(Rewriter *rewriter, const Node *node) {
  Builder *b = &rewriter->builder;
  Values operands = rewritten_all(rewriter, node->operands);
  const Value *x = operands.at[0];
  const Value *updates = operands.at[2];
  Ints axes = node_ints(node, ATTR_INDEX_MAP);
  if (!adds(node) || axes.count != 1 || !ints_equal(axes, node_ints(node, ATTR_COLLAPSED_AXES)) ||
      node_ints(node, ATTR_OPERAND_BATCH).count || dtype_of(x) != dtype_of(result(node, 0)) ||
      dtype_of(x) != dtype_of(updates))
    return false;
  int64_t count = shape_of(x).at[axes.at[0]];
  int64_t rows = elements_of(operands.at[1]);
  int64_t width = elements_of(x) / count;
  if (rows * width != elements_of(updates) || rows * count > LARGEST_MATRIX) return false;
  Dims rows_first = dims_other_axes(rank_of(updates), node_ints(node, ATTR_WINDOW_AXES));
  dims_append(&rows_first, node_ints(node, ATTR_WINDOW_AXES));
  updates = build_reshape(b, build_transpose(b, updates, VIEW(rows_first)), INTS(rows, width));
  const Value *segments = build_reshape(b, operands.at[1], INTS(rows));
  if (dtype_bits(dtype_of(segments)) < 32) segments = build_convert(b, segments, DT_I32);
  Dims order = dims_from(axes);
  Dims others = dims_other_axes(rank_of(x), axes);
  dims_append(&order, VIEW(others));
  Dims shape = dims_pick(shape_of(x), VIEW(order));
  Dims back = dims_inverse(VIEW(order));
  const Value *sums = build_reshape(b, build_segment_sum(b, node, updates, segments, count), VIEW(shape));
  sums = build_transpose(b, sums, VIEW(back));
  return rewrite_replace(rewriter, result(node, 0), is_splat_of(x, 0) ? sums : build_binary(b, OP_ADD, x, sums));
}

/* Sums of counts stay as they are, so that an export can do them in integers. */
static bool raise_sum(Rewriter *rewriter, const Node *node) {
  const bool *is_data = rewriter->context;
  if (node->op == OP_WHILE || node->op == OP_CASE) return rewrite_each_region(rewriter, node, raise_sums);
  if (!makes_model_floats(node)) return false;
  if (node->op == OP_REDUCE_WINDOW) return is_data[operand(node, 0)->id] && raise_running_sum(rewriter, node);
  return node->op == OP_SCATTER && is_data[operand(node, 2)->id] && raise_scatter_add(rewriter, node);
}

const Region *raise_sums(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, raise_sum, find_float_data(arena, region));
}
