/* Softmax, with its bias and its mask, and log-softmax. */
#include <math.h>
#include <string.h>

#include "lower/legalize/legalize.h"
#include "lower/rows.h"
#include "lower/tiling.h"
#include "passes/match.h"
#include "passes/raised.h"
#include "passes/ranges.h"

/* Past this, a float32 bias rounds the logits away, which the NPU could not imitate. */
static const double LARGEST_ROW_BIAS = 1e5;

enum { MUCH_SMALLER = 16 }; /* than the logits, so that work on a mask or a bias hardly counts */

static const Value *along_rows(Builder *b, const Value *per_row, const Value *like, int axis) {
  Dims kept = dims_other_axes(rank_of(like), INTS(axis));
  return build_broadcast(b, per_row, VIEW(kept), shape_of(like));
}

/* The bias less its row's maximum, which a softmax ignores, and clamped, which only hides what was hidden. */
static const Value *finite_bias(Builder *b, const Value *bias, const Value *peaks, int axis, double scale) {
  const Value *shifted = build_binary(b, OP_SUBTRACT, bias, along_rows(b, peaks, bias, axis));
  return build_with_number(b, OP_MAX, build_with_number(b, OP_MULTIPLY, shifted, 1 / scale), -HUGE_LOGIT);
}

static const Value *rows_are_visible(Builder *b, const Value *mask, int axis) {
  return build_reduce(b, OP_OR, mask, INTS(axis), false);
}

/* `visible` where the mask is set, and -HUGE_LOGIT elsewhere. */
static const Value *mask_as_floats(Builder *b, const Value *mask, double visible) {
  Type type = {DT_F32, shape_of(mask)};
  return build_select(b, mask, build_splat(b, type, visible), build_splat(b, type, -HUGE_LOGIT));
}

static bool is_all_true(Lowering *l, const Value *constant) {
  const Blob *flags = evaluate_in(l, l->weights, constant);
  return !flags || !memchr(flags->data, false, flags->size);
}

/* A constant that fails would fail on every call, so the op goes to the host. */
static void require_visible_rows(Lowering *l, const Node *softmax, const Value *are_visible) {
  if (!are_visible->is_constant) {
    check_before_launch(l, softmax, are_visible);
  } else if (!is_all_true(l, are_visible)) {
    l->lowered->op_out_of_range = softmax->location.origin;
  }
}

static Layout apply(Lowering *l, QnnOp op, Layout x, Layout y) {
  return combine(l, op, (Layout[]){x, y}, 2, QNN_FLOAT16);
}

static Layout splat_layout(Lowering *l, double number, int rank) {
  Dims ones = dims_filled(rank, 1);
  return layout_of_stored(l, build_splat(&l->prelude, (Type){DT_F32, VIEW(ones)}, number));
}

static QnnTensorId row_maxima(Emitter *e, QnnTensorId rows) {
  Dims shape = dims_from(tensor_shape(e, rows));
  shape.at[shape.count - 1] = 1;
  Params params = PARAMS(list_param(e, "axes", INTS(shape.count - 1)), scalar_param("keep_dims", QNN_BOOL, true));
  return emit(e, QOP_REDUCE_MAX, IDS(rows), params, QNN_FLOAT16, VIEW(shape));
}

/* `x` less the largest of each row of `y`, whose extent is no smaller. */
static Layout less_row_maxima_of(Lowering *l, Layout x, Layout y, int axis) {
  Dims order = dims_other_axes(y.extent.count, INTS(axis));
  dims_push(&order, axis);
  QnnTensorId rows = as_rows(l, y, y.extent, VIEW(order), y.extent.at[axis]);
  QnnTensorId own = rows;
  if (x.stored != y.stored || x.tensor != y.tensor)
    own = emit_reshape(&l->emitter, as_rows(l, x, y.extent, VIEW(order), y.extent.at[axis]),
                       tensor_shape(&l->emitter, rows));
  QnnTensorId shifted = emit_like(&l->emitter, QOP_SUBTRACT, IDS(own, row_maxima(&l->emitter, rows)), NO_PARAMS);
  return layout_of_tensor(l, shifted, y.extent, VIEW(order));
}

