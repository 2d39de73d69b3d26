#include "passes/quantized/blocks.h"

#include "passes/box.h"
#include "passes/match.h"

static int64_t lcm(int64_t a, int64_t b) {
  return a / MAX(ints_gcd(a, b), 1) * b;
}

const Value *blocks_refined(Builder *b, const Value *blocks, Ints counts) {
  Dims repeated = {0};
  Dims axes = {0};
  FOR_EACH (count, shape_of(blocks)) {
    int64_t wanted = counts.at[count_index];
    dims_push(&axes, repeated.count);
    dims_append(&repeated, count == 1 || count == wanted ? INTS(wanted) : INTS(count, wanted / count));
  }
  return build_reshape(b, build_broadcast(b, blocks, VIEW(axes), VIEW(repeated)), counts);
}

static const Value *refined_along(Builder *b, const Value *blocks, int axis, int64_t count) {
  Dims counts = dims_from(shape_of(blocks));
  counts.at[axis] = count;
  return blocks_refined(b, blocks, VIEW(counts));
}

const Value *blocks_combined(Builder *b, Op op, const Value *x, const Value *y) {
  Dims counts = {0};
  FOR_EACH (count, shape_of(x)) dims_push(&counts, lcm(count, shape_of(y).at[count_index]));
  return build_binary(b, op, blocks_refined(b, x, VIEW(counts)), blocks_refined(b, y, VIEW(counts)));
}

/* ---- Reshapes. A run is the fewest neighbouring axes that have a counterpart in the other shape. */

/* How many neighbours in row-major order share an entry, within a run of `sizes` that has `counts` of blocks. */
static int64_t shared_length(Ints sizes, Ints counts) {
  int64_t length = 1;
  for (int axis = sizes.count - 1; axis >= 0; axis--) {
    length *= sizes.at[axis] / counts.at[axis];
    if (counts.at[axis] > 1) break;
  }
  return length;
}

/* The longest part of `length` that is a whole number of inner axes, times a divisor of the next. */
static int64_t fitted_length(Ints sizes, int64_t length) {
  int64_t fitted = 1;
  for (int axis = sizes.count - 1; axis >= 0; axis--) {
    int64_t part = ints_gcd(length / fitted, sizes.at[axis]);
    fitted *= part;
    if (part < sizes.at[axis]) break;
  }
  return fitted;
}

/* Appends the counts of blocks at which each holds `length` neighbours. */
static void append_counts(Dims *counts, Ints sizes, int64_t length) {
  Dims own = dims_from(sizes);
  for (int axis = sizes.count - 1; axis >= 0; axis--) {
    int64_t part = MIN(length, sizes.at[axis]);
    own.at[axis] /= part;
    length /= part;
  }
  dims_append(counts, VIEW(own));
}

static const Value *reshaped(Builder *b, const Value *blocks, Ints from, Ints to) {
  Dims from_counts = {0};
  Dims to_counts = {0};
  while (from_counts.count < from.count || to_counts.count < to.count) {
    int i = MIN(from_counts.count + 1, from.count);
    int j = MIN(to_counts.count + 1, to.count);
    while (ints_product(ints_range(from, 0, i)) != ints_product(ints_range(to, 0, j))) {
      if (ints_product(ints_range(from, 0, i)) < ints_product(ints_range(to, 0, j))) {
        i++;
      } else {
        j++;
      }
    }
    Ints from_run = ints_range(from, from_counts.count, i);
    Ints to_run = ints_range(to, to_counts.count, j);
    int64_t length = shared_length(from_run, ints_range(shape_of(blocks), from_counts.count, i));
    while (fitted_length(from_run, length) != fitted_length(to_run, length))
      length = ints_gcd(fitted_length(from_run, length), fitted_length(to_run, length));
    length = fitted_length(from_run, length);
    append_counts(&from_counts, from_run, length);
    append_counts(&to_counts, to_run, length);
  }
  return build_reshape(b, blocks_refined(b, blocks, VIEW(from_counts)), VIEW(to_counts));
}

/* ---- The other moves */

