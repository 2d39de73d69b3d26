/* Finds shapes of rank 4 at most under which QNN's broadcasting gives each operand the repeats that it needs. */
#include "lower/channel_groups.h"
#include "lower/channels.h"
#include "lower/pixel_blocks.h"
#include "lower/rows.h"
#include "lower/tiling.h"

enum { WIDE_CHANNELS = 8 };

/* The axes of a broadcasting op's tensors. An axis's kind has a bit for each operand that repeats along it. */
typedef struct {
  Dims sizes, kinds;
} BroadcastAxes;

static BroadcastAxes stored_axes(const Layout *operands, int count, Ints extent, Ints order) {
  BroadcastAxes axes = {0};
  FOR_EACH (axis, order) {
    if (extent.at[axis] == 1) continue;
    uint64_t kind = 0;
    for (int i = 0; i < count; i++) {
      if (operands[i].extent.at[axis] == 1) kind |= 1U << (unsigned)i;
    }
    dims_push(&axes.sizes, extent.at[axis]);
    dims_push(&axes.kinds, (int64_t)kind);
  }
  return axes;
}

/* Merges neighbours of one kind, outermost first, while there are more than `rank` axes. */
static BroadcastAxes merged_down_to(const BroadcastAxes *axes, int rank) {
  BroadcastAxes merged = {0};
  for (int i = 0, left = axes->sizes.count; i < axes->sizes.count; i++) {
    if (left > rank && i > 0 && axes->kinds.at[i] == axes->kinds.at[i - 1]) {
      merged.sizes.at[merged.sizes.count - 1] *= axes->sizes.at[i];
      left--;
    } else {
      dims_push(&merged.sizes, axes->sizes.at[i]);
      dims_push(&merged.kinds, axes->kinds.at[i]);
    }
  }
  return merged;
}

/* Splits the axes anew as `shape`, if none of its axes would mix kinds. */
static bool adopt_shape(BroadcastAxes *axes, Ints shape) {
  BroadcastAxes runs = merged_down_to(axes, 0);
  BroadcastAxes adopted = {dims_from(shape)};
  int run = 0;
  FOR_EACH (size, shape) {
    if (size != 1 && (run == runs.sizes.count || runs.sizes.at[run] % size)) return false;
    dims_push(&adopted.kinds, size == 1 ? 0 : runs.kinds.at[run]);
    if (size == 1) continue;
    runs.sizes.at[run] /= size;
    if (runs.sizes.at[run] == 1) run++;
  }
  if (run < runs.sizes.count) return false;
  *axes = adopted;
  return true;
}

/* On a matrix some ops cost up to ten times more, and so does any op with a number for each row. */
static void prefer_images(Lowering *l, QnnOp op, BroadcastAxes *axes) {
  if (!axes->sizes.count) return;
  BroadcastAxes runs = merged_down_to(axes, 0);
  bool is_by_row = runs.sizes.count == 2 && (uint64_t)runs.kinds.at[1] & ~(uint64_t)runs.kinds.at[0];
  if (!is_by_row && !qnn_op_is(op, QOP_PREFERS_IMAGES)) return;
  Dims shape =
      shape_for_rows(l, VIEW(axes->sizes), is_by_row ? runs.sizes.at[1] : axes->sizes.at[axes->sizes.count - 1]);
  adopt_shape(axes, VIEW(shape));
}

/* [batch, 1, length, channels] times [batch, 1, 1, channels]  ->  the same with the batch as the rows of one image */
static void stack_narrow_sequences(QnnOp op, BroadcastAxes *axes) {
  const int64_t *sizes = axes->sizes.at;
  if (op != QOP_MULTIPLY || axes->sizes.count != NPU_RANK) return;
  if (sizes[1] == 1 && sizes[3] < WIDE_CHANNELS && axes->kinds.at[2] && !axes->kinds.at[0] && !axes->kinds.at[3])
    adopt_shape(axes, INTS(1, sizes[0], sizes[2], sizes[3]));
}

/* Whether `x` is a batch of images and `y` a matrix of the same rows. The HTP holds a matrix as one image, so a
 * residual stream that stayed one would be laid out anew on the way into and out of each layer. */
static bool is_batch_beside_matrix(const Emitter *e, Layout x, Layout y) {
  if (x.stored || y.stored || !ints_equal(x.order, y.order)) return false;
  Ints shape = tensor_shape(e, x.tensor);
  return shape.count == NPU_RANK && shape.at[0] > 1 && tensor_shape(e, y.tensor).count < NPU_RANK &&
         width_of(e, y.tensor) == shape.at[3];
}

/* The operand whose layout the others follow: the largest. Of those, one that is in the graph already, and then one
 * that has the channels last. */
