/* The integer softmax. Its rows are independent, so they may be arranged as any image, and its cost depends on that by
 * several times: attention over 1,500 frames takes 16 million cycles with each head's rows as one line, and 2.2 million
 * with 125 lines of 12. */
#include "lower/fixed/conversion.h"

enum {
  FEWEST_ROWS = 32,
  ROWS_IN_A_BLOCK = BLOCK_HEIGHT * BLOCK_WIDTH,
  LONG_ROW = 1024,   /* from here on, a wide image no longer fits on-chip memory */
  NARROW_IMAGE = 16, /* rows in a line */
  THREADS = 4,       /* so many lines keep the 8-bit kernel's threads busy */
  MOST_ROWS_IN_FOUR_LINES = 256,
  SHORT_ROW = 128,
  MANY_SHORT_ROWS = 1024, /* as in the windows of a Swin transformer */
};

enum { AS_IT_IS = 0 };

/* Adds the widest line of whole blocks that divides `rows` and has at most `most` of them, if there is a new one. */
static void offer_width(Dims *widths, int64_t rows, int64_t most) {
  int64_t width = most / BLOCK_WIDTH * BLOCK_WIDTH;
  while (width && rows % width) width -= BLOCK_WIDTH;
  if (width && !ints_contain(VIEW(*widths), width)) dims_push(widths, width);
}

/* How many rows to put in a line. */
static int64_t choose_width(Conversion *c, Ints shape, int bits) {
  int64_t length = shape.at[shape.count - 1];
  int64_t rows = ints_product(shape) / length;
  if (rows < FEWEST_ROWS) return AS_IT_IS;
  bool is_one_line = shape.at[shape.count - 2] == rows;
  Dims widths = {0};
  bool fills_blocks = bits == 16 && rows % ROWS_IN_A_BLOCK == 0; /* the compiler then tiles it well */
  if (is_one_line && length >= LONG_ROW && !fills_blocks) offer_width(&widths, rows, NARROW_IMAGE);
  if (is_one_line && bits == 8 && rows <= MOST_ROWS_IN_FOUR_LINES) offer_width(&widths, rows, rows / THREADS);
  if (!is_one_line && bits == 8 && length <= SHORT_ROW && rows >= MANY_SHORT_ROWS && rows % THREADS == 0)
    dims_push(&widths, rows / THREADS);
  dims_push(&widths, AS_IT_IS);
  Ints others = INTS(rows / THREADS, NARROW_IMAGE, rows / BLOCK_HEIGHT);
  FOR_EACH (most, others) offer_width(&widths, rows, most);
  return widths.at[choose(&c->l->scheduler, "softmax rows", INTS(rows, length, bits), widths.count)];
}

/* The quick kernels take no logits whose steps are finer than these, and the other is up to 8 times slower. Such a step
 * changes a weight by far less than the result's own rounding does. */
QuantParams params_for_softmax(const QnnNode *softmax, QuantParams logits) {
  static const double FINEST_STEP_8_BITS = 1e-4;
  static const double FINEST_STEP_16_BITS = 0x1p-18;
  double finest = (logits.bits == 8 ? FINEST_STEP_8_BITS : FINEST_STEP_16_BITS) / node_param(softmax, "beta");
  logits.scale = fmaxf(logits.scale, (float)finest);
  return logits;
}

QnnTensorId add_softmax(Conversion *c, const QnnNode *node, QnnTensorId x, QuantParams params) {
  Ints shape = tensor_at(c, x).shape;
  int64_t width = choose_width(c, shape, params.bits);
  if (width == AS_IT_IS) return add_quantized(c, node, IDS(x), params);
  int64_t length = shape.at[shape.count - 1];
  Ints image = INTS(1, ints_product(shape) / length / width, width, length);
  Params along_rows = PARAMS(scalar_param("axis", QNN_UINT32, image.count - 1), param_named(node, "beta"));
  QnnTensorId y =
      emit_making(c->e, QOP_SOFTMAX, IDS(emit_reshape(c->e, x, image)), along_rows, quantized_tensor(c, image, params));
  return emit_reshape(c->e, y, shape);
}
