/* What the files of this folder share while they lower one region.
 *
 * Reshapes, transposes and broadcasts emit nothing. They only change the Layout of a value, and an op that needs its
 * operand laid out in a certain way asks for that with arrange(). Most ops take whatever order they find, so a layout
 * that suits the convolutions carries through the graph, and the tensors stay within the NPU's rank. */
#pragma once

#include "ir/build.h"
#include "lower/graph_rewrite.h"
#include "lower/lower.h"
#include "passes/quantized.h"
#include "passes/ranges.h"

/* Where the elements of a value are. They are stored as an array of `extent`, transposed by `order`. */
typedef struct {
  Ints extent;         /* the value's shape, with 1 on each axis along which it repeats */
  Ints order;          /* the value's axes, outermost first */
  const Value *stored; /* a value of the prelude; if NULL, */
  QnnTensorId tensor;  /* a tensor, of any shape with that many elements */
} Layout;

typedef struct {
  const Target *target;
  Emitter emitter;
  Scheduler scheduler;
  Builder prelude;
  Arena *weights;
  bool defers_weights;
  Status failure; /* the first one; lowering goes on regardless */
  Ranges *ranges; /* of the region; NULL until they are needed */

  Numbers numbers;          /* those that the current node is likely to compute with */
  bool prefers_half_inputs; /* for those that the current node brings in. Inside, every float is float16 */
  bool prefers_small_vtcm;  /* as the first guess */
  int channel_axis;         /* that of the current node's result, from `channel_axes` */
  bool widens_weights;      /* integer weights are to be stored as float16 */

  Layout *layouts;          /* by value id */
  const Value **in_prelude; /* by value id: the same value in the prelude, for constants and moves of parameters */
  const Node **only_user;   /* by value id; NULL unless there is exactly one use */
  const Value **fused;      /* by node id: a node's operand that already holds its result */
  const bool *is_fixed;     /* by value id, as find_fixed_point_values() gives it */
  const int *channel_axes;  /* by value id, as find_channel_axes() gives it */
  const bool *is_watched;   /* by value id, as find_watched_values() gives it */

  Map shared;
  Map images;     /* from a count of pixels to a Tiling, for list_tilings() */
  Dims sequences; /* the counts of queries that float attentions have. The HTP lays those rows out in 8 lines */
  LIST(int64_t) padded_rows;                        /* the counts of rows that pad_node() is to make images of */
  LIST(int64_t) paired_images;                      /* the counts of pixels that a stem has made in pairs */
  LIST(const Value *) input_values, prelude_checks; /* of the prelude */
  LIST(QnnTensorId) input_tensors, check_tensors;
  Values prelude_results; /* as Lowered.prelude lists them, then those results that comes_from_prelude() */
  const Region *region;   /* as legalized */
  Lowered *lowered;
} Lowering;

/* Lowers one node, and gives its result a Layout. */
typedef void LowerFunction(Lowering *l, const Node *node);

#define RAISED(id, name, operand_count, traits, round, matcher, rebuild, axes, scaling, errors, ending, legalize, \
               lower)                                                                                             \
  LowerFunction lower;
#include "ir/raised.def"

/* Each replaces `l->lowered->graph`. They are in paired_pixels.c, fixed/types.c, fixed/ports.c, stacked_heads.c,
 * graph_faults.c, backends.c, port_shapes.c and prelude/absorb.c. */
#define GRAPH_PASS(name) void name(Lowering *l);
#include "passes/passes.def"

/* ---- fixed/ */

/* A fake-quant node, which notes for choose_types() that `x` is rounded. */
QnnTensorId emit_rounding(Lowering *l, QnnTensorId x, Grid grid);

/* Asks whether integers pay in `region` at all. If not, returns it without its roundings, and sets `widens_weights`. */
const Region *choose_integers(Lowering *l, const Region *region);

/* ---- port_shapes.c */

/* JAX's own, as far as the NPU is quick with it. */
Dims port_shape_in_jax(const Value *value);

/* ---- port_types.c */

/* Applies the target's PortRules to a graph that has absorbed its prelude. */
void apply_port_rules(Lowering *l);

/* The type of the port that holds an integer type exactly, or QNN_TYPE_COUNT. */
QnnType exact_integer_port(DType dtype);

/* ---- layout.c */

Layout layout_of(const Lowering *l, const Value *value);
Layout layout_of_stored(Lowering *l, const Value *in_prelude);
Layout layout_of_tensor(Lowering *l, QnnTensorId tensor, Ints extent, Ints order);
void define_result(Lowering *l, const Node *node, QnnTensorId tensor, Ints order);

/* The elements of `layout`, repeated up to `extent` and stored in `order`, as a tensor of `shape`. */
QnnTensorId arrange_layout(Lowering *l, Layout layout, Ints extent, Ints order, Ints shape);

/* The same for a whole value. Without a `shape`, the tensor keeps the one that it has. */
QnnTensorId arrange(Lowering *l, const Value *value, Ints order, Ints shape);

/* The axes of `value` in their stored order: those in `axes`, or the others. */
Dims stored_order_of(const Lowering *l, const Value *value, Ints axes);
Dims stored_order_without(const Lowering *l, const Value *value, Ints axes);

