/* Brings any convolution to one over two spatial axes that QNN runs correctly. */
#include "lower/legalize/convolution.h"

#include "passes/match.h"

static const Window UNIT_WINDOW = {.stride = 1, .base_dilation = 1, .window_dilation = 1};

const Value *zero_like(Builder *b, const Value *x) {
  return build_splat(b, (Type){dtype_of(x)}, 0);
}

static const Value *reversed(Builder *b, const Value *x, Ints axes) {
  return axes.count ? build_op(b, OP_REVERSE, VALUES(x), ATTRS(INTS_ATTR(AXES, axes)), x->type) : x;
}

/* `head`, then `middle`, then `tail`. */
static Dims joined(Ints head, Ints middle, Ints tail) {
  Dims dims = dims_from(head);
  dims_append(&dims, middle);
  dims_append(&dims, tail);
  return dims;
}

static Dims features_last(Ints layout) {
  return joined(INTS(layout.at[0]), ints_range(layout, 2, layout.count), INTS(layout.at[1]));
}

static bool pads_only_the_ends_of_an_image(const Node *pad, Ints layout) {
  for (int i = 0; i < 2; i++) {
    if (node_ints(pad, ATTR_LOW).at[layout.at[i]] || node_ints(pad, ATTR_HIGH).at[layout.at[i]]) return false;
  }
  return is_splat_of(operand(pad, 1), 0) && ints_all_are(node_ints(pad, ATTR_INTERIOR), 0);
}

const Node *absorbed_pad(const Node *convolution) {
  const Node *pad = made_by(operand(convolution, 0), OP_PAD);
  bool fits = pad && ints_all_are(node_ints(convolution, ATTR_BASE_DILATION), 1) &&
              ints_all_are(node_ints(convolution, ATTR_LOW), 0) && ints_all_are(node_ints(convolution, ATTR_HIGH), 0);
  return fits && pads_only_the_ends_of_an_image(pad, node_ints(convolution, ATTR_INPUT_LAYOUT)) ? pad : NULL;
}

static bool avoids(const Convolution *c, Fault fault) {
  return must_avoid(c->legalizer->target, fault, c->legalizer->numbers);
}

static Convolution describe(const Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  Ints kernel_layout = node_ints(node, ATTR_KERNEL_LAYOUT);
  Dims input_order = features_last(node_ints(node, ATTR_INPUT_LAYOUT));
  Dims kernel_order = joined(ints_range(kernel_layout, 2, kernel_layout.count),
                             INTS(kernel_layout.at[1], kernel_layout.at[0]), NO_INTS);
  Convolution c = {
      .input = build_transpose(b, operands.at[0], VIEW(input_order)),
      .kernel = build_transpose(b, operands.at[1], VIEW(kernel_order)),
      .rank = kernel_layout.count - 2,
      .window = {UNIT_WINDOW, UNIT_WINDOW, UNIT_WINDOW},
      .groups = node_int(node, ATTR_FEATURE_GROUPS),
      .dtype = dtype_of(result(node, 0)),
      .legalizer = z,
  };
  for (int i = 0; i < c.rank; i++) {
    c.window[i] =
        (Window){node_ints(node, ATTR_STRIDES).at[i], node_ints(node, ATTR_LOW).at[i], node_ints(node, ATTR_HIGH).at[i],
                 node_ints(node, ATTR_BASE_DILATION).at[i], node_ints(node, ATTR_WINDOW_DILATION).at[i]};
    if (absorbed_pad(node)) {
      c.window[i].low = node_ints(absorbed_pad(node), ATTR_LOW).at[input_order.at[i + 1]];
      c.window[i].high = node_ints(absorbed_pad(node), ATTR_HIGH).at[input_order.at[i + 1]];
    }
    if (node_ints(node, ATTR_REVERSAL).at[i]) c.kernel = reversed(b, c.kernel, INTS(i));
  }
  return c;
}

/* Groups of the batch become groups of features. */
static void regroup_batch(Builder *b, Convolution *c, int64_t groups) {
  Ints shape = shape_of(c->input);
  Ints spatial = ints_range(shape, 1, shape.count - 1);
  int64_t batch = shape.at[0] / groups;
  int64_t features = shape.at[shape.count - 1];
  const Value *x = build_reshape(b, c->input, INTS(groups, batch * ints_product(spatial), features));
  Dims regrouped = joined(INTS(batch), spatial, INTS(groups * features));
  c->input = build_reshape(b, build_transpose(b, x, INTS(1, 0, 2)), VIEW(regrouped));
  c->groups = groups;
}

