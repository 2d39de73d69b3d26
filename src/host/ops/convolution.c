/* Convolution. With features last, the window under each output position is copied into one row of a tile of patches,
 * and the tile is multiplied by the kernel. A depthwise one has too little to multiply, and is summed directly. */
#include "base/cpu.h"
#include "base/parallel.h"
#include "host/gemm.h"
#include "host/ops/ops.h"
#include "host/ops/products.h"

enum { TILE_BYTES = 1 << 19, FEWEST_TILE_ROWS = 128, MOST_TILE_ROWS = 1024, OUTSIDE = -1 };

typedef struct {
  int64_t input, window, output; /* sizes */
  int64_t stride, low, base_dilation, window_dilation;
  int64_t pitch; /* of the input, in bytes */
} SpatialAxis;

/* Adds the product of two rows to a third. */
typedef void (*AddProduct)(void *sums, const void *x, const void *weights, int64_t n);

typedef struct {
  int rank; /* of the window; at least 1 */
  SpatialAxis *axes;
  int64_t size;         /* of an element */
  int64_t positions;    /* of the output, over all images */
  int64_t image_pitch;  /* in bytes, as are the next two */
  int64_t group_pitch;  /* from one group's input to the next one's */
  int64_t tap_bytes;    /* of one group's features at one position */
  int64_t groups, taps; /* a tap is one position in the window */
  int64_t tile_rows, tile_taps;
  Gemm gemm;
  AddProduct add_product; /* set if it is depthwise */
} Convolution;

typedef struct {
  const Convolution *conv;
  const char *input, *kernel;
  char *output;
} ConvolutionRun;

/* The input's byte offset along `axis`, or OUTSIDE for padding. */
static int64_t tap_offset(const SpatialAxis *axis, int64_t output, int64_t tap) {
  int64_t at = output * axis->stride - axis->low + tap * axis->window_dilation;
  if (axis->base_dilation > 1) {
    if (at % axis->base_dilation != 0) return OUTSIDE;
    at /= axis->base_dilation;
  }
  return at >= 0 && at < axis->input ? at * axis->pitch : OUTSIDE;
}

/* An output position: its image, and its index along each axis. */
typedef struct {
  int64_t image;
  int64_t at[MAX_RANK];
} Position;

static void position_set(const Convolution *conv, Position *position, int64_t index) {
  for (int axis = conv->rank - 1; axis >= 0; axis--) {
    position->at[axis] = index % conv->axes[axis].output;
    index /= conv->axes[axis].output;
  }
  position->image = index;
}

static void position_advance(const Convolution *conv, Position *position) {
  for (int axis = conv->rank - 1; axis >= 0; axis--) {
    if (++position->at[axis] < conv->axes[axis].output) return;
    position->at[axis] = 0;
  }
  position->image++;
}

/* A line is the taps that differ only along the last axis. Returns its offset in the input, or OUTSIDE. */
static int64_t line_offset(const Convolution *conv, const Position *position, int64_t line) {
  int64_t offset = position->image * conv->image_pitch;
  for (int axis = conv->rank - 2; axis >= 0; axis--) {
    const SpatialAxis *along = &conv->axes[axis];
    /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): position_set() fills every axis */
    int64_t step = tap_offset(along, position->at[axis], axis ? line % along->window : line);
    if (step == OUTSIDE) return OUTSIDE;
    offset += step;
    if (axis) line /= along->window;
  }
  return offset;
}

static void copy_line(const Convolution *conv, char *to, const char *line, int64_t output) {
  const SpatialAxis *last = &conv->axes[conv->rank - 1];
  int64_t bytes = conv->tap_bytes;
  int64_t first = tap_offset(last, output, 0);
  bool is_adjacent = last->pitch == bytes && last->window_dilation == 1 && last->base_dilation == 1;
  if (is_adjacent && first != OUTSIDE && tap_offset(last, output, last->window - 1) != OUTSIDE) {
    memcpy(to, line + first, (size_t)(last->window * bytes));
    return;
  }
  for (int64_t tap = 0; tap < last->window; tap++) {
    int64_t offset = tap_offset(last, output, tap);
    if (offset == OUTSIDE) {
      memset(to + tap * bytes, 0, (size_t)bytes);
    } else {
      memcpy(to + tap * bytes, line + offset, (size_t)bytes);
    }
  }
}