/* Whether it takes no transpose to have `layout` in `order`. */
bool is_stored_in(Layout layout, Ints order);

/* Whether `layout`, which has the axes of the current node's result, has that result's channels innermost. */
bool has_channels_last(const Lowering *l, Layout layout);

int64_t size_of_axes(const Value *value, Ints axes);

void lower_reshape(Lowering *l, const Node *node);
void lower_transpose(Lowering *l, const Node *node);
void lower_broadcast(Lowering *l, const Node *node);

/* ---- edges.c: what enters and leaves the graph */

/* The bytes of a constant of the prelude, which `arena` holds; NULL after a failure. */
const Blob *evaluate_in(Lowering *l, Arena *arena, const Value *constant);

/* The same as a static tensor holds it, with floats as float16. */
const Blob *evaluate_weights(Lowering *l, const Value *constant);

/* A value of the prelude as a tensor: an input, or a static tensor if it is constant. Float constants get their data
 * from choose_types(), and until then have the value as their source. */
QnnTensorId bring_in(Lowering *l, const Value *in_prelude, Ints shape);
QnnTensorId float_constant(Lowering *l, double number, Ints shape);
QnnTensorId times(Lowering *l, QnnTensorId x, double factor);

/* The first value of the prelude that was offered under `key`, so that layers share one mask. */
const Value *shared_in_prelude(Lowering *l, Ints key, const Value *offered);

/* Has each run check that all of `x` is at least `low`, or at most `high`. */
void check_at_least(Lowering *l, const Node *node, QnnTensorId x, double low);
void check_at_most(Lowering *l, const Node *node, QnnTensorId x, double high);

/* Has each run check that the node's result has not overflowed. */
void check_for_overflow(Lowering *l, const Node *node);

/* Has each run check, before the launch, that `are_visible` is all true. It is a value of the prelude. */
void check_before_launch(Lowering *l, const Node *softmax, const Value *are_visible);

/* Whether a result of the region is left to absorb_prelude(), and so is no output of the graph before that. */
bool comes_from_prelude(const Lowering *l, const Value *result);

/* Ends the emission: sets `l->prelude_results`, and the graph of `l->lowered`. */
void finish_graph(Lowering *l);

/* ---- barriers.c: copies that keep Qualcomm's compiler from joining two ops wrongly */

/* Whether `x` is a slice, with perhaps rectifiers, concatenations and roundings after it, of anything but a
 * convolved 2-D image or shuffled channels. A convolution of it would meet FAULT_INPUT_READ_IN_PLACE. */
bool is_crop(const Emitter *e, QnnTensorId x);

/* `images`, as the input of a convolution. */
QnnTensorId before_convolution(Lowering *l, QnnTensorId images, int64_t window_height);

/* `y`, the result of a plain convolution, which is `convolution` in the IR. */
QnnTensorId after_convolution(Lowering *l, const Node *convolution, QnnTensorId y);

/* `y`, the result of a FullyConnected, whose input is `rows` in the IR. */
QnnTensorId after_fully_connected(Lowering *l, const Value *rows, QnnTensorId y);

QnnTensorId after_concatenation(Lowering *l, const Node *concatenate, QnnTensorId joined);

/* ---- One file for each family of ops. A refusal says why the NPU cannot take a node, or is NULL. */

/* Applies a QNN op that broadcasts its operands. */
enum { MOST_OPERANDS = 3 };
Layout combine(Lowering *l, QnnOp op, const Layout *given, int count, QnnType type);
QnnOp qnn_op_of(const Node *elementwise); /* or QOP_NONE */
const char *elementwise_refusal(const Node *node);
void lower_elementwise(Lowering *l, const Node *node);

/* Reads `x` as [outer, size, inner], and finds or makes an axis of the tensor that spans `size`, with `step` of its
 * entries for each of those. */
typedef struct {
  QnnTensorId tensor;
  int axis;
  int64_t step;
} AxisSpan;
AxisSpan find_span(Lowering *l, QnnTensorId x, int64_t outer, int64_t size, bool must_be_exact);
QnnTensorId slice_span(Emitter *e, AxisSpan span, int64_t start, int64_t count, int64_t stride);
void lower_slice(Lowering *l, const Node *node);
void lower_concatenate(Lowering *l, const Node *node);
void lower_pad(Lowering *l, const Node *node);

const char *gather_refusal(const Node *node);
void lower_gather(Lowering *l, const Node *node);
const char *scatter_refusal(const Node *node);
void lower_scatter(Lowering *l, const Node *node);
void lower_dynamic_slice(Lowering *l, const Node *node);
void lower_dynamic_update_slice(Lowering *l, const Node *node);
void lower_reverse(Lowering *l, const Node *node);

/* Fuses the addition of a constant that varies only along `channel_axes`, and returns it; or else NO_TENSOR. */
QnnTensorId take_bias(Lowering *l, const Node *product, Ints channel_axes);
void lower_dot(Lowering *l, const Node *node);

const char *convolution_refusal(const Node *node);
void lower_convolution(Lowering *l, const Node *node);

Op combiner_of(const Node *node); /* or the node's own op, if its body is not one op */
const char *reduction_refusal(const Node *node);

const char *pooling_refusal(const Node *node);
void lower_reduce_window(Lowering *l, const Node *node);
