#include "lower/channel_groups.h"

#include "lower/images.h"
#include "lower/legalize/legalize.h"
#include "lower/tiling.h"

typedef LIST(int64_t) Channels;

int64_t channel_groups(const Lowering *l, QnnTensorId x, int64_t width) {
  Ints shape = tensor_shape(&l->emitter, x);
  int64_t channels = shape.at[shape.count - 1];
  bool is_sequence = shape.count == NPU_RANK && MIN(shape.at[1], shape.at[2]) == 1; /* see FAULT_FEW_CHANNELS */
  /* In fixed point, the product would round once more, to a range that was never calibrated. */
  bool suits = is_for_htp(l->target) && l->numbers == IN_FLOATS && ints_product(shape) / channels >= FEWEST_ROWS &&
               !is_sequence && channels > width && channels % width == 0 && channels / width <= MOST_GROUPS;
  return suits ? channels / width : 0;
}

/* Channel i of the larger count goes with channel i / times of the smaller. */
static QnnTensorId regroup_channels(Lowering *l, QnnTensorId x, int64_t times, bool sums) {
  Emitter *e = &l->emitter;
  Builder *b = &l->prelude;
  Dims shape = dims_from(tensor_shape(e, x));
  int64_t from = shape.at[shape.count - 1];
  int64_t to = shape.at[shape.count - 1] = sums ? from / times : from * times;
  bool is_image = shape.count == NPU_RANK;
  Type type = {DT_I32, is_image ? INTS(from, to) : INTS(to, from)};
  int from_axis = is_image ? 0 : 1;
  int wide_axis = sums ? from_axis : 1 - from_axis;
  const Value *groups = build_with_number(b, OP_DIVIDE, build_iota(b, type, wide_axis), (double)times);
  const Value *ones =
      build_convert(b, build_compare(b, COMPARE_EQ, groups, build_iota(b, type, 1 - wide_axis)), DT_F32);
  if (is_image) return emit_pointwise(e, IDS(x, bring_in(l, ones, INTS(1, 1, from, to))), VIEW(shape));
  int64_t rows = ints_product(VIEW(shape)) / to;
  x = emit(e, QOP_FULLY_CONNECTED, IDS(emit_reshape(e, x, INTS(rows, from)), bring_in(l, ones, type.shape)), NO_PARAMS,
           QNN_FLOAT16, INTS(rows, to));
  return emit_reshape(e, x, VIEW(shape));
}

QnnTensorId repeat_each_channel(Lowering *l, QnnTensorId x, int64_t times) {
  return regroup_channels(l, x, times, /*sums=*/false);
}

QnnTensorId sum_runs_of_channels(Lowering *l, QnnTensorId x, int64_t length) {
  return regroup_channels(l, x, length, /*sums=*/true);
}

/* ---- Picking channels. Whole blocks of them move for nothing, and a convolution with ones moves any others. */

bool can_pick_channels(const Lowering *l, int64_t rows, int64_t width) {
  enum { WIDEST = 8192, WIDEST_UNALIGNED = 1024 }; /* those take one product over all channels */
  return is_for_htp(l->target) && l->numbers == IN_FLOATS && rows >= FEWEST_ROWS && width > FEW_CHANNELS &&
         width <= (width % BLOCK_DEPTH ? WIDEST_UNALIGNED : WIDEST);
}

static bool moves_whole_blocks(Ints picks) {
  FOR_EACH (pick, picks) {
    int64_t place = pick_index % BLOCK_DEPTH;
    if (pick % BLOCK_DEPTH != place || (place && pick != picks.at[pick_index - 1] + 1)) return false;
  }
  return picks.count % BLOCK_DEPTH == 0;
}

/* A slice for each run of neighbouring blocks, joined. */
static QnnTensorId take_blocks(Emitter *e, QnnTensorId x, Ints blocks) {
  AxisSpan span = {x, tensor_shape(e, x).count - 1, .step = BLOCK_DEPTH};
  LIST(QnnTensorId) runs = {0};
  for (int first = 0, end = 1; first < blocks.count; first = end++) {
    while (end < blocks.count && blocks.at[end] == blocks.at[end - 1] + 1) end++;
    PUSH(e->arena, runs, slice_span(e, span, blocks.at[first], end - first, 1));
  }
  return emit_concat(e, IDS_OF(runs), span.axis);
}

static Ints blocks_that_hold(Arena *arena, Ints picks, int64_t width) {
  bool *is_read = NEW_ARRAY(arena, bool, width / BLOCK_DEPTH);
  FOR_EACH (pick, picks) is_read[pick / BLOCK_DEPTH] = true;
  int64_t *blocks = NEW_ARRAY(arena, int64_t, width / BLOCK_DEPTH);
  int count = 0;
  for (int64_t block = 0; block < width / BLOCK_DEPTH; block++) {
    if (is_read[block]) blocks[count++] = block;
  }
  return (Ints){count, blocks};
}

