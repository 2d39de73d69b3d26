/* Fixed point. Every region is first emitted in floats, with a QOP_FAKE_QUANT for each rounding and with its constants
 * not yet computed. choose_types() then gives each tensor its own type: an op between roundings becomes its integer
 * kernel, and one that has none stays in floats, between a Dequantize and a Quantize.
 *
 * This is what the files of this folder share meanwhile. Each float tensor keeps its id, and gains fixed-point forms,
 * which are new tensors. */
#pragma once

#include <math.h>

#include "lower/lowering.h"
#include "passes/quantized.h"

/* The quantization parameters of an activation: the unsigned level n means (n + offset) * scale. It has 8 or 16 bits,
 * or 0 for none. */
typedef struct {
  int bits;
  float scale;
  int offset;
} QuantParams;

typedef struct {
  double low, high;
} Interval;

/* An encoding that is worked out from others is looser than a calibrated one, so few may follow each other. */
enum { MOST_GUESSES = 3 };

/* Leaves half of the accumulator's 32 bits to the products. */
static const float LARGEST_BIAS_LEVEL = 0x1p30F;

/* What is known of a float tensor. */
typedef struct {
  QuantParams wanted;     /* the encoding that all its readers round it to, if there is one */
  bool is_computed_with;  /* some node does more than to reshape or cast it on its way out of the graph */
  bool reaches_rounding;  /* some rounding depends on it */
  const QnnNode *softmax; /* its only reader, after reshapes and transposes, if that is one */

  bool is_converted; /* the node that makes it was, along with an earlier one */
  bool has_floats;   /* the tensor itself has been made */
  QnnTensorId fixed; /* the form in which it was computed, or NO_TENSOR if that was floats */
  int guesses;       /* how many encodings in a row, up to here, were worked out and not calibrated */
} Form;

typedef struct {
  Lowering *l;
  Arena *arena;
  GraphRewriter *rewriter;
  Emitter *e;  /* the rewriter's */
  Form *forms; /* by id, of the tensors that the graph had */
} Conversion;

/* ---- params.c */

bool params_equal(QuantParams a, QuantParams b);
Interval params_interval(QuantParams params);
QuantParams params_covering(Interval interval, int bits);
QuantParams params_of_grid(Grid grid);
QuantParams widened_params(QuantParams params, int bits); /* the same numbers and more, if `bits` is larger */
QuantParams symmetric_params(QuantParams params);
QuantParams params_of(const Conversion *c, QnnTensorId fixed);

/* ---- tensors.c */

double node_param(const QnnNode *node, const char *name); /* 0 if absent */
QnnTensor tensor_at(const Conversion *c, QnnTensorId id);
bool holds_floats(const Conversion *c, QnnTensorId id);
bool is_static(const Conversion *c, QnnTensorId id);
bool is_fixed(const Conversion *c, QnnTensorId id);

const QnnNode *maker_of(const Conversion *c, QnnTensorId id); /* in the graph as it was */

QnnTensor quantized_tensor(Conversion *c, Ints shape, QuantParams params);

/* Adds a node like `like` on other inputs, whose output has these parameters. */
QnnTensorId add_quantized(Conversion *c, const QnnNode *like, Ids inputs, QuantParams params);

/* A tensor of the original graph in one form or the other, converted if need be. */
QnnTensorId as_floats(Conversion *c, QnnTensorId id);
QnnTensorId as_fixed(Conversion *c, QnnTensorId id, QuantParams params);

/* ---- constants.c: each takes a static tensor of floats that has no data yet */

void evaluate_as_floats(Conversion *c, QnnTensorId id);
Interval constant_interval(Conversion *c, QnnTensorId id);
QnnTensorId constant_as_fixed(Conversion *c, QnnTensorId id, QuantParams params);

/* As int32, with a scale for each element, or one for all. NO_TENSOR if they do not fit. */
QnnTensorId constant_as_int32(Conversion *c, QnnTensorId id, const float *scales, int count);

/* The constant of the prelude that it holds, as [channels, the other axes]. */
const Value *constant_by_channel(Conversion *c, QnnTensorId id, int channel_axis);

/* The elements of such a constant as float32, which `arena` holds. NULL after a failure. */
const float *floats_of(Conversion *c, Arena *arena, const Value *constant);
const float *constant_floats(Conversion *c, Arena *arena, QnnTensorId id);

/* ---- weight_levels.c */

enum { HIGHEST_OF_4_BITS = 7 };

/* Weights of [channels, depth], as levels around zero times a scale for each block along the depth. */
typedef struct {
  int64_t channels, depth;
  int64_t block; /* the depth, if a whole channel has one scale */
  int8_t *levels;
  float *scales; /* none is negative, and one of 0 has only levels of 0 */
  float *shifts; /* if not NULL, what is added to all the weights of each block */
} WeightLevels;