static Layout less_row_maxima(Lowering *l, Layout x, int axis) {
  return less_row_maxima_of(l, x, x, axis);
}

/* `bias` with -inf wherever `mask` hides an entry of a row, unless it hides all. */
static const Value *visible_part(Builder *b, const Value *bias, const Value *mask, int axis) {
  Dims all = dims_iota(rank_of(bias));
  Dims shape = dims_from(shape_of(bias));
  FOR_EACH (each, all) shape.at[each] = MAX(shape.at[each], shape_of(mask).at[each]);
  bias = build_broadcast(b, bias, VIEW(all), VIEW(shape));
  mask = build_broadcast(b, mask, VIEW(all), VIEW(shape));
  const Value *is_empty = build_unary(b, OP_NOT, along_rows(b, rows_are_visible(b, mask, axis), mask, axis));
  return build_select(b, build_binary(b, OP_OR, mask, is_empty), bias, build_splat(b, bias->type, -INFINITY));
}

/* Whether a constant has entries that are far below their row's largest, and yet no mask. ALiBi's reach -1,448 at a
 * context of 2,048, where float16 counts in whole numbers. */
static bool has_long_slope(Lowering *l, const Value *shifted, double scale) {
  static const double FAR_BELOW = -32;
  Floats entries = evaluate_floats(l->weights, shifted);
  for (const float *x = entries.at, *end = x + entries.count; x < end; x++) {
    if (*x * scale<FAR_BELOW && * x> - HUGE_LOGIT / 4) return true;
  }
  return false;
}

/* A constant bias less the largest of the entries that `mask` leaves visible. The bias is split into what float16 holds
 * and the rest. The subtraction is exact near that largest entry, and so the rest can be added back. */
static Layout relative_to_visible(Lowering *l, const Value *bias, const Value *mask, int axis) {
  Builder *b = &l->prelude;
  const Value *rounded = build_convert(b, build_convert(b, bias, DT_F16), DT_F32);
  Layout operands[] = {layout_of(l, mask), layout_of_stored(l, rounded), splat_layout(l, -HUGE_LOGIT, rank_of(bias))};
  Layout visible = combine(l, QOP_SELECT, operands, COUNT_OF(operands), QNN_FLOAT16);
  Layout rest = layout_of_stored(l, build_binary(b, OP_SUBTRACT, bias, rounded));
  return apply(l, QOP_ADD, less_row_maxima(l, visible, axis), rest);
}

/* A bias that the graph computes, such as (1 - mask) * -1e4. An integer softmax can take it once it is shifted like any
 * other, which is cheap if many rows share it. */
static Layout computed_bias(Lowering *l, const Node *softmax, Logits logits, int axis, double scale) {
  Layout bias = layout_of(l, logits.bias);
  bool is_shared = ints_product(bias.extent) * MUCH_SMALLER <= elements_of(result(softmax, 0));
  bool shifts = l->numbers == IN_FIXED_POINT && !logits.mask && is_shared && bias.extent.at[axis] > 1;
  const Value *factor =
      splat_layout(l, 1 / scale, bias.extent.count).stored; /* one tensor, so that heads share the work */
  factor = shared_in_prelude(l, INTS(OP_MULTIPLY, llround(scale * 1e9), bias.extent.count), factor);
  bias = apply(l, QOP_MULTIPLY, bias, layout_of_stored(l, factor));
  return shifts ? less_row_maxima(l, bias, axis) : bias;
}

/* What to add to the logits. It is shifted so that its largest visible entry is 0, or it would round the logits away.
 */