int64_t reach(const Convolution *c, int i) {
  return (shape_of(c->kernel).at[i] - 1) * c->window[i].window_dilation + 1;
}

int64_t output_size(const Convolution *c, int i) {
  Window w = c->window[i];
  int64_t padded = (shape_of(c->input).at[i + 1] - 1) * w.base_dilation + 1 + w.low + w.high;
  return (padded - reach(c, i)) / w.stride + 1;
}

static void pad_explicitly(Builder *b, Convolution *c, int i) {
  Window *w = &c->window[i];
  c->input = pad_axis(b, c->input, zero_like(b, c->input), i + 1, w->low, w->high, w->base_dilation - 1);
  *w = (Window){w->stride, 0, 0, 1, w->window_dilation};
}

/* Whether QNN's transposed convolution can do it. With a dilated kernel, that op is reported to give wrong results. */
static bool is_transposed(const Convolution *c) {
  bool dilates = false;
  for (int i = 0; i < c->rank; i++) {
    Window w = c->window[i];
    int64_t size = shape_of(c->kernel).at[i];
    if (w.stride != 1 || w.window_dilation != 1 || w.low < 0 || w.low >= size || w.high < 0 ||
        w.high >= size - 1 + w.base_dilation) {
      return false;
    }
    dilates |= w.base_dilation > 1;
  }
  return dilates && c->groups == 1 && c->kernel->is_constant;
}

/* Keeps to rank 4: each output depth becomes an image, whose features are those of all the depths that it reads. */
static void fold_depth(Builder *b, Convolution *c) {
  pad_explicitly(b, c, 0);
  Ints x = shape_of(c->input);
  Ints k = shape_of(c->kernel);
  int64_t depth = output_size(c, 0);
  Values taps = {0};
  for (int64_t tap = 0; tap < k.at[0]; tap++) {
    const Value *seen =
        build_strided_slice(b, c->input, 1, tap * c->window[0].window_dilation, depth, c->window[0].stride);
    PUSH(b->arena, taps, build_reshape(b, seen, INTS(x.at[0] * depth, x.at[2], x.at[3], c->groups, k.at[3])));
  }
  c->input =
      build_reshape(b, build_concatenate(b, taps, 4), INTS(x.at[0] * depth, x.at[2], x.at[3], k.at[0] * x.at[4]));
  c->kernel = build_reshape(b, build_transpose(b, c->kernel, INTS(1, 2, 0, 3, 4)),
                            INTS(k.at[1], k.at[2], k.at[0] * k.at[3], k.at[4]));
  c->window[0] = c->window[1];
  c->window[1] = c->window[2];
  c->rank = 2;
}

static const Value *with_unit_axis(Builder *b, const Value *x, int axis) {
  Dims shape = joined(ints_range(shape_of(x), 0, axis), INTS(1), ints_range(shape_of(x), axis, rank_of(x)));
  return build_reshape(b, x, VIEW(shape));
}

static void add_window_axis(Builder *b, Convolution *c, int i) {
  c->input = with_unit_axis(b, c->input, i + 1);
  c->kernel = with_unit_axis(b, c->kernel, i);
  if (i == 0) c->window[1] = c->window[0];
  c->window[i] = UNIT_WINDOW;
  c->rank++;
}

static const Value *build_convolution(Builder *b, const Convolution *c) {
  Window h = c->window[0];
  Window w = c->window[1];
  bool is_reversed = h.base_dilation > 1 || w.base_dilation > 1; /* by build_transposed() */
  Attrs attrs = ATTRS(INTS_ATTR(INPUT_LAYOUT, INTS(0, 3, 1, 2)), INTS_ATTR(KERNEL_LAYOUT, INTS(3, 2, 0, 1)),
                      INTS_ATTR(OUTPUT_LAYOUT, INTS(0, 3, 1, 2)), INTS_ATTR(STRIDES, INTS(h.stride, w.stride)),
                      INTS_ATTR(LOW, INTS(h.low, w.low)), INTS_ATTR(HIGH, INTS(h.high, w.high)),
                      INTS_ATTR(BASE_DILATION, INTS(h.base_dilation, w.base_dilation)),
                      INTS_ATTR(WINDOW_DILATION, INTS(h.window_dilation, w.window_dilation)),
                      INTS_ATTR(REVERSAL, INTS(is_reversed, is_reversed)), INT_ATTR(FEATURE_GROUPS, c->groups),
                      INT_ATTR(BATCH_GROUPS, 1), INT_ATTR(PRECISION, PRECISION_DEFAULT));
  Ints shape = INTS(shape_of(c->input).at[0], output_size(c, 0), output_size(c, 1), shape_of(c->kernel).at[3]);
  return build_op(b, OP_CONVOLUTION, VALUES(c->input, c->kernel), attrs, (Type){c->dtype, shape});
}