/* A grouped 1x1 convolution. Channel i of its result is channel places[i] among those of its own group. */
static QnnTensorId convolve_with_ones(Lowering *l, QnnTensorId x, Ints places, int64_t groups) {
  Emitter *e = &l->emitter;
  Builder *b = &l->prelude;
  int64_t width = width_of(e, x);
  Dims image = shape_for_rows(l, tensor_shape(e, x), width);
  if (image.count != NPU_RANK) image = dims_from(INTS(1, 1, rows_of(e, x), width));
  x = before_convolution(l, emit_reshape(e, x, VIEW(image)), 1);
  Blob *numbers = blob_in_arena(e->arena, (size_t)places.count * sizeof(int32_t));
  FOR_EACH (place, places) ((int32_t *)numbers->data)[place_index] = (int32_t)place;
  Type kernel = {DT_I32, INTS(1, 1, width / groups, places.count)};
  const Value *wanted = build_constant(b, (Type){DT_I32, INTS(places.count)}, numbers);
  const Value *ones =
      build_compare(b, COMPARE_EQ, build_iota(b, kernel, 2), build_broadcast(b, wanted, INTS(3), kernel.shape));
  image.at[3] = places.count;
  Params params =
      PARAMS(list_param(e, "stride", INTS(1, 1)), table_param(e, "pad_amount", QNN_UINT32, INTS(0, 0, 0, 0), 2),
             scalar_param("group", QNN_UINT32, (double)groups));
  return emit(e, QOP_CONV, IDS(x, bring_in(l, build_convert(b, ones, DT_F32), kernel.shape)), params, QNN_FLOAT16,
              VIEW(image));
}

/* Each `group_size` channels of the result are a group of the convolution, which gets only the blocks that it reads. */
static QnnTensorId pick_by_groups(Lowering *l, QnnTensorId x, Ints picks, int group_size) {
  Emitter *e = &l->emitter;
  int groups = picks.count / group_size;
  Ints *read = NEW_ARRAY(e->arena, Ints, groups);
  int most = 0;
  for (int g = 0; g < groups; g++) {
    read[g] = blocks_that_hold(e->arena, ints_range(picks, g * group_size, (g + 1) * group_size), width_of(e, x));
    most = MAX(most, read[g].count);
  }
  if ((int64_t)most * BLOCK_DEPTH == width_of(e, x)) return convolve_with_ones(l, x, picks, 1);
  Channels blocks = {0};
  for (int g = 0; g < groups; g++) {
    for (int i = 0; i < most; i++) PUSH(e->arena, blocks, read[g].at[MIN(i, read[g].count - 1)]);
  }
  Channels places = {0};
  FOR_EACH (pick, picks) {
    int64_t block = ints_find(read[pick_index / group_size], pick / BLOCK_DEPTH);
    PUSH(e->arena, places, (block * BLOCK_DEPTH) + (pick % BLOCK_DEPTH));
  }
  return convolve_with_ones(l, take_blocks(e, x, VIEW(blocks)), VIEW(places), groups);
}

QnnTensorId pick_channels(Lowering *l, QnnTensorId x, Ints picks) {
  Emitter *e = &l->emitter;
  if (moves_whole_blocks(picks)) {
    Channels blocks = {0};
    for (int i = 0; i < picks.count; i += BLOCK_DEPTH) PUSH(e->arena, blocks, picks.at[i] / BLOCK_DEPTH);
    return take_blocks(e, x, VIEW(blocks));
  }
  FOR_EACH (blocks, INTS(4, 2, 3, 1)) {
    int group_size = (int)blocks * BLOCK_DEPTH;
    if (picks.count % group_size == 0 && width_of(e, x) % BLOCK_DEPTH == 0)
      return pick_by_groups(l, x, picks, group_size);
  }
  return convolve_with_ones(l, x, picks, 1);
}

/* How many of the `outer` entries of `x` lie side by side in each row; 0 if picking would not suit them. */
static int64_t groups_in_a_row(const Lowering *l, QnnTensorId x, int64_t outer) {
  const Emitter *e = &l->emitter;
  int64_t rows = rows_of(e, x);
  bool suits = tensor_type(e, x) == QNN_FLOAT16 && can_pick_channels(l, rows, width_of(e, x)) && outer % rows == 0;
  return suits ? outer / rows : 0;
}

QnnTensorId slice_within_groups(Lowering *l, QnnTensorId x, int64_t outer, int64_t size, Stretch taken) {
  int64_t groups = groups_in_a_row(l, x, outer);
  if (groups < (taken.stride > 1 ? 1 : 2)) return NO_TENSOR;
  int64_t inner = width_of(&l->emitter, x) / groups / size;
  Channels picks = {0};
  for (int64_t i = 0; i < groups * taken.count * inner; i++) {
    int64_t entry = (i / inner / taken.count * size) + taken.start + (i / inner % taken.count * taken.stride);
    PUSH(l->emitter.arena, picks, (entry * inner) + (i % inner));
  }
  return pick_channels(l, x, VIEW(picks));
}

QnnTensorId join_within_groups(Lowering *l, QnnTensorId x, int64_t outer, const Node *concatenate, Ints order) {
  Emitter *e = &l->emitter;
  int64_t groups = groups_in_a_row(l, x, outer);
  int64_t rows = rows_of(e, x);
  int64_t width = elements_of(result(concatenate, 0)) / rows;
  if (groups < 2 || !can_pick_channels(l, rows, width)) return NO_TENSOR;
  Dims shape = dims_from(tensor_shape(e, x));
  LIST(QnnTensorId) parts = {0};
  int64_t *picks = NEW_ARRAY(e->arena, int64_t, width);
  int64_t before = 0; /* of each group's channels, those from the earlier parts */
  FOR_EACH (part, concatenate->operands) {
    int64_t own = elements_of(part) / outer;
    shape.at[shape.count - 1] = groups * own;
    PUSH(e->arena, parts, arrange(l, part, order, VIEW(shape)));
    for (int64_t i = 0; i < groups * own; i++)
      picks[(i / own * (width / groups)) + before + (i % own)] = (before * groups) + i;
    before += own;
  }
  QnnTensorId joined = after_concatenation(l, concatenate, emit_concat(e, IDS_OF(parts), shape.count - 1));
  return pick_channels(l, joined, (Ints){(int)width, picks});
}