static Layout bias_to_add(Lowering *l, const Node *softmax, Logits logits, int axis, double scale) {
  const Value *bias = l->in_prelude[logits.bias->id];
  if (!bias) return computed_bias(l, softmax, logits, axis, scale);
  Builder *b = &l->prelude;
  const Value *mask = logits.mask ? l->in_prelude[logits.mask->id] : NULL;
  bias = build_convert(b, bias, DT_F32);
  const Value *peaks = build_reduce(b, OP_MAX, bias, INTS(axis), -INFINITY);
  const Value *offered = finite_bias(b, bias, peaks, axis, scale);
  /* The host has float32 for a bias that is an input. A file gets that bias in float16, and nothing can mend that. */
  bool is_in_float32 = bias->is_constant || !l->target->input_ranges;
  bool needs_mask = logits.mask && is_in_float32 && (!bias->is_constant || has_long_slope(l, offered, scale));
  bool is_masked_first = needs_mask && mask && (mask->is_constant || !bias->is_constant);
  if (is_masked_first) {
    bias = visible_part(b, bias, mask, axis);
    peaks = build_reduce(b, OP_MAX, bias, INTS(axis), -INFINITY);
    offered = finite_bias(b, bias, peaks, axis, scale);
  }
  Ints key = INTS(OP_SOFTMAX, logits.bias->id, axis, llround(scale * 1e9), is_masked_first ? logits.mask->id : -1);
  const Value *finite = shared_in_prelude(l, key, offered);
  const Value *limit = build_splat(b, peaks->type, LARGEST_ROW_BIAS);
  if (finite == offered)
    require_visible_rows(l, softmax, build_compare(b, COMPARE_LT, build_unary(b, OP_ABS, peaks), limit));
  bool is_masked_in_graph = needs_mask && !is_masked_first && finite->is_constant;
  return is_masked_in_graph ? relative_to_visible(l, finite, logits.mask, axis) : layout_of_stored(l, finite);
}

/* The same tensor each time, so that all layers share the selects on one mask. */
static Layout shared_splat(Lowering *l, double number, int rank) {
  const Value *offered = splat_layout(l, number, rank).stored;
  return layout_of_stored(l, shared_in_prelude(l, INTS(OP_SELECT, (int64_t)number, rank), offered));
}

static Layout select_or(Lowering *l, const Value *mask, Layout visible, double hidden) {
  Layout operands[] = {layout_of(l, mask), visible, shared_splat(l, hidden, rank_of(mask))};
  return combine(l, QOP_SELECT, operands, COUNT_OF(operands), QNN_FLOAT16);
}

/* A select costs several times a product and a sum, so it is done on the mask, if that is much the smaller, or if
 * other heads or layers share it. The product serves a row that is all hidden, which under -inf fails a check. */
static Layout apply_computed_mask(Lowering *l, Layout x, const Value *mask, double fill) {
  bool is_small = ints_product(layout_of(l, mask).extent) * MUCH_SMALLER <= ints_product(x.extent);
  if (l->numbers != IN_FLOATS || (!is_small && l->only_user[mask->id])) return select_or(l, mask, x, -HUGE_LOGIT);
  if (!isinf(fill)) x = apply(l, QOP_MULTIPLY, x, select_or(l, mask, shared_splat(l, 1, rank_of(mask)), 0));
  return apply(l, QOP_ADD, x, select_or(l, mask, shared_splat(l, 0, rank_of(mask)), -HUGE_LOGIT));
}

/* Adding a mask is nearly free, but wrong for a row that is all hidden: under -inf that must be NaN, and under a finite
 * fill uniform. Capping the logits costs more, and makes it uniform. */
static Layout apply_mask(Lowering *l, const Node *softmax, Layout x, const Value *mask, int axis, double fill) {
  const Value *in_prelude = l->in_prelude[mask->id];
  if (!in_prelude) return apply_computed_mask(l, x, mask, fill);
  Builder *b = &l->prelude;
  const Value *are_visible = rows_are_visible(b, in_prelude, axis);
  bool may_hide_a_row = mask->is_constant ? !is_all_true(l, are_visible) : l->scheduler.schedule.has_exact_masks;
  bool is_exact = may_hide_a_row && !isinf(fill);
  l->lowered->assumes_visible_rows |= !is_exact && !isinf(fill) && !mask->is_constant;
  const Value *offered = mask_as_floats(b, in_prelude, is_exact ? HUGE_LOGIT : 0);
  const Value *floats = shared_in_prelude(l, INTS(OP_SOFTMAX, mask->id, axis, is_exact), offered);
  if (floats == offered && !is_exact) require_visible_rows(l, softmax, are_visible);
  return apply(l, is_exact ? QOP_MINIMUM : QOP_ADD, x, layout_of_stored(l, floats));
}

