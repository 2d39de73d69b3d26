/* Recognises the integers that stand for a float, however the program rounds, shifts and clamps them. */
#pragma once

#include "ir/rewrite.h"
#include "passes/quantized.h"

/* A value that is clamp(round(x / scale), lowest, highest) + offset, in any type. */
typedef struct {
  const Value *x;
  double scale, lowest, highest, offset;
  const Value *divisor; /* what x is divided by in place of `scale`, where that is not one number; else NULL */
} Levels;

bool match_levels(const Value *value, Levels *levels);

/* Whether there is a Grid of these levels. */
bool levels_are_static(const Levels *levels);

/* Whether they have 8 bits or more, and a divisor that is computed from the largest magnitudes of x. */
bool is_fine_dynamic_rounding(const Levels *levels);

/* Whether `dtype` is an integer of 8 bits or fewer. */
bool is_narrow_integer(DType dtype);

/* Whether `value` is a large float constant that starts with such integers: JAX converts NumPy's before we see them. */
bool is_converted_constant(const Value *value);

/* The nodes that make `root` from `x` and from constants, as a region of one parameter; NULL if it takes more. */
const Region *region_between(Arena *arena, const Value *x, const Value *root);

/* The same for the float that `value`, which has these levels, stands for. */
const Region *scaled_levels(Arena *arena, const Levels *levels, const Value *value);

/* An OP_QUANTIZE of `x` that `definition` defines. Without one, it is spelled with round and clamp. */
const Value *build_quantize(Builder *b, const Value *x, Grid grid, const Region *definition);

/* The OP_QUANTIZE or OP_DYNAMIC_QUANTIZE of `x` to these levels. */
const Value *build_rounding(Builder *b, const Value *x, const Levels *levels, const Region *definition);

/* A rule for rewrite_with_views(); see product.c. */
bool raise_integer_product(Rewriter *rewriter, const Node *node);
