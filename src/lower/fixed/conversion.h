/* What the files of this folder share while they convert one graph. Each float tensor of the graph keeps its id, and
 * gains fixed-point forms, which are new tensors. */
#pragma once

#include "lower/fixed/fixed.h"
#include "passes/quantized.h"

/* An unsigned encoding of activations: n means (n + offset) * scale. It has 8 or 16 bits, or 0 for none. */
typedef struct {
  int bits;
  float scale;
  int offset;
} Code;

typedef struct {
  double low, high;
} Interval;

/* An encoding that is worked out from others is looser than a calibrated one, so few may follow each other. */
enum { MOST_GUESSES = 3 };

/* What is known of a float tensor. */
typedef struct {
  const QnnNode *maker;
  const Value *constant;  /* of the prelude, for a static tensor */
  Code wanted;            /* the encoding that all its readers round it to, if there is one */
  bool is_read;           /* by a node that has been visited, on the way back */
  bool is_computed_with;  /* some node does more than to reshape or cast it on its way out of the graph */
  bool reaches_marker;    /* some marker depends on it */
  const QnnNode *softmax; /* its only reader, if that is one */

  bool has_floats;   /* the tensor itself has been made */
  QnnTensorId fixed; /* the form in which it was computed, or NO_TENSOR if that was floats */
  int guesses;       /* how many encodings in a row, up to here, were worked out and not calibrated */
} Form;

typedef struct {
  Lowering *l;
  Arena *arena;
  QnnGraph *graph; /* its nodes are the new ones */
  Form *forms;     /* by id, of the tensors that the graph had */
  Map converted;   /* from a tensor and a Code to a tensor */
  int origin;      /* of the nodes added next */
} Conversion;

/* ---- codes.c */

bool codes_equal(Code a, Code b);
Interval code_interval(Code code);
Code code_covering(Interval interval, int bits);
Code code_of_grid(Grid grid);
Code widened_code(Code code, int bits); /* the same numbers and more, if `bits` is larger */
Code symmetric_code(Code code);
Code code_of(const Conversion *c, QnnTensorId fixed);

/* ---- tensors.c */

double node_param(const QnnNode *node, const char *name); /* 0 if absent */
QnnTensor tensor_at(const Conversion *c, QnnTensorId id);
bool holds_floats(const Conversion *c, QnnTensorId id);
bool is_static(const Conversion *c, QnnTensorId id);
bool is_fixed(const Conversion *c, QnnTensorId id);

QnnTensorId add_tensor(Conversion *c, QnnTensor tensor);
QnnTensor coded_tensor(Conversion *c, Ints shape, Code code);

/* Adds a node with the op and parameters of `like`, and returns `output`. */
QnnTensorId add_like(Conversion *c, const QnnNode *like, Ids inputs, QnnTensorId output);

/* The same, with a new output that has the shape of the node's own. */
QnnTensorId add_coded(Conversion *c, const QnnNode *like, Ids inputs, Code code);

/* Whether the chip takes a second operand of 16 bits. */
bool takes_16_bit_weights(const Conversion *c);

/* A tensor of the original graph in one form or the other, converted if need be. */
QnnTensorId as_floats(Conversion *c, QnnTensorId id);
QnnTensorId as_fixed(Conversion *c, QnnTensorId id, Code code);

/* ---- constants.c: each takes a deferred static tensor */

void find_constants(Conversion *c);
void evaluate_as_floats(Conversion *c, QnnTensorId id);
Interval constant_interval(Conversion *c, QnnTensorId id);
QnnTensorId constant_as_fixed(Conversion *c, QnnTensorId id, Code code);

/* As int32, with a scale for each element, or one for all. NO_TENSOR if they do not fit. */
QnnTensorId constant_as_int32(Conversion *c, QnnTensorId id, const float *scales, int count);

/* Its elements, read as [outer, rows, inner] and stored as [rows, outer * inner]. NULL after a failure. */
const float *constant_rows(Conversion *c, Arena *arena, QnnTensorId id, int64_t outer, int64_t rows);

/* ---- weights.c */

/* What a product allows of its weights. */
typedef struct {
  int channel_axis;
  bool takes_blocks, takes_four_bits;
  const float *least_scales; /* for each channel; may be NULL */
} WeightRules;

/* The integers and scales that the weights are made of; NO_TENSOR if they are not. */
QnnTensorId weights_as_fixed(Conversion *c, QnnTensorId id, WeightRules rules);

/* The same for `weights` of [channels, depth], as the 1x1 kernel of a convolution, if they are 4-bit blocks whose
 * scales are small multiples of one for their channel. */
QnnTensorId stepped_blocks(Conversion *c, const float *weights, int64_t channels, int64_t depth);

/* What the sums of products of these weights with inputs in `input` stay within. */
Interval product_interval(const Conversion *c, QnnTensorId weights, Interval input);

/* ---- wanted.c */

Grid marker_grid(const QnnNode *marker);

/* Whether input `index` of the node is only moved or picked from, so that rounding may come before or after. */
bool commutes_with_rounding(const QnnNode *node, int index);

/* Fills in what the readers of each tensor want. */
void find_wanted(Conversion *c, const QnnGraph *original);

/* ---- products.c, kernels.c, logits.c: each adds and returns the integer form of a node, or NO_TENSOR */

QnnTensorId convert_product(Conversion *c, const QnnNode *node);
QnnTensorId convert_kernel(Conversion *c, const QnnNode *node);
QnnTensorId convert_logits(Conversion *c, const QnnNode *node);

WeightRules weight_rules(const Conversion *c, const QnnNode *node);
QnnTensorId bias_as_fixed(Conversion *c, QnnTensorId bias, Code input, QnnEncoding weights);

/* ---- weights_only.c */

/* Whether it is a FullyConnected with constant weights and bias, of a few rows and thousands of columns. */
bool is_wide_with_few_rows(const Conversion *c, const QnnNode *node);

/* Adds `node` with float activations and integer weights, if it is a product that can have them. */
bool convert_weights_only(Conversion *c, const QnnNode *node);