/* `x` with the entries that `mask` hides at -HUGE_LOGIT or below. The others must be within HUGE_LOGIT. */
static Layout with_hidden_capped(Lowering *l, Layout x, const Value *mask) {
  const Value *in_prelude = l->in_prelude[mask->id];
  if (!in_prelude) return select_or(l, mask, x, -HUGE_LOGIT);
  const Value *caps = mask_as_floats(&l->prelude, in_prelude, HUGE_LOGIT);
  return apply(l, QOP_MINIMUM, x, layout_of_stored(l, shared_in_prelude(l, INTS(OP_MIN, mask->id), caps)));
}

/* Scores in the thousands would round a bias away, and from HUGE_LOGIT / 2 on a hidden one may outweigh its mask. So
 * the largest visible one of each row is taken off first, at a scale at which no difference overflows. */
static Layout below_visible_maxima(Lowering *l, Layout x, const Value *mask, int axis) {
  static const double ROOM = 4;
  int rank = x.extent.count;
  x = apply(l, QOP_MULTIPLY, x, splat_layout(l, 1 / ROOM, rank));
  x = less_row_maxima_of(l, x, mask ? with_hidden_capped(l, x, mask) : x, axis);
  x = apply(l, QOP_MAXIMUM, x, splat_layout(l, -HUGE_LOGIT / ROOM, rank));
  x = apply(l, QOP_MINIMUM, x, splat_layout(l, 0, rank));
  return apply(l, QOP_MULTIPLY, x, splat_layout(l, ROOM, rank));
}

static QnnTensorId emit_softmax(Emitter *e, QnnOp op, QnnTensorId rows, double beta) {
  return emit_like(e, op, IDS(rows),
                   PARAMS(scalar_param("axis", QNN_UINT32, tensor_shape(e, rows).count - 1),
                          scalar_param("beta", QNN_FLOAT32, beta)));
}

/* Logits within this of their row's largest are safe from FAULT_WIDE_LOG_SOFTMAX. */
static const double WIDEST_LOGITS = 160;

/* Whether `x` is where(mask, logits, fill) or logits + mask, with a constant that would make them too wide. */
static bool is_masked(Lowering *l, const Value *x) {
  const Node *node = strip_moves(x)->node;
  if (!node || (node->op != OP_SELECT && node->op != OP_ADD)) return false;
  FOR_EACH (value, node->operands) {
    if (value->is_constant && range_of(ranges_create(l->emitter.arena, l->region), value).low < -WIDEST_LOGITS)
      return true;
  }
  return false;
}

/* Masked logits are raised to where they still count for nothing, and lowered again after. That costs several times the
 * op, so other logits only get a check. */
static QnnTensorId emit_log_softmax(Lowering *l, const Node *node, QnnTensorId rows) {
  Emitter *e = &l->emitter;
  if (!is_for_htp(l->target) || !must_avoid(l->target, FAULT_WIDE_LOG_SOFTMAX, l->numbers))
    return emit_softmax(e, QOP_LOG_SOFTMAX, rows, 1);
  Ints shape = tensor_shape(e, rows);
  Dims tiled = shape_for_rows(l, shape, shape.at[shape.count - 1]);
  if (!is_masked(l, operand(node, 0))) {
    QnnTensorId y = emit_softmax(e, QOP_LOG_SOFTMAX, rows, 1);
    check_at_least(l, node, emit_reshape(e, y, VIEW(tiled)), -WIDEST_LOGITS);
    return y;
  }
  rows = emit_reshape(e, rows, VIEW(tiled));
  QnnTensorId width = float_constant(l, WIDEST_LOGITS / 2, INTS(1));
  QnnTensorId lowest = emit_like(e, QOP_SUBTRACT, IDS(row_maxima(e, rows), width), NO_PARAMS);
  QnnTensorId raised = emit_like(e, QOP_MAXIMUM, IDS(rows, lowest), NO_PARAMS);
  QnnTensorId rest = emit_like(e, QOP_SUBTRACT, IDS(rows, raised), NO_PARAMS);
  return emit_like(e, QOP_ADD, IDS(emit_softmax(e, QOP_LOG_SOFTMAX, raised, 1), rest), NO_PARAMS);
}

