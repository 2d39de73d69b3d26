/* Chains of scales and shifts by constants, such as (x / 255 - mean) / deviation, each as one scale and one shift. */
#pragma once

#include "passes/view.h"

enum { MOST_AFFINE_STEPS = 8 };

typedef struct {
  Op op;
  bool is_reversed; /* constant - input */
  View input, constant;
} AffineStep;

/* The first step is the last to apply. */
typedef struct {
  View base;
  int count;
  AffineStep at[MOST_AFFINE_STEPS];
} AffineChain;

/* The steps that end in `view`, as far back as nothing else uses their results. There may be none. */
AffineChain match_affine_chain(const View *view);

/* Keeps the last steps to apply, as long as their constants vary only along `axes` of the value under `frame`, and
 * makes those axes the constants' index space. Returns whether that is all of them. */
bool narrow_affine_chain(AffineChain *chain, const View *frame, Ints axes);

bool affine_chain_scales(const AffineChain *chain);

/* x * scale + shift. Both are float32 constants, or NULL for 1 and for 0. */
typedef struct {
  const Value *scale, *shift;
} Affine;

/* `shape` arranges the index space of the chain's constants. */
Affine build_affine(Rewriter *rewriter, const AffineChain *chain, Ints shape);

/* Applies it to the float32 `x`, with its constants along `axes`. */
const Value *apply_affine(Builder *b, const Value *x, Affine affine, Ints axes);

/* Whether each element of a float32 constant has a magnitude from `low` to `high`. True for NULL. */
bool has_magnitudes_within(const Value *constant, double low, double high);
