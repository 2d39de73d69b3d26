/* Slice, concatenate, pad and resample. Each works on one axis at a time, so that any rank fits. */
#include "lower/channel_groups.h"
#include "lower/images.h"
#include "lower/legalize/legalize.h"
#include "lower/lowering.h"
#include "passes/match.h"

AxisSpan find_span(Lowering *l, QnnTensorId x, int64_t outer, int64_t size, bool must_be_exact) {
  Ints shape = tensor_shape(&l->emitter, x);
  int64_t before = 1;
  for (int axis = 0; axis < shape.count; before *= shape.at[axis++]) {
    int64_t found = shape.at[axis];
    bool fits = must_be_exact ? found == size : found % size == 0 && (found > 1 || axis == shape.count - 1);
    if (before == outer && fits) return (AxisSpan){x, axis, found / size};
  }
  int64_t inner = before / outer / size;
  if (inner == 1) return (AxisSpan){emit_reshape(&l->emitter, x, INTS(outer, size)), 1, 1};
  return (AxisSpan){emit_reshape(&l->emitter, x, INTS(outer, size, inner)), 1, 1};
}

/* The entries from `first` to `end` of a Concat along the span's axis, from the parts that hold them; or NO_TENSOR.
 * Qualcomm's compiler would copy the whole, and for rows that fill no blocks at a thousand times the usual cost. */
static QnnTensorId slice_of_parts(Emitter *e, AxisSpan span, int64_t first, int64_t end) {
  QnnTensorId whole = before_reshapes(e, span.tensor);
  const QnnNode *maker = tensor_maker(e, whole);
  if (!node_is(maker, QOP_CONCAT) || tensor_type(e, whole) != QNN_FLOAT16) return NO_TENSOR;
  QnnNode concat = *maker; /* emitting may move the nodes */
  int axis = (int)param_named(maker, "axis").scalar;
  Ints joined = tensor_shape(e, whole);
  Dims shape = dims_from(tensor_shape(e, span.tensor));
  if (joined.at[axis] != shape.at[span.axis] ||
      ints_product(ints_range(joined, 0, axis)) != ints_product(ints_range(VIEW(shape), 0, span.axis)))
    return NO_TENSOR;
  LIST(QnnTensorId) pieces = {0};
  int64_t offset = 0;
  FOR_EACH (part, concat.inputs) {
    if (e->graph.tensors.at[part].role == QNN_STATIC) return NO_TENSOR; /* see FAULT_CONSTANT_CONCAT */
    int64_t size = tensor_shape(e, part).at[axis];
    int64_t from = MAX(first - offset, 0);
    int64_t to = MIN(end - offset, size);
    if (from < to) PUSH(e->arena, pieces, slice_span(e, (AxisSpan){part, axis, 1}, from, to - from, 1));
    offset += size;
  }
  shape.at[span.axis] = end - first;
  return emit_reshape(e, emit_concat(e, IDS_OF(pieces), axis), VIEW(shape));
}

QnnTensorId slice_span(Emitter *e, AxisSpan span, int64_t start, int64_t count, int64_t stride) {
  Dims shape = dims_from(tensor_shape(e, span.tensor));
  if (count * span.step == shape.at[span.axis]) return span.tensor;
  QnnTensorId parts = stride == 1 ? slice_of_parts(e, span, start * span.step, (start + count) * span.step) : NO_TENSOR;
  if (parts != NO_TENSOR) return parts;
  Dims ranges = {0};
  for (int axis = 0; axis < shape.count; axis++) {
    int64_t limit = start + (count - 1) * stride + 1;
    dims_append(&ranges,
                axis == span.axis ? INTS(start * span.step, limit * span.step, stride) : INTS(0, shape.at[axis], 1));
  }
  shape.at[span.axis] = count * span.step;
  return emit(e, QOP_STRIDED_SLICE, IDS(span.tensor), PARAMS(table_param(e, "ranges", QNN_INT32, VIEW(ranges), 3)),
              tensor_type(e, span.tensor), VIEW(shape));
}

/* A slice that skips rows or columns of an image costs many times what a convolution does. Its kernel spans the
 * stride, to avoid FAULT_LONG_STRIDE. */
