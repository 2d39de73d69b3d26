/* Convolutions that the HTP takes many times too long for, as others that give the same. */
#include "lower/legalize/convolution.h"
#include "lower/pixel_blocks.h"
#include "passes/encoding.h"
#include "passes/match.h"

static bool is_in_floats_on_htp(const Convolution *c) {
  return is_for_htp(c->legalizer->target) && c->legalizer->numbers == IN_FLOATS && c->kernel->is_constant &&
         !has_encoding(c->kernel);
}

/* ---- Long sequences of few channels, such as a waveform */

/* As a vocoder has. With only short ones, the changes of shape cost more than folding saves. */
static bool has_long_windows(const Region *region) {
  enum { MOST_QUICK_TAPS = 9 };
  FOR_EACH (node, region->nodes) {
    if (node->op != OP_CONVOLUTION || rank_of(operand(node, 1)) != 3) continue;
    int64_t taps = shape_of(operand(node, 1)).at[node_ints(node, ATTR_KERNEL_LAYOUT).at[2]];
    bool is_dense = node_int(node, ATTR_FEATURE_GROUPS) == 1 && node_ints(node, ATTR_STRIDES).at[0] == 1 &&
                    node_ints(node, ATTR_BASE_DILATION).at[0] == 1;
    if (is_dense && taps > MOST_QUICK_TAPS) return true;
  }
  return false;
}

/* How many neighbouring samples are to become the channels of one; 1 for no change. A long stride is slow, and so is a
 * window of more than a few taps. */
static int64_t samples_to_fold(const Convolution *c) {
  enum { LONG_SEQUENCE = 2048, LONGEST_QUICK_STRIDE = 2, MOST_TAPS = 16, FOLDED_CHANNELS = 128 };
  Window w = c->window[0];
  int64_t length = shape_of(c->input).at[1];
  int64_t channels = last_size(c->input);
  if (!is_in_floats_on_htp(c) || c->groups > 1 || length < LONG_SEQUENCE || w.base_dilation > 1 || w.low < 0) return 1;
  if (w.stride > 1) return w.stride > LONGEST_QUICK_STRIDE && channels <= MOST_CHANNELS_IN_BLOCKS ? w.stride : 1;
  /* Not by the window, so that the layers of one width all agree. */
  int64_t samples = FOLDED_CHANNELS / channels;
  bool is_narrow = channels <= BLOCK_DEPTH && FOLDED_CHANNELS % channels == 0 && last_size(c->kernel) <= channels;
  bool fits = is_narrow && channels > FEW_CHANNELS && length % samples == 0 && output_size(c, 0) % samples == 0;
  if (!fits || reach(c, 0) > MOST_TAPS * samples) return 1;
  const Legalizer *z = c->legalizer;
  return choose_whether(z->scheduler, "folded samples", INTS(channels), has_long_windows(z->region)) ? samples : 1;
}

void fold_samples(Builder *b, Convolution *c) {
  Blocks blocks = {1, samples_to_fold(c)};
  if (blocks.width == 1) return;
  Window w = c->window[0];
  Steps steps = {dims_from(INTS(1, w.stride)), dims_from(INTS(0, w.low))};
  int64_t made = output_size(c, 0) / pixels_made(blocks, &steps);
  const Value *kernel = pad_axis(b, c->kernel, zero_like(b, c->kernel), 0, 0, 0, w.window_dilation - 1);
  Ints k = shape_of(kernel);
  kernel = kernel_for_blocks(b, build_reshape(b, kernel, INTS(1, k.at[0], k.at[1], k.at[2])), blocks, &steps);
  c->kernel = build_reshape(b, kernel, ints_range(shape_of(kernel), 1, NPU_RANK));
  Ints x = shape_of(c->input);
  int64_t rows = (x.at[1] + blocks.width - 1) / blocks.width;
  c->input = pad_axis(b, c->input, zero_like(b, c->input), 1, 0, (rows * blocks.width) - x.at[1], 0);
  c->input = build_reshape(b, c->input, INTS(x.at[0], rows, blocks.width * x.at[2]));
  int64_t low = steps.low.at[1];
  c->window[0] = (Window){1, low, made - 1 + shape_of(c->kernel).at[0] - low - rows, 1, 1};
}

/* ---- Groups */

/* Makes one group of each `count`, whose kernel is zero between the channels of different ones. */
static void merge_groups(Builder *b, Convolution *c, int64_t count) {
  Ints k = shape_of(c->kernel);
  int64_t width = k.at[3] / c->groups;
  c->groups /= count;
  const Value *sets = c->kernel;
  if (c->groups > 1) sets = build_reshape(b, sets, INTS(k.at[0], k.at[1], k.at[2], c->groups, count * width));
  Values members = {0};
  for (int64_t i = 0; i < count; i++) {
    const Value *own = build_slice(b, sets, rank_of(sets) - 1, i * width, (i + 1) * width);
    PUSH(b->arena, members, pad_axis(b, own, zero_like(b, own), 2, i * k.at[2], (count - 1 - i) * k.at[2], 0));
  }
  const Value *joined = build_concatenate(b, members, rank_of(sets) - 1);
  c->kernel = build_reshape(b, joined, INTS(k.at[0], k.at[1], count * k.at[2], k.at[3]));
}

