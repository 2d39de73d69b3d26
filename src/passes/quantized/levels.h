/* Recognises the integers that stand for a float, however the program rounds, shifts and clamps them. */
#pragma once

#include "ir/graph.h"

/* A value that is clamp(round(x / scale), lowest, highest) + offset, in any type. */
typedef struct {
  const Value *x;
  double scale, lowest, highest, offset;
  const Value *divisor; /* what x is divided by in place of `scale`, where that is not one number; else NULL */
  bool is_inverse;      /* x is multiplied by `divisor`, as in Keras, which keeps 127 / peak */
} Levels;

bool match_levels(const Value *value, Levels *levels);

/* Whether there is a Grid of these levels. */
bool levels_are_static(const Levels *levels);

/* Whether they have 8 bits or more, and a divisor that is computed from the largest magnitudes of x. */
bool is_fine_dynamic_rounding(const Levels *levels);

/* Whether `dtype` is an integer of 8 bits or fewer. */
bool is_narrow_integer(DType dtype);

/* Whether `value` is a large float constant that holds only such integers, as when JAX converts NumPy's before we see
 * them. Sets `dtype` to int8 or uint8, whichever holds them. */
bool is_converted_constant(const Value *value, DType *dtype);
