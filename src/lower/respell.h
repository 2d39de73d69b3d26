/* Rewrites ops that QNN lacks, or runs badly, into the few forms that the lowering emits. It works on the IR, so the
 * host can check it. */
#pragma once

#include "ir/rewrite.h"
#include "lower/spelling.h"
#include "passes/raised.h"

/* Beyond this, QAIRT 2.51 gets an average pool or a depthwise convolution wrong if it has a stride. */
enum { LONGEST_STRIDED_WINDOW = 7 };
/* Up to so many input channels, a convolution gets kernels of its own, which are wrong for some shapes. */
enum { FEW_CHANNELS = 4 };

typedef struct {
  Chooser *chooser;
  bool has_prelude;         /* the result is lowered, and is not placed again */
  bool has_integer_weights; /* beside float activations */
  bool is_for_npu_floats;   /* as in Emitter */
} Respelling;

const Region *respell(Arena *arena, const Region *region, Respelling respelling);

/* Each builds the value of `node` from its `operands` in the new region. */
const Value *respell_attention(Builder *b, const Respelling *respelling, const Node *node, Values operands);
const Value *respell_convolution(Builder *b, Chooser *chooser, const Node *node, Values operands);
const Value *respell_pool(Builder *b, const Respelling *respelling, const Node *node, Values operands);
const Value *respell_ranking(Builder *b, const Node *node, Values operands);
const Value *respell_pick(Builder *b, Values operands); /* or NULL, to keep it */

typedef struct {
  const Value *queries, *keys, *values;
  Logits logits;
} Attention;

/* May change attention over a cache that was just updated into attention over its old rows and its new ones. */
void respell_cache(Builder *b, const Respelling *respelling, Attention *attention);

/* Whether it appends a few rows to many. */
bool looks_like_a_cache(const Node *concatenate);

/* The pad of zeros that a convolution takes as its own, or NULL. Its first operand is then the pad's. */
const Node *absorbed_pad(const Node *convolution);

/* Pads one axis with `fill`. The amounts at the ends may be negative. */
const Value *pad_axis(Builder *b, const Value *x, const Value *fill, int axis, int64_t low, int64_t high,
                      int64_t interior);