static void copy_patches(const Convolution *conv, char *patches, const char *input, int64_t first_position,
                         int64_t rows, int64_t first_tap, int64_t taps) {
  int64_t window = conv->axes[conv->rank - 1].window;
  int64_t first_line = first_tap / window;
  int64_t end_line = (first_tap + taps) / window;
  Position position;
  position_set(conv, &position, first_position);
  for (int64_t row = 0; row < rows; row++, position_advance(conv, &position)) {
    for (int64_t line = first_line; line < end_line; line++, patches += window * conv->tap_bytes) {
      int64_t offset = line_offset(conv, &position, line);
      if (offset == OUTSIDE) {
        memset(patches, 0, (size_t)(window * conv->tap_bytes));
      } else {
        copy_line(conv, patches, input + offset, position.at[conv->rank - 1]);
      }
    }
  }
}

static void multiply_tile(const ConvolutionRun *run, char *patches, int64_t first_position, int64_t group) {
  const Convolution *conv = run->conv;
  int64_t features = conv->tap_bytes / conv->size;
  Gemm g = conv->gemm;
  g.m = MIN(conv->positions - first_position, conv->tile_rows);
  char *out = run->output + (first_position * g.c_row + group * g.n) * conv->size;
  for (int64_t tap = 0; tap < conv->taps; tap += conv->tile_taps) {
    int64_t taps = MIN(conv->taps - tap, conv->tile_taps);
    g.k = g.a.row = taps * features;
    copy_patches(conv, patches, run->input + group * conv->group_pitch, first_position, g.m, tap, taps);
    const char *weights = run->kernel + (tap * features * g.b.row + group * g.n * g.b.column) * conv->size;
    gemm_run(&g, out, patches, weights, /*accumulate=*/tap > 0);
  }
}

static Status multiply_tiles(const void *context, int64_t start, int64_t stop) {
  const ConvolutionRun *run = context;
  const Convolution *conv = run->conv;
  Blob *patches = NULL;
  TRY(blob_create((size_t)(conv->tile_rows * conv->tile_taps * conv->tap_bytes), &patches));
  for (int64_t tile = start; tile < stop; tile++) {
    multiply_tile(run, patches->data, tile / conv->groups * conv->tile_rows, tile % conv->groups);
  }
  blob_release(patches);
  return OK;
}

#define DEFINE_ADD_PRODUCT(name, T)                                                                      \
  VECTORIZED(name, (void *sums, const void *x, const void *weights, int64_t n), (sums, x, weights, n)) { \
    SIMD for (int64_t i = 0; i < n; i++)((T *)sums)[i] += ((const T *)x)[i] * ((const T *)weights)[i];   \
  }
DEFINE_ADD_PRODUCT(add_product_f32, float)
DEFINE_ADD_PRODUCT(add_product_f64, double)

static Status sum_depthwise(const void *context, int64_t start, int64_t stop) {
  const ConvolutionRun *run = context;
  const Convolution *conv = run->conv;
  const SpatialAxis *last = &conv->axes[conv->rank - 1];
  int64_t bytes = conv->groups * conv->size;
  Position position;
  position_set(conv, &position, start);
  memset(run->output + start * bytes, 0, (size_t)((stop - start) * bytes));
  for (int64_t index = start; index < stop; index++, position_advance(conv, &position)) {
    for (int64_t line = 0; line * last->window < conv->taps; line++) {
      int64_t offset = line_offset(conv, &position, line);
      for (int64_t tap = 0; tap < last->window && offset != OUTSIDE; tap++) {
        int64_t step = tap_offset(last, position.at[conv->rank - 1], tap);
        if (step == OUTSIDE) continue;
        conv->add_product(run->output + index * bytes, run->input + offset + step,
                          run->kernel + (line * last->window + tap) * bytes, conv->groups);
      }
    }
  }
  return OK;
}

static Status run_convolution(const void *plan, void *const *inputs, void *const *outputs) {
  const Convolution *conv = plan;
  ConvolutionRun run = {conv, inputs[0], inputs[1], outputs[0]};
  if (conv->taps * conv->tap_bytes == 0) {
    memset(outputs[0], 0, (size_t)(conv->positions * conv->gemm.c_row * conv->size));
    return OK;
  }
  if (conv->add_product)
    return parallel_for(conv->positions, conv->taps * (conv->groups + 30) * 150, sum_depthwise, &run);
  int64_t tiles = (conv->positions + conv->tile_rows - 1) / conv->tile_rows * conv->groups;
  return parallel_for(tiles, gemm_cost(&conv->gemm) * (conv->taps / conv->tile_taps), multiply_tiles, &run);
}