/* What a reader of levels can deal with. Each includes those before it. */
typedef enum { ONE_SCALE_FOR_A_CHANNEL, SCALES_FOR_BLOCKS, SHIFTS_FOR_BLOCKS } LevelForm;

bool levels_fit_4_bits(const WeightLevels *weights);

/* Rounds half away from zero, in a way that vectorizes. */
static inline int nearest_level(float x) {
  return (int)(x + copysignf(0.5F, x));
}

/* From the constant's encoding. Fails if it has none, or one that QNN cannot express. */
bool read_weight_levels(Conversion *c, Arena *arena, const Value *by_channel, LevelForm form, WeightLevels *weights);

/* For floats whose channels hold small multiples of one number each, as weights do that were rounded before JAX saw
 * them. */
bool search_weight_levels(Conversion *c, Arena *arena, const Value *by_channel, WeightLevels *weights);

/* The largest number of which `values` are whole multiples, from -`highest` - 1 to `highest`; 0 if they are all zero,
 * and negative if there is none. */
float common_unit(const float *values, int64_t count, int highest);

/* ---- weights.c */

/* What a product allows of its weights. */
typedef struct {
  int channel_axis;
  bool has_float_activations; /* then blocks will do, and the weights must have an encoding */
  bool needs_whole_words;     /* then a matrix may come back with more columns, of zeros */
  const float *least_scales;  /* for each channel; may be NULL */
  /* If not NULL, the weights may lack a shift for each block, so as to fit fewer bits. This is then set to those shifts
   * times the size of a block, as float16 of [channels, blocks], and otherwise to NO_TENSOR. */
  QnnTensorId *shifts;
} WeightRules;

/* The static tensor in fixed point, or NO_TENSOR if its numbers are no levels times scales. */
QnnTensorId weights_as_fixed(Conversion *c, QnnTensorId id, WeightRules rules);

/* `weights` as the 1x1 kernel of a convolution, if they are 4-bit blocks whose scales are small multiples of one for
 * their channel. Otherwise NO_TENSOR. */
QnnTensorId stepped_blocks(Conversion *c, const WeightLevels *weights);

/* Adds a convolution of one pixel whose result is `output`. QAIRT 2.51 takes stepped blocks in no other op. */
QnnTensorId add_as_convolution(Conversion *c, Ids inputs, QnnTensor output);

/* What the sums of products of these weights with inputs in `input` stay within. */
Interval product_interval(const Conversion *c, QnnTensorId weights, Interval input);

/* ---- wanted.c */

Grid rounding_grid(const QnnNode *fake_quant);
QuantParams rounding_params(const Conversion *c, const QnnNode *fake_quant); /* those of its result */

/* Whether input `index` of the node is only moved or picked from, so that rounding may come before or after. */
bool commutes_with_rounding(const QnnNode *node, int index);

/* Fills in what the readers of each tensor want. */
void find_wanted(Conversion *c);

/* ---- products.c, kernels.c, logits.c: each adds and returns the integer form of a node, or NO_TENSOR */

QnnTensorId convert_product(Conversion *c, const QnnNode *node);
QnnTensorId convert_kernel(Conversion *c, const QnnNode *node);
QnnTensorId convert_logits(Conversion *c, const QnnNode *node);

WeightRules weight_rules(const Conversion *c, const QnnNode *node);
QnnTensorId bias_as_fixed(Conversion *c, QnnTensorId bias, QuantParams input, QnnEncoding weights);

/* ---- affine.c */

/* If a chain of scales and shifts by channel starts at `first`, converts all its nodes, and marks them so. */
bool convert_channel_affine(Conversion *c, const QnnNode *first);

/* ---- softmax.c */

/* The encoding to give the input of `softmax`, in place of `logits`. */
QuantParams params_for_softmax(const QnnNode *softmax, QuantParams logits);

/* Adds a softmax like `node` of the fixed-point tensor `x`, with its rows arranged as is quickest. */
QnnTensorId add_softmax(Conversion *c, const QnnNode *node, QnnTensorId x, QuantParams params);

/* ---- weights_only.c */

/* Whether its weights are one matrix: it is a FullyConnected, or a 1x1 convolution with no groups. */
bool is_dense(const Conversion *c, const QnnNode *node);

/* Whether it is a dense layer with constant weights and bias, of a few rows and thousands of columns. */
bool is_wide_with_few_rows(const Conversion *c, const QnnNode *node);
bool has_few_rows(const Conversion *c, const QnnNode *node); /* as a dense layer of a decode step has */

/* Adds `node` with float activations and integer weights, if it is a product that can have them. */
bool convert_weights_only(Conversion *c, const QnnNode *node);
