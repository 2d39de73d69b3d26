/* Builds the ops that round, and the regions that define them. */
#pragma once

#include "ir/build.h"
#include "passes/quantized.h"
#include "passes/quantized/levels.h"

/* The nodes that make `root` from `x` and from constants, as a region of one parameter; NULL if it takes more. */
const Region *region_between(Arena *arena, const Value *x, const Value *root);

/* The same for the float that `value`, which has these levels, stands for. */
const Region *scaled_levels(Arena *arena, const Levels *levels, const Value *value);

/* An OP_QUANTIZE of `x` that `definition` defines. Without one, it is decomposed into round and clamp. */
const Value *build_quantize(Builder *b, const Value *x, Grid grid, const Region *definition);

/* The OP_QUANTIZE or OP_DYNAMIC_QUANTIZE of `x` to these levels. */
const Value *build_rounding(Builder *b, const Value *x, const Levels *levels, const Region *definition);