static Layout leading_operand(const Lowering *l, const Layout *operands, int count) {
  Layout best = operands[0];
  for (int i = 1; i < count; i++) {
    int64_t gain = ints_product(operands[i].extent) - ints_product(best.extent);
    bool suits_better = best.stored || (has_channels_last(l, operands[i]) && !has_channels_last(l, best)) ||
                        is_batch_beside_matrix(&l->emitter, operands[i], best);
    if (gain > 0 || (gain == 0 && !operands[i].stored && suits_better)) best = operands[i];
  }
  return best;
}

/* If `x` has a number for each group of the leader's channels, as for each head, gives it one for each channel. */
static Layout spread_over_groups(Lowering *l, Layout x, Layout leader) {
  BroadcastAxes axes = stored_axes(&x, 1, leader.extent, leader.order);
  BroadcastAxes runs = merged_down_to(&axes, 0);
  bool is_float = x.stored ? dtype_is_float(dtype_of(x.stored)) && !x.stored->is_constant
                           : tensor_type(&l->emitter, x.tensor) == QNN_FLOAT16;
  for (int axis = 0; axis < x.extent.count; axis++) is_float &= x.extent.at[axis] <= leader.extent.at[axis];
  if (leader.stored || !is_float || runs.sizes.count != 2 || !runs.kinds.at[1]) return x;
  Dims shape = dims_from(tensor_shape(&l->emitter, leader.tensor));
  shape.at[shape.count - 1] = channel_groups(l, leader.tensor, runs.sizes.at[1]);
  if (!shape.at[shape.count - 1]) return x;
  QnnTensorId numbers = arrange_layout(l, x, x.extent, leader.order, VIEW(shape));
  return layout_of_tensor(l, repeat_each_channel(l, numbers, runs.sizes.at[1]), leader.extent, leader.order);
}

/* The last axes in `order` that are best kept as one axis of channels, or none. They are those that the leader's tensor
 * has merged. In an outer sum such as rows[..., :, None] + columns[..., None, :], they are the two short ones. */
static Dims merged_channel_axes(const Lowering *l, Layout leader, Ints extent) {
  enum { SHORT_AXIS = 64 };
  int64_t elements = ints_product(extent);
  bool is_outer = ints_product(leader.extent) < elements;
  if (leader.stored && !is_outer) return (Dims){0};
  Dims axes = {0};
  int64_t width = 1;
  for (int i = leader.order.count - 1; i >= 0; i--) {
    int64_t axis = leader.order.at[i];
    if (extent.at[axis] == 1) continue;
    if (is_outer && extent.at[axis] > SHORT_AXIS) break;
    dims_push(&axes, axis);
    width *= extent.at[axis];
    bool is_whole = is_outer ? axes.count == 2 && ints_product(leader.extent) * SHORT_AXIS >= elements &&
                                   (leader.extent.at[axes.at[0]] == 1) != (leader.extent.at[axis] == 1)
                             : width == width_of(&l->emitter, leader.tensor);
    if (is_whole) return axes.count > 1 && can_pick_channels(l, elements / width, width) ? axes : (Dims){0};
  }
  return (Dims){0};
}

static bool is_constant(Layout x) {
  return x.stored && x.stored->is_constant;
}

/* If `x` repeats along only some of `axes`, the innermost first, repeats it along those. So the sines of rotary angles,
 * which all heads share, get an entry for each channel. */
static Layout spread_over_channels(Lowering *l, Layout x, Ints axes, Ints extent, Ints order) {
  enum { LARGEST_CONSTANT = 1 << 21 };
  Dims spread = dims_from(x.extent);
  FOR_EACH (axis, axes) spread.at[axis] = extent.at[axis];
  Dims sizes = dims_pick(x.extent, axes);
  int64_t width = ints_product(VIEW(sizes));
  int64_t rows = ints_product(x.extent) / width;
  int64_t channels = ints_product(VIEW(spread)) / rows;
  if (width == 1 || width == channels) return x;
  if (is_constant(x)) {
    if (rows * channels > LARGEST_CONSTANT) return x;
    Builder *b = &l->prelude;
    Dims from = dims_pick(x.extent, x.order);
    Dims to = dims_pick(VIEW(spread), x.order);
    Dims all = dims_iota(to.count);
    x.stored = build_broadcast(b, build_reshape(b, x.stored, VIEW(from)), VIEW(all), VIEW(to));
    x.extent = ints_copy(b->arena, VIEW(spread));
    return x;
  }
  bool is_float = x.stored ? dtype_is_float(dtype_of(x.stored)) : tensor_type(&l->emitter, x.tensor) == QNN_FLOAT16;
  if (!is_float || !can_pick_channels(l, rows, width)) return x;
  int64_t *picks = NEW_ARRAY(l->emitter.arena, int64_t, channels);
  int64_t step = 1;
  int64_t own_step = 1;
  FOR_EACH (axis, axes) {
    for (int64_t i = 0; i < channels; i++) picks[i] += i / step % x.extent.at[axis] * own_step;
    step *= extent.at[axis];
    own_step *= x.extent.at[axis];
  }
  QnnTensorId picked = pick_channels(l, as_rows(l, x, x.extent, order, width), (Ints){(int)channels, picks});
  return layout_of_tensor(l, picked, VIEW(spread), order);
}

