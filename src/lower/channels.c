/* Wishes flow backward, from the ops that need an order through those that take any. Each weighs what a transpose would
 * have to move, and where two meet, the heavier one wins. */
#include "lower/channels.h"

#include "ir/access.h"
#include "passes/match.h"

/* The channels are a dimension and not an axis, since a reshape may hide them inside one for a while. */
typedef struct {
  StridedDim channels;
  double weight;
} Wish;

static void add_wish(Wish *wishes, const Value *value, Wish wish) {
  Wish *held = &wishes[value->id];
  if (wish.channels.size < 2 || wish.channels.stride == 0) return;
  if (held->channels.stride == wish.channels.stride) wish.weight += held->weight;
  if (wish.weight > held->weight) *held = wish;
}

static void wish_for_axis(Wish *wishes, const Value *value, int64_t axis, double weight) {
  if (axis == NO_CHANNEL_AXIS) return;
  StridedDim channels = {shape_of(value).at[axis], dims_strides(shape_of(value)).at[axis]};
  add_wish(wishes, value, (Wish){channels, weight});
}

static int64_t last_long_axis(const Value *value, Ints axes) {
  int64_t last = NO_CHANNEL_AXIS;
  FOR_EACH (axis, axes) {
    if (shape_of(value).at[axis] > 1) last = MAX(last, axis);
  }
  return last;
}

static void wish_for_last_of(Wish *wishes, const Value *value, Ints axes) {
  wish_for_axis(wishes, value, last_long_axis(value, axes), (double)elements_of(value));
}

static int axis_of_wish(const Value *value, Wish wish) {
  if (wish.weight == 0) return NO_CHANNEL_AXIS;
  Dims places = dims_strides(shape_of(value));
  int axis = 0;
  while (places.at[axis] > wish.channels.stride) axis++;
  return axis;
}

/* Where the move scatters the channels, as a shuffle does, their longest piece stands for them. */
static void wish_through_view(Wish *wishes, const Node *view, Wish wish) {
  Access move;
  Access pieces = {0};
  if (!access_of_move(view, &move) || !access_push_through(&pieces, wish.channels, &move)) return;
  StridedDim longest = {0};
  FOR_EACH (piece, pieces) {
    if (piece.stride != 0 && piece.size > longest.size) longest = piece;
  }
  add_wish(wishes, operand(view, 0), (Wish){longest, wish.weight});
}

static void wish_for_operands(Wish *wishes, const Node *node) {
  const Value *y = result(node, 0);
  Wish own = wishes[y->id];
  if (node->op == OP_CONVOLUTION) {
    wish_for_last_of(wishes, operand(node, 0), INTS(node_ints(node, ATTR_INPUT_LAYOUT).at[1]));
  } else if (node->op == OP_DOT) {
    FOR_EACH (value, node->operands) { /* a matmul of two activations takes either one transposed */
      if (other_operand(node, value)->is_constant)
        wish_for_last_of(wishes, value, dot_side(node, value_index).contracting);
    }
  } else if (node->op == OP_SOFTMAX || node->op == OP_LOG_SOFTMAX) {
    FOR_EACH (value, node->operands) wish_for_last_of(wishes, value, INTS(node_int(node, ATTR_AXIS)));
  } else if ((node->op == OP_LAYER_NORM || node->op == OP_RMS_NORM) && node_ints(node, ATTR_AXES).count == 1) {
    wish_for_last_of(wishes, operand(node, 0), node_ints(node, ATTR_AXES));
  } else if (own.weight > 0 && op_is_view(node->op)) {
    wish_through_view(wishes, node, own);
  } else if (own.weight > 0) { /* most other ops keep their operands' axes */
    FOR_EACH (value, node->operands) {
      if (ints_equal(shape_of(value), shape_of(y))) {
        add_wish(wishes, value, own);
      } else if (rank_of(value) == rank_of(y)) {
        wish_for_axis(wishes, value, axis_of_wish(y, own), own.weight);
      }
    }
  }
}

const int *find_channel_axes(Arena *arena, const Region *region) {
  Wish *wishes = NEW_ARRAY(arena, Wish, region->value_count);
  int *axes = NEW_ARRAY(arena, int, region->value_count);
  FOR_EACH (value, region->results) { /* which leave in row-major order */
    Dims all = dims_iota(rank_of(value));
    wish_for_last_of(wishes, value, VIEW(all));
  }
  for (int i = region->nodes.count - 1; i >= 0; i--) {
    const Node *node = region->nodes.at[i];
    if (!result(node, 0)->is_constant) wish_for_operands(wishes, node);
    FOR_EACH (value, node->results) axes[value->id] = axis_of_wish(value, wishes[value->id]);
  }
  FOR_EACH (param, region->params) axes[param->id] = axis_of_wish(param, wishes[param->id]);
  return axes;
}