/* A convolution being planned. */
typedef struct {
  Array input;  /* dense: [batch, spatial..., feature] */
  Array kernel; /* [spatial..., input feature, output feature] */
  Dims output;  /* its shape, in the input's order */
  Dims low, base_dilation;
} Problem;

static void describe_axes(Planner *p, Convolution *conv, const Problem *problem) {
  const Node *node = p->node;
  Ints input = problem->input.type.shape;
  Ints kernel = problem->kernel.type.shape;
  Ints output = VIEW(problem->output);
  int rank = output.count - 2;
  conv->rank = MAX(rank, 1);
  conv->axes = NEW_ARRAY(p->arena, SpatialAxis, conv->rank);
  conv->axes[0] = (SpatialAxis){1, 1, 1, 1, 0, 1, 1};
  for (int i = 0; i < rank; i++) {
    conv->axes[i] = (SpatialAxis){input.at[i + 1],
                                  kernel.at[i],
                                  output.at[i + 1],
                                  node_ints(node, ATTR_STRIDES).at[i],
                                  problem->low.at[i],
                                  problem->base_dilation.at[i],
                                  node_ints(node, ATTR_WINDOW_DILATION).at[i],
                                  ints_product(ints_range(input, i + 2, rank + 2)) * conv->size};
  }
  conv->taps = ints_product(ints_range(kernel, 0, rank));
  conv->positions = ints_product(ints_range(output, 0, rank + 1));
  conv->image_pitch = ints_product(ints_range(input, 1, rank + 2)) * conv->size;
  conv->tap_bytes = kernel.at[rank] * conv->size;
  bool groups_batch = node_int(node, ATTR_BATCH_GROUPS) > 1;
  conv->groups = node_int(node, groups_batch ? ATTR_BATCH_GROUPS : ATTR_FEATURE_GROUPS);
  conv->group_pitch = groups_batch ? output.at[0] * conv->image_pitch : conv->tap_bytes;
}

/* A tile should stay in cache, yet have enough rows to repay BLAS's packing of the kernel. Threads get equal shares. */
static void choose_tiles(Convolution *conv) {
  int64_t window = MAX(conv->axes[conv->rank - 1].window, 1);
  int64_t line_bytes = MAX(window * conv->tap_bytes, 1);
  int64_t lines = MAX(conv->taps / window, 1);
  int64_t rows = MIN(MAX(TILE_BYTES / (lines * line_bytes), FEWEST_TILE_ROWS), MOST_TILE_ROWS);
  int64_t tiles = (conv->positions + rows - 1) / rows;
  if (conv->positions * conv->taps * conv->tap_bytes > TILE_BYTES / 8) {
    tiles = (tiles + parallel_width() - 1) / parallel_width() * parallel_width();
  }
  conv->tile_rows = (conv->positions + tiles - 1) / tiles;
  conv->tile_taps = MIN(MAX(TILE_BYTES / (conv->tile_rows * line_bytes), 1), lines) * window;
}

static bool is_depthwise(const Convolution *conv) {
  enum { FEWEST_FEATURES = 4 };
  return conv->groups >= FEWEST_FEATURES && conv->group_pitch == conv->size && conv->tap_bytes == conv->size &&
         conv->gemm.n == 1 && dtype_is_float(conv->gemm.dtype);
}

static Array convolve(Planner *p, const Problem *problem) {
  DType dtype = problem->input.type.dtype;
  Convolution *conv = NEW(p->arena, Convolution);
  conv->size = (int64_t)dtype_size(dtype);
  describe_axes(p, conv, problem);
  choose_tiles(conv);
  int64_t features = problem->output.at[problem->output.count - 1];
  int64_t depth = conv->tile_taps * conv->tap_bytes / conv->size;
  conv->gemm = (Gemm){dtype, conv->tile_rows, features / conv->groups, depth, {depth, 1}, {features, 1}, features};
  gemm_prepare(&conv->gemm);
  if (is_depthwise(conv)) conv->add_product = dtype == DT_F32 ? add_product_f32 : add_product_f64;
  Array inputs[] = {problem->input, array_dense(p, problem->kernel)};
  return step_compute(p, run_convolution, conv, COUNT_OF(inputs), inputs, (Type){dtype, VIEW(problem->output)});
}