/* Where no operand but a constant has all axes, as in pixels times channels, the result may get its channels last for
 * nothing. A constant can be stored in any order. */
static Ints order_for_outer_op(Lowering *l, const Layout *operands, int count, Layout leader) {
  if (l->channel_axis == NO_CHANNEL_AXIS || l->channel_axis >= leader.order.count) return leader.order;
  Dims order = is_constant(leader) ? dims_iota(leader.order.count) : dims_from(leader.order);
  Dims wished = {0};
  FOR_EACH (axis, order) {
    if (axis != l->channel_axis) dims_push(&wished, axis);
  }
  dims_push(&wished, l->channel_axis);
  for (int i = 0; i < count; i++) {
    if (!is_constant(operands[i]) && !is_stored_in(operands[i], VIEW(wished))) return leader.order;
  }
  return ints_copy(l->emitter.arena, VIEW(wished));
}

/* x op a constant for each channel, where the tensor of `x` has a few pixels side by side. Otherwise NO_TENSOR. */
static QnnTensorId combine_with_each_pixel(Lowering *l, QnnOp op, Layout x, Layout constant) {
  Emitter *e = &l->emitter;
  if (x.stored || !is_constant(constant) || !x.order.count) return NO_TENSOR;
  int64_t last = x.order.at[x.order.count - 1];
  int64_t channels = x.extent.at[last];
  int64_t width = width_of(e, x.tensor);
  bool is_by_channel =
      channels > 1 && constant.extent.at[last] == channels && ints_product(constant.extent) == channels;
  bool has_pixels = tensor_shape(e, x.tensor).count == NPU_RANK && width > channels && width % channels == 0;
  if (!is_by_channel || !has_pixels || !can_pick_channels(l, rows_of(e, x.tensor), width)) return NO_TENSOR;
  QnnTensorId vector = arrange_layout(l, constant, constant.extent, constant.order, INTS(1, 1, 1, channels));
  return emit_like(e, op, IDS(x.tensor, for_each_pixel(l, e, vector, width / channels)), NO_PARAMS);
}

Layout combine(Lowering *l, QnnOp op, const Layout *given, int count, QnnType type) {
  QnnTensorId by_pixel =
      count == 2 && type == QNN_FLOAT16 ? combine_with_each_pixel(l, op, given[0], given[1]) : NO_TENSOR;
  if (by_pixel != NO_TENSOR) return layout_of_tensor(l, by_pixel, given[0].extent, given[0].order);
  Layout leader = leading_operand(l, given, count);
  Dims extent = dims_from(leader.extent);
  for (int i = 0; i < count; i++) {
    for (int axis = 0; axis < extent.count; axis++) extent.at[axis] = MAX(extent.at[axis], given[i].extent.at[axis]);
  }
  if (!ints_equal(leader.extent, VIEW(extent)) || is_constant(leader))
    leader.order = order_for_outer_op(l, given, count, leader);
  Dims channel_axes = merged_channel_axes(l, leader, VIEW(extent));
  Layout operands[MOST_OPERANDS];
  for (int i = 0; i < count; i++) {
    operands[i] = spread_over_groups(l, given[i], leader);
    operands[i] = spread_over_channels(l, operands[i], VIEW(channel_axes), VIEW(extent), leader.order);
  }
  if (!ints_equal(leader.extent, VIEW(extent)) && channel_axes.count) {
    Ints order = leader.order;
    leader = leading_operand(l, operands, count);
    leader.order = order;
  }
  BroadcastAxes axes = stored_axes(operands, count, VIEW(extent), leader.order);
  if (leader.stored || !adopt_shape(&axes, tensor_shape(&l->emitter, leader.tensor))) {
    axes = merged_down_to(&axes, NPU_RANK);
  }
  prefer_images(l, op, &axes);
  if (is_for_htp(l->target) && must_avoid(l->target, FAULT_NARROW_SEQUENCES, IN_ANY)) stack_narrow_sequences(op, &axes);
  bool broadcasts = axes.sizes.count > 0 && axes.sizes.count <= NPU_RANK;
  if (!broadcasts) axes.sizes = shape_within_rank(VIEW(axes.sizes), NPU_RANK);
  QnnTensorId inputs[MOST_OPERANDS];
  for (int i = 0; i < count; i++) {
    Dims shape = axes.sizes;
    for (int axis = 0; broadcasts && axis < shape.count; axis++) {
      if ((uint64_t)axes.kinds.at[axis] >> (unsigned)i & 1U) shape.at[axis] = 1;
    }
    inputs[i] =
        arrange_layout(l, operands[i], broadcasts ? operands[i].extent : VIEW(extent), leader.order, VIEW(shape));
  }
  QnnTensorId y = emit(&l->emitter, op, (Ids){count, inputs}, NO_PARAMS, type, VIEW(axes.sizes));
  return layout_of_tensor(l, y, VIEW(extent), leader.order);
}