static QnnTensorId subsample(Lowering *l, AxisSpan span, int64_t start, int64_t count, int64_t stride) {
  Emitter *e = &l->emitter;
  Builder *b = &l->prelude;
  Dims shape = dims_from(tensor_shape(e, span.tensor));
  int64_t first = start < stride ? 0 : start;
  int64_t length = MIN(count * stride, shape.at[span.axis] - first);
  QnnTensorId x = length == shape.at[span.axis] ? span.tensor : slice_span(e, span, first, length, 1);
  const Value *kernel = pad_axis(b, build_splat(b, (Type){DT_F32, INTS(1, shape.at[3])}, 1),
                                 build_splat(b, (Type){DT_F32}, 0), 0, start - first, stride - 1 - (start - first), 0);
  Dims window = dims_filled(2, 1);
  Dims padding = dims_filled(4, 0);
  window.at[span.axis - 1] = stride;
  padding.at[2 * span.axis - 1] = count * stride - length;
  shape.at[span.axis] = count;
  return emit(e, QOP_DEPTHWISE_CONV,
              IDS(before_convolution(l, x, window.at[0]),
                  bring_in(l, kernel, INTS(window.at[0], window.at[1], 1, shape.at[3]))),
              PARAMS(list_param(e, "stride", VIEW(window)), table_param(e, "pad_amount", QNN_UINT32, VIEW(padding), 2)),
              QNN_FLOAT16, VIEW(shape));
}

/* On one channel, that convolution is often wrong from a stride of 3 on. */
static bool can_subsample(const Lowering *l, AxisSpan span, int64_t stride) {
  enum { LONGEST_NARROW_WINDOW = 8 };
  Ints shape = tensor_shape(&l->emitter, span.tensor);
  if (stride == 1 || shape.count != NPU_RANK || (span.axis != 1 && span.axis != 2)) return false;
  bool is_at_risk = (shape.at[3] == 1 && stride > 2) || (shape.at[3] <= FEW_CHANNELS && stride > LONGEST_NARROW_WINDOW);
  return !is_at_risk || !must_avoid(l->target, FAULT_FEW_CHANNELS, l->numbers);
}

/* One head of [tokens, heads, features] is cut from [tokens, heads * features]. A slice of [tokens, 1, features] would
 * cost the products after it six times their price. */
static AxisSpan as_channels_if_one_head(Emitter *e, AxisSpan span, int64_t tokens, int64_t count) {
  enum { FEWEST_TOKENS = 16, MOST_HEADS = 48 };
  Ints shape = tensor_shape(e, span.tensor);
  int64_t features = shape.at[shape.count - 1];
  bool is_one_head = span.axis == shape.count - 2 && count * span.step == 1 && span.axis > 0 &&
                     shape.at[span.axis - 1] == tokens && tokens >= FEWEST_TOKENS && features % BLOCK_DEPTH == 0 &&
                     shape.at[span.axis] <= MOST_HEADS;
  if (!is_one_head) return span;
  return (AxisSpan){emit_reshape(e, span.tensor, INTS(tokens, shape.at[span.axis] * features)), 1, features};
}

/* Reads `x` as [outer, size, inner], and cuts the middle. */
static QnnTensorId slice_middle(Lowering *l, QnnTensorId x, int64_t outer, int64_t size, Stretch taken) {
  Emitter *e = &l->emitter;
  QnnTensorId picked = slice_within_groups(l, x, outer, size, taken);
  if (picked != NO_TENSOR) return picked;
  AxisSpan span = as_channels_if_one_head(e, find_span(l, x, outer, size, taken.stride > 1), outer, taken.count);
  bool skips_pixels = can_subsample(l, span, taken.stride);
  bool is_float = l->numbers == IN_FLOATS && tensor_type(e, x) == QNN_FLOAT16;
  return skips_pixels && is_float ? subsample(l, span, taken.start, taken.count, taken.stride)
                                  : slice_span(e, span, taken.start, taken.count, taken.stride);
}

void lower_slice(Lowering *l, const Node *node) {
  Layout layout = layout_of(l, operand(node, 0));
  QnnTensorId x = arrange_layout(l, layout, layout.extent, layout.order, NO_INTS);
  Dims extent = dims_from(layout.extent);
  int64_t outer = 1;
  FOR_EACH (axis, layout.order) {
    int64_t count = shape_of(result(node, 0)).at[axis];
    if (count < extent.at[axis]) {
      int64_t stride = count > 1 ? node_ints(node, ATTR_STRIDES).at[axis] : 1;
      x = slice_middle(l, x, outer, extent.at[axis], (Stretch){node_ints(node, ATTR_STARTS).at[axis], count, stride});
      extent.at[axis] = count;
    }
    outer *= extent.at[axis];
  }
  l->layouts[result(node, 0)->id] = layout_of_tensor(l, x, VIEW(extent), layout.order);
}