bool is_depthwise(const Convolution *c) {
  return c->groups > 1 && shape_of(c->kernel).at[2] == 1;
}

/* Drops the taps at either end of the kernel that only ever meet padding. */
static void trim_kernel(Builder *b, Convolution *c, int i) {
  Window *w = &c->window[i];
  if (w->base_dilation > 1) return;
  if (output_size(c, i) == 1 && w->stride > 1 && is_depthwise(c)) /* and the stride, if there is one window */
    *w = (Window){1, w->low, reach(c, i) - w->low - shape_of(c->input).at[1 + i], 1, w->window_dilation};
  int64_t size = shape_of(c->kernel).at[i];
  int64_t last_start = (output_size(c, i) - 1) * w->stride;
  int64_t first = MAX(w->low - last_start + w->window_dilation - 1, 0) / w->window_dilation;
  int64_t end = MIN(size, MAX(w->low + shape_of(c->input).at[1 + i] - 1, 0) / w->window_dilation + 1);
  if (first >= end) return;
  c->kernel = build_slice(b, c->kernel, i, first, end);
  w->low -= first * w->window_dilation;
  w->high -= (size - end) * w->window_dilation;
  if (end - first == 1) w->window_dilation = 1;
}

/* ---- Forms that the HTP gets wrong; see target/faults.def. Zeros turn each into one that it gets right. */

static void add_zero_taps(Builder *b, Convolution *c, int i, int64_t count) {
  c->kernel = pad_axis(b, c->kernel, zero_like(b, c->kernel), i, 0, count, 0);
  c->window[i].high += count * c->window[i].window_dilation;
}

/* The HTP cuts a sequence into 8 pieces, and a window cannot reach past the neighbouring piece. It does not cut one
 * whose ends are padded differently. */
static void avoid_long_padding(Builder *b, Convolution *c, int i) {
  enum { FOLDS = 8 };
  Window w = c->window[i];
  int64_t length = shape_of(c->input).at[1 + i];
  bool is_folded = shape_of(c->input).at[2 - i] == 1 && length % FOLDS == 0 && w.stride == 1;
  if (is_folded && w.low == w.high && w.low > length / FOLDS) add_zero_taps(b, c, i, 1);
}

/* A window may not step over pixels, except with the single tap of a plain convolution. */
static void avoid_long_strides(Builder *b, Convolution *c, int i) {
  int64_t missing = c->window[i].stride - shape_of(c->kernel).at[i];
  bool is_shortcut = !is_depthwise(c) && shape_of(c->kernel).at[i] == 1;
  if (!is_shortcut && missing > 0) add_zero_taps(b, c, i, missing);
}

/* Its kernels for a few channels take only small windows, and not a single tap on one row or column. */
static void avoid_few_channels(Builder *b, Convolution *c, int i) {
  enum { ENOUGH_CHANNELS = 8, LARGEST_WINDOW = 8, LARGEST_STRIDE = 2 };
  int64_t channels = shape_of(c->input).at[3];
  int64_t size = shape_of(c->kernel).at[i];
  bool is_dilated = c->window[i].window_dilation > 1;
  bool is_large = size > LARGEST_WINDOW || (size > 1 && (is_dilated || size == shape_of(c->input).at[1 + i]));
  bool is_pointwise = size * shape_of(c->kernel).at[1 - i] == 1 && shape_of(c->input).at[1 + i] == 1;
  if (c->groups > 1 || channels > FEW_CHANNELS || !(is_large || is_pointwise) || c->window[i].stride > LARGEST_STRIDE)
    return;
  c->input = pad_axis(b, c->input, zero_like(b, c->input), 3, 0, ENOUGH_CHANNELS - channels, 0);
  c->kernel = pad_axis(b, c->kernel, zero_like(b, c->kernel), 2, 0, ENOUGH_CHANNELS - channels, 0);
}

static bool is_image_sized(const Convolution *c) {
  return ints_equal(ints_range(shape_of(c->input), 1, 3), ints_range(shape_of(c->kernel), 0, 2));
}