/* ---- A transposed convolution dilates its input by d, so an output meets data under only every dth tap. The outputs
 * that are d apart, a phase, use the same taps: they are a plain convolution, with a dth of the work. */

enum { MOST_PHASES = 8, FEWEST_OUTPUTS_FOR_PHASES = 1 << 12 };

static bool has_phases(const Node *node, const Problem *problem, int axis) {
  int64_t dilation = problem->base_dilation.at[axis];
  return dilation > 1 && dilation <= MIN(MOST_PHASES, problem->output.at[axis + 1]) &&
         ints_product(VIEW(problem->output)) >= FEWEST_OUTPUTS_FOR_PHASES &&
         node_ints(node, ATTR_STRIDES).at[axis] == 1 && node_ints(node, ATTR_WINDOW_DILATION).at[axis] == 1;
}

static Problem phase_of(Planner *p, Problem problem, int axis, int64_t phase) {
  int64_t dilation = problem.base_dilation.at[axis];
  int64_t first_tap = ((problem.low.at[axis] - phase) % dilation + dilation) % dilation;
  problem.kernel = array_every(p, problem.kernel, axis, first_tap, dilation);
  problem.output.at[axis + 1] = (problem.output.at[axis + 1] - phase + dilation - 1) / dilation;
  problem.low.at[axis] = (problem.low.at[axis] - phase - first_tap) / dilation;
  problem.base_dilation.at[axis] = 1;
  return problem;
}

static Array convolve_by_phases(Planner *p, const Problem *problem) {
  FOR_EACH (dilation, problem->base_dilation) {
    int axis = dilation_index;
    if (!has_phases(p->node, problem, axis)) continue;
    Array phases[MOST_PHASES];
    for (int i = 0; i < dilation; i++) {
      Problem phase = phase_of(p, *problem, axis, i);
      phases[i] = convolve_by_phases(p, &phase);
    }
    return array_interleave(p, phases, (int)dilation, axis + 1, VIEW(problem->output));
  }
  return convolve(p, problem);
}

/* ---- Layouts. Each lists two axes, and then the spatial ones. */

static Dims spatial_between(Ints before, Ints layout, Ints after) {
  Dims order = dims_from(before);
  dims_append(&order, ints_range(layout, 2, layout.count));
  dims_append(&order, after);
  return order;
}

static Dims features_last(Ints layout) {
  return spatial_between(INTS(layout.at[0]), layout, INTS(layout.at[1]));
}

static Array arranged_kernel(Planner *p, const Node *node) {
  Ints layout = node_ints(node, ATTR_KERNEL_LAYOUT);
  Dims reversed = {0};
  FOR_EACH (is_reversed, node_ints(node, ATTR_REVERSAL)) {
    if (is_reversed) dims_push(&reversed, layout.at[is_reversed_index + 2]);
  }
  Dims order = spatial_between(NO_INTS, layout, INTS(layout.at[1], layout.at[0]));
  return array_transpose(p, array_reverse(p, array_of(p, operand(node, 1)), VIEW(reversed)), VIEW(order));
}

Status plan_convolution(Planner *p, const Node *node) {
  Array kernel = arranged_kernel(p, node);
  DType dtype = product_dtype(node, ints_product(ints_range(kernel.type.shape, 0, kernel.type.shape.count - 1)));
  Dims input_order = features_last(node_ints(node, ATTR_INPUT_LAYOUT));
  Dims output_order = features_last(node_ints(node, ATTR_OUTPUT_LAYOUT));
  Array input = array_transpose(p, array_of(p, operand(node, 0)), VIEW(input_order));
  Problem problem = {.output = dims_pick(shape_of(result(node, 0)), VIEW(output_order)),
                     .low = dims_from(node_ints(node, ATTR_LOW)),
                     .base_dilation = dims_from(node_ints(node, ATTR_BASE_DILATION))};
  problem.input = array_dense(p, array_convert(p, input, dtype));
  problem.kernel = array_convert(p, kernel, dtype);
  Dims back = dims_inverse(VIEW(output_order));
  define(p, result(node, 0), array_transpose(p, product_result(p, convolve_by_phases(p, &problem)), VIEW(back)));
  return OK;
}