/* The scores of one head are a matrix. An addition on that costs several times what it does on an image. */
static Layout with_rows_as_image(Lowering *l, Layout x, int64_t width) {
  Emitter *e = &l->emitter;
  if (x.stored || tensor_shape(e, x.tensor).count != 2 || width_of(e, x.tensor) != width) return x;
  Dims image = shape_for_rows(l, tensor_shape(e, x.tensor), width);
  x.tensor = emit_reshape(e, x.tensor, VIEW(image));
  return x;
}

/* Under a fill of -inf, a row that is all hidden must be NaN. A small mask shows those for less than the logits do. */
static void check_for_hidden_rows(Lowering *l, const Node *softmax, const Value *mask, QnnTensorId rows) {
  int axis = (int)node_int(softmax, ATTR_AXIS);
  Layout flags = layout_of(l, mask);
  bool is_small = ints_product(flags.extent) < elements_of(result(softmax, 0)) || !l->only_user[mask->id];
  if (is_small && l->numbers == IN_FLOATS && !node_logits(softmax).bias) {
    Dims order = order_ending_in(l, mask, INTS(axis));
    Layout floats = select_or(l, mask, shared_splat(l, 0, rank_of(mask)), -HUGE_LOGIT);
    rows = as_rows(l, floats, flags.extent, VIEW(order), flags.extent.at[axis]);
  }
  check_at_least(l, softmax, row_maxima(&l->emitter, rows), -HUGE_LOGIT / 2);
}

void lower_softmax(Lowering *l, const Node *node) {
  const Value *input = operand(node, 0);
  int axis = (int)node_int(node, ATTR_AXIS);
  Logits logits = node->op == OP_SOFTMAX ? node_logits(node) : (Logits){.scale = 1};
  if (!logits.mask && !logits.bias) subtract_offset_first(l, node, INTS(axis));
  Layout x = layout_of(l, input);
  double beta = logits.scale;
  if (beta < SMALLEST_BETA || beta > 1) {
    x = apply(l, QOP_MULTIPLY, x, splat_layout(l, beta, rank_of(input)));
    beta = 1;
  }
  if ((logits.bias || logits.mask) && l->numbers == IN_FLOATS) {
    l->lowered->assumes_small_scores |= !l->scheduler.schedule.has_centred_scores;
    if (l->scheduler.schedule.has_centred_scores) x = below_visible_maxima(l, x, logits.mask, axis);
  }
  if ((logits.bias || logits.mask) && l->numbers == IN_FLOATS) x = with_rows_as_image(l, x, shape_of(input).at[axis]);
  if (logits.bias) x = apply(l, QOP_ADD, x, bias_to_add(l, node, logits, axis, beta));
  if (logits.mask) x = apply_mask(l, node, x, logits.mask, axis, logits.fill);
  Emitter *e = &l->emitter;
  Dims order = order_ending_in(l, input, INTS(axis));
  QnnTensorId rows = as_rows(l, x, shape_of(input), VIEW(order), shape_of(input).at[axis]);
  if (logits.mask && !l->in_prelude[logits.mask->id] && isinf(logits.fill))
    check_for_hidden_rows(l, node, logits.mask, rows);
  define_result(l, node,
                node->op == OP_SOFTMAX ? emit_softmax(e, QOP_SOFTMAX, rows, beta) : emit_log_softmax(l, node, rows),
                VIEW(order));
}