static const Value *broadcast(Builder *b, const Node *node, const Value *blocks) {
  Ints axes = node_ints(node, ATTR_AXES);
  Dims counts = dims_filled(rank_of(result(node, 0)), 1);
  FOR_EACH (axis, axes) counts.at[axis] = shape_of(blocks).at[axis_index];
  return build_broadcast(b, blocks, axes, VIEW(counts));
}

static const Value *sliced(Builder *b, const Node *node, const Value *blocks) {
  Box box = box_of_slice(node);
  FOR_EACH (size, shape_of(operand(node, 0))) {
    int axis = size_index;
    int64_t count = shape_of(blocks).at[axis];
    if (count == 1) continue;
    int64_t block =
        box.strides.at[axis] > 1 ? 1 : ints_gcd(size / count, ints_gcd(box.starts.at[axis], box.sizes.at[axis]));
    blocks = build_strided_slice(b, refined_along(b, blocks, axis, size / block), axis, box.starts.at[axis] / block,
                                 box.sizes.at[axis] / block, box.strides.at[axis]);
  }
  return blocks;
}

static const Value *padded(Builder *b, const Node *node, const Value *blocks) {
  Dims from = dims_from(shape_of(blocks));
  Dims to = from;
  for (int axis = 0; axis < from.count; axis++) {
    if (!node_ints(node, ATTR_LOW).at[axis] && !node_ints(node, ATTR_HIGH).at[axis] &&
        !node_ints(node, ATTR_INTERIOR).at[axis])
      continue;
    from.at[axis] = shape_of(operand(node, 0)).at[axis];
    to.at[axis] = shape_of(result(node, 0)).at[axis];
  }
  Values operands = VALUES(blocks_refined(b, blocks, VIEW(from)), build_splat(b, (Type){DT_F32}, 0));
  return build_op(b, OP_PAD, operands, node->attrs, (Type){DT_F32, VIEW(to)});
}

bool blocks_can_follow(const Node *move) {
  if (move->op == OP_PAD) return is_splat_of(operand(move, 1), 0);
  return op_is_view(move->op) || move->op == OP_SLICE || move->op == OP_REVERSE;
}

const Value *blocks_moved(Builder *b, const Node *move, const Value *blocks) {
  switch (move->op) {
    case OP_RESHAPE: return reshaped(b, blocks, shape_of(operand(move, 0)), shape_of(result(move, 0)));
    case OP_TRANSPOSE: return build_transpose(b, blocks, node_ints(move, ATTR_PERMUTATION));
    case OP_BROADCAST: return broadcast(b, move, blocks);
    case OP_SLICE: return sliced(b, move, blocks);
    case OP_PAD: return padded(b, move, blocks);
    default: return build_op(b, OP_REVERSE, VALUES(blocks), move->attrs, blocks->type);
  }
}

const Value *blocks_joined(Builder *b, const Node *concatenate, Values blocks) {
  int axis = (int)node_int(concatenate, ATTR_AXIS);
  Dims counts = dims_filled(rank_of(result(concatenate, 0)), 1);
  int64_t block = 0; /* along the axis */
  FOR_EACH (part, blocks) {
    FOR_EACH (count, shape_of(part)) counts.at[count_index] = lcm(counts.at[count_index], count);
    block = ints_gcd(shape_of(operand(concatenate, part_index)).at[axis] / shape_of(part).at[axis], block);
  }
  Values parts = {0};
  FOR_EACH (part, blocks) {
    counts.at[axis] = shape_of(operand(concatenate, part_index)).at[axis] / MAX(block, 1);
    PUSH(b->arena, parts, blocks_refined(b, part, VIEW(counts)));
  }
  return build_concatenate(b, parts, axis);
}

const Value *blocks_of_constant(Builder *b, const Value *constant) {
  const Node *node = constant->node;
  if (op_is_view(node->op) && rank_of(operand(node, 0)) <= MAX_RANK / 2)
    return blocks_moved(b, node, blocks_of_constant(b, operand(node, 0)));
  if (node->op != OP_CONVERT) return build_convert(b, constant, DT_F32);
  const Value *exact = blocks_of_constant(b, operand(node, 0));
  return build_convert(b, build_convert(b, exact, dtype_of(constant)), DT_F32);
}