/* The part whose order the others follow: one that is in the graph already, has the channels last, and is large. */
static const Value *leading_part(const Lowering *l, const Node *concatenate) {
  const Value *leader = operand(concatenate, 0);
  if (looks_like_a_cache(concatenate)) return leader;
  FOR_EACH (part, concatenate->operands) {
    Layout mine = layout_of(l, part);
    Layout held = layout_of(l, leader);
    bool are_alike = has_channels_last(l, mine) == has_channels_last(l, held);
    bool is_better = are_alike ? elements_of(part) > elements_of(leader) : has_channels_last(l, mine);
    if (!mine.stored && (held.stored || is_better)) leader = part;
  }
  return leader;
}

/* Several of those are joined as a batch. As one tall image they may cost a thousand times more. */
static bool is_one_image(Ints shape) {
  return shape.count == NPU_RANK && shape.at[0] == 1 && MIN(shape.at[1], shape.at[2]) > 1;
}

void lower_concatenate(Lowering *l, const Node *node) {
  Emitter *e = &l->emitter;
  int axis = (int)node_int(node, ATTR_AXIS);
  const Value *leader = leading_part(l, node);
  Ints order = layout_of(l, leader).order;
  int64_t outer = size_of_axes(leader, ints_range(order, 0, ints_find(order, axis)));
  QnnTensorId x = arrange(l, leader, order, NO_INTS);
  QnnTensorId picked = join_within_groups(l, x, outer, node, order);
  if (picked != NO_TENSOR) {
    define_result(l, node, picked, order);
    return;
  }
  bool stacks_images = outer == 1 && shape_of(leader).at[axis] == 1 && is_one_image(tensor_shape(e, x));
  AxisSpan span = stacks_images ? (AxisSpan){x, 0, 1} : find_span(l, x, outer, shape_of(leader).at[axis], false);
  Dims shape = dims_from(tensor_shape(e, span.tensor));
  LIST(QnnTensorId) parts = {0};
  FOR_EACH (part, node->operands) {
    shape.at[span.axis] = shape_of(part).at[axis] * span.step;
    PUSH(e->arena, parts, arrange(l, part, order, VIEW(shape)));
  }
  define_result(l, node, after_concatenation(l, node, emit_concat(e, IDS_OF(parts), span.axis)), order);
}

/* Legalization leaves a pad only where FAULT_PAD_VALUE need not be avoided, and only one that QNN's op can do. */
void lower_pad(Lowering *l, const Node *node) {
  Emitter *e = &l->emitter;
  const Value *x = operand(node, 0);
  Ints order = layout_of(l, x).order;
  Dims from = dims_pick(shape_of(x), order);
  Dims to = dims_pick(shape_of(result(node, 0)), order);
  Dims amounts = {0};
  FOR_EACH (axis, order)
    dims_append(&amounts, INTS(node_ints(node, ATTR_LOW).at[axis], node_ints(node, ATTR_HIGH).at[axis]));
  double fill = 0;
  (void)match_splat(operand(node, 1), &fill);
  Params params =
      PARAMS(scalar_param("scheme", QNN_UINT32, 0), table_param(e, "pad_amount", QNN_UINT32, VIEW(amounts), 2),
             scalar_param("pad_constant_value", QNN_FLOAT32, fill));
  define_result(l, node, emit(e, QOP_PAD, IDS(arrange(l, x, order, VIEW(from))), params, QNN_FLOAT16, VIEW(to)), order);
}

/* Legalization has left only the linear ones. */
void lower_resample(Lowering *l, const Node *node) {
  const Value *x = operand(node, 0);
  int64_t axis = node_int(node, ATTR_AXIS);
  Ints order = layout_of(l, x).order;
  int64_t outer = size_of_axes(x, ints_range(order, 0, ints_find(order, axis)));
  QnnTensorId y = stretch_image(&l->emitter, arrange(l, x, order, NO_INTS), outer, shape_of(x).at[axis],
                                shape_of(result(node, 0)).at[axis], node_int(node, ATTR_ALIGNS_CENTRES));
  define_result(l, node, y, order);
}
