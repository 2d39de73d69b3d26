/* Rewrites ops that QNN lacks, runs slowly or gets wrong into the few forms that the lowering emits. It works on the
 * IR, so the tests run the outcome on the host. */
#pragma once

#include "ir/rewrite.h"
#include "lower/schedule.h"
#include "lower/target.h"
#include "passes/raised.h"

enum {
  LONGEST_STRIDED_WINDOW = 7,  /* see FAULT_AVERAGE_POOL_WINDOW and FAULT_LONG_DEPTHWISE_WINDOW */
  FEW_CHANNELS = 4,            /* see FAULT_FEW_CHANNELS and FAULT_FEW_DEPTHWISE_CHANNELS */
  MOST_CHANNELS_IN_BLOCKS = 8, /* of an image whose blocks of pixels may become channels */
};

/* `region` is an NPU graph, as placement makes them. */
const Region *legalize(Arena *arena, const Region *region, const Target *target, Scheduler *scheduler);

/* The graph with its KV caches in the order that attention wants. For a call, the prelude brings them into it. In a
 * file the parameter itself has that order, and `port_orders`, by parameter, gets the permutation from JAX's. */
const Region *with_state_in_device_form(Arena *arena, const Region *graph, const Target *target, Ints *port_orders);

/* Replaces each attention with its two products and its softmax, so that they can be placed apart. */
const Region *split_attention(Arena *arena, const Region *region);

typedef struct {
  Builder *builder;
  const Region *region; /* as it was before */
  const Target *target;
  Scheduler *scheduler;
  Numbers numbers;              /* those that the current node is likely to compute with */
  const bool *has_exposed_tail; /* as find_exposed_tails() gives it */
} Legalizer;

/* Builds the value of `node` from its `operands` in the new region, or returns NULL to keep the node. */
typedef const Value *LegalizeFunction(Legalizer *z, const Node *node, Values operands);

#define RAISED(id, name, operand_count, traits, round, matcher, rebuild, axes, scaling, errors, ending, legalize, \
               lower)                                                                                             \
  LegalizeFunction legalize;
#include "ir/raised.def"

/* ---- The plain ops */

LegalizeFunction legalize_add, legalize_clamp, legalize_convert, legalize_erf, legalize_exponential, legalize_fma,
    legalize_logarithm, legalize_logistic, legalize_atan2, legalize_power, legalize_round_away, legalize_scaling,
    legalize_sign;
LegalizeFunction legalize_convolution, legalize_dot, legalize_pad, legalize_pool;

bool has_legalizer(Op op);

/* The first step: makes one convolution of a sum of several with the same input. */
const Region *merge_branches(Arena *arena, const Region *region);

/* The last step, on a region whose ops are legal. */
const Region *fold_scales(Arena *arena, const Region *region);

/* ---- What the files of this folder share, with each other and with the lowering */

/* IN_FIXED_POINT if `is_fixed`, from find_fixed_point_values(), is set for any operand. */
Numbers numbers_of(const Node *node, const bool *is_fixed);

/* The graph with each bias set to 0 that only shifts whole rows of attention's scores. */
const Region *without_key_biases(Arena *arena, const Region *graph);

/* round(sum of a window) / n  ->  sum of a window / n. The NPU averages in one op, and would need three more for that.
 */
const Region *without_rounded_sums(Arena *arena, const Region *graph);

/* The graph in which rotary angles that are the same for all rows may be a product with a matrix. */
const Region *rotations_as_products(Arena *arena, const Region *graph, const Target *target, Scheduler *scheduler);

/* Whether an attention has a few queries and many keys of more than 8 bits. It then probably runs in floats. */
bool reads_a_long_cache(const Node *attention);

/* May change attention over a cache that was just updated into attention over its old rows and its new ones. */
void join_cache(Legalizer *z, Attention *attention);

/* Whether the host can compute a mask or a bias before the launch. It can one that is NULL. */
bool is_known_to_prelude(const Value *value);

/* A hidden logit becomes about -HUGE_LOGIT. That leaves room to subtract the row's maximum. QNN's softmax scales the
 * logits by its beta, and under a smaller one than this a hidden logit would no longer be far below the others. */
static const double HUGE_LOGIT = 30000, SMALLEST_BETA = 1.0 / 64;

/* May change a mask that the graph computes into a factor on the keys and a bias. */
void mask_the_keys(Legalizer *z, Attention *attention);

/* Whether these queries of an attention are a few sequences, of which each is best an image of 8 lines. */
bool is_a_batch_of_images(Ints queries);

/* The axis of its operand that a reshape, a transpose, a convert or a rounding leaves whole as `axis`; otherwise -1. */
int axis_before_move(const Node *node, int axis);

/* Whether it appends a few rows to many. */
bool looks_like_a_cache(const Node *concatenate);

/* The pad of zeros that a convolution takes as its own, or NULL. Its first operand is then the pad's. */
const Node *absorbed_pad(const Node *convolution);

/* Pads one axis with `fill`. The amounts at the ends may be negative. */
const Value *pad_axis(Builder *b, const Value *x, const Value *fill, int axis, int64_t low, int64_t high,
                      int64_t interior);