static void avoid_window_faults(Builder *b, Convolution *c) {
  for (int i = 0; i < c->rank; i++) {
    if (avoids(c, FAULT_FEW_CHANNELS)) avoid_few_channels(b, c, i);
    if (avoids(c, FAULT_LONG_PADDING)) avoid_long_padding(b, c, i);
    if (avoids(c, FAULT_LONG_STRIDE)) avoid_long_strides(b, c, i);
  }
  bool has_one_tap = ints_all_are(ints_range(shape_of(c->kernel), 0, 2), 1);
  if (has_one_tap && is_depthwise(c) && avoids(c, FAULT_SINGLE_TAP)) add_zero_taps(b, c, 1, 1);
  bool gives_one_pixel = output_size(c, 0) * output_size(c, 1) == 1;
  bool keeps_its_size = output_size(c, 0) == shape_of(c->input).at[1] && output_size(c, 1) == shape_of(c->input).at[2];
  bool must_pad = is_image_sized(c) && (gives_one_pixel || !keeps_its_size) && avoids(c, FAULT_IMAGE_SIZED_KERNEL);
  for (int i = 0; i < c->rank; i++) {
    Window w = c->window[i];
    if (must_pad || w.base_dilation > 1 || MIN(w.low, w.high) < 0 || MAX(w.low, w.high) >= reach(c, i))
      pad_explicitly(b, c, i);
  }
}

/* A depthwise kernel that is too long becomes the sum of its halves. */
const Value *build_safely(Builder *b, Convolution c) {
  bool trims = !is_image_sized(&c) || avoids(&c, FAULT_IMAGE_SIZED_KERNEL); /* trimming alone mostly avoids it */
  for (int i = 0; i < c.rank; i++) {
    if (trims) trim_kernel(b, &c, i);
    int64_t size = shape_of(c.kernel).at[i];
    bool is_dense =
        c.window[0].stride * c.window[1].stride * c.window[0].window_dilation * c.window[1].window_dilation == 1;
    if (!is_depthwise(&c) || is_dense || size <= MAX(LONGEST_STRIDED_WINDOW, c.window[i].stride)) continue;
    if (!avoids(&c, FAULT_LONG_DEPTHWISE_WINDOW)) continue;
    Convolution rest = c;
    rest.kernel = build_slice(b, c.kernel, i, size / 2, size);
    rest.window[i].low -= size / 2 * c.window[i].window_dilation;
    c.kernel = build_slice(b, c.kernel, i, 0, size / 2);
    c.window[i].high -= (size - size / 2) * c.window[i].window_dilation;
    const Value *first = build_safely(b, c);
    return build_binary(b, OP_ADD, first, build_safely(b, rest));
  }
  avoid_window_faults(b, &c);
  return build_convolution(b, &c);
}

/* QNN takes the kernel reversed. Zero taps reach the rows that would otherwise be its output padding. */
static const Value *build_transposed(Builder *b, Convolution c) {
  c.kernel = reversed(b, c.kernel, INTS(0, 1));
  for (int i = 0; i < c.rank && avoids(&c, FAULT_OUTPUT_PADDING); i++) {
    int64_t missing = MAX(c.window[i].high + 1 - shape_of(c.kernel).at[i], 0);
    c.kernel = pad_axis(b, c.kernel, zero_like(b, c.kernel), i, 0, missing, 0);
    c.window[i].low += missing;
  }
  return build_convolution(b, &c);
}

/* A sequence of many channels costs up to 7 times less as a column of pixels, and one of few less as a row. */
static bool runs_along_height(Legalizer *z, const Convolution *c) {
  enum { MANY_CHANNELS = 128 };
  bool is_wide = c->groups == 1 && last_size(c->input) >= MANY_CHANNELS;
  return choose_whether(z->scheduler, "sequence axis", INTS(is_wide), is_wide && is_for_htp(z->target));
}

const Value *legalize_convolution(Legalizer *z, const Node *node, Values operands) {
  Builder *b = z->builder;
  Convolution c = describe(z, node, operands);
  if (node_int(node, ATTR_BATCH_GROUPS) > 1) regroup_batch(b, &c, node_int(node, ATTR_BATCH_GROUPS));
  if (c.rank == 3) fold_depth(b, &c);
  if (c.rank == 0) add_window_axis(b, &c, 0);
  if (c.rank == 1) {
    bool is_a_column = runs_along_height(z, &c);
    fold_samples(b, &c);
    add_window_axis(b, &c, is_a_column ? 1 : 0);
  }
  ungroup_if_better(b, &c);
  const Value *y = is_transposed(&c) ? build_transposed(b, c) : build_quickly(b, c);
  Dims order = features_last(node_ints(node, ATTR_OUTPUT_LAYOUT));
  Dims shape = dims_pick(shape_of(result(node, 0)), VIEW(order));
  Dims back = dims_inverse(VIEW(order));
  return build_transpose(b, build_reshape(b, y, VIEW(shape)), VIEW(back));
}