/* A depthwise convolution with a long stride costs up to hundreds of times what a plain one does in 8 bits. In 16 bits
 * it gets a kernel that the cost model does not know. */
static bool is_better_ungrouped(const Convolution *c) {
  enum { MOST_CHANNELS = 256 }; /* the plain kernel grows with their square */
  const Legalizer *z = c->legalizer;
  if (c->groups <= FEW_CHANNELS && must_avoid(z->target, FAULT_FEW_DEPTHWISE_CHANNELS, IN_ANY)) return true;
  Window h = c->window[0];
  Window w = c->window[1];
  bool has_quick_stride = MAX(h.stride, w.stride) <= 2 || (h.stride == 3 && w.stride == 3);
  return z->numbers == IN_FIXED_POINT && c->groups <= MOST_CHANNELS && !has_quick_stride;
}

void ungroup_if_better(Builder *b, Convolution *c) {
  if (is_depthwise(c) && c->kernel->is_constant && is_better_ungrouped(c)) merge_groups(b, c, c->groups);
}

/* The groups from `first` to `end`, with each `count` merged. */
static const Value *build_groups(Builder *b, Convolution c, int64_t first, int64_t end, int64_t count) {
  int64_t width = shape_of(c.kernel).at[2];
  c.input = build_slice(b, c.input, 3, first * width, end * width);
  c.kernel = build_slice(b, c.kernel, 3, first * width, end * width);
  c.groups = end - first;
  merge_groups(b, &c, count);
  return build_safely(b, c);
}

/* Narrow groups are quick only if they fill whole blocks of channels between them. RegNet's 46 groups of 8 do not, so
 * this makes 11 groups of 32 and one of 16. Returns NULL where that would not pay. */
static const Value *build_in_whole_blocks(Builder *b, Convolution c) {
  enum { WIDEST_MERGED_GROUP = 3 * BLOCK_DEPTH, NARROW_GROUP = 8 };
  int64_t width = shape_of(c.kernel).at[2];
  if (c.groups == 1 || width == 1 || last_size(c.kernel) != last_size(c.input)) return NULL;
  int64_t count = 1;
  while (count * width % BLOCK_DEPTH) count++;
  int64_t whole = c.groups / count * count;
  bool is_quick_already = whole == c.groups && (BLOCK_DEPTH % width == 0 || width > NARROW_GROUP);
  if (is_quick_already || count * width > WIDEST_MERGED_GROUP) return NULL;
  Values parts = {0};
  if (whole > 0) PUSH(b->arena, parts, build_groups(b, c, 0, whole, count));
  if (whole < c.groups) PUSH(b->arena, parts, build_groups(b, c, whole, c.groups, c.groups - whole));
  return build_concatenate(b, parts, 3);
}

/* ---- Dilation */

/* A window with both a stride and a dilation may cost a thousand times the usual. If its taps all fall on multiples of
 * the stride, it needs only those pixels. */
static void drop_unread_pixels(Builder *b, Convolution *c, int i) {
  Window *w = &c->window[i];
  int64_t stride = w->stride;
  if (stride == 1 || w->base_dilation > 1 || w->window_dilation % stride || w->low % stride) return;
  int64_t made = output_size(c, i);
  int64_t count = (shape_of(c->input).at[1 + i] + stride - 1) / stride;
  c->input = build_strided_slice(b, c->input, 1 + i, 0, count, stride);
  *w = (Window){1, w->low / stride, 0, 1, w->window_dilation / stride};
  w->high = made - 1 + reach(c, i) - w->low - count;
}

/* With a wide dilation the HTP holds a whole padded image, and costs ten times more if that overflows its memory. */
static bool is_too_large_to_dilate(const Convolution *c) {
  enum { WIDE_DILATION = 4, MOST_ELEMENTS = 1 << 20, FEWEST_CHANNELS = 256 };
  int64_t elements = last_size(c->input);
  for (int i = 0; i < c->rank; i++) elements *= shape_of(c->input).at[1 + i] + c->window[i].low + c->window[i].high;
  return c->groups == 1 && MIN(c->window[0].window_dilation, c->window[1].window_dilation) > WIDE_DILATION &&
         elements > MOST_ELEMENTS && last_size(c->input) >= FEWEST_CHANNELS;
}

static Convolution on_channels(Builder *b, Convolution c, int64_t first, int64_t end) {
  c.input = build_slice(b, c.input, 3, first, end);
  c.kernel = build_slice(b, c.kernel, 2, first, end);
  return c;
}

const Value *build_quickly(Builder *b, Convolution c) {
  if (!is_in_floats_on_htp(&c)) return build_safely(b, c);
  for (int i = 0; i < c.rank; i++) drop_unread_pixels(b, &c, i);
  if (is_too_large_to_dilate(&c)) {
    int64_t half = last_size(c.input) / BLOCK_DEPTH / 2 * BLOCK_DEPTH;
    const Value *first = build_quickly(b, on_channels(b, c, 0, half));
    return build_binary(b, OP_ADD, first, build_quickly(b, on_channels(b, c, half, last_size(c.input))));
  }
  const Value *in_blocks = build_in_whole_blocks(b, c);
  return in_blocks ? in_blocks : build_safely(b, c);
}
