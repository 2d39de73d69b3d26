/* What the floats of a region can be: an interval for each value, carried from constants, types and the ops that bound
 * their results. bounds.h does the same for integers, exactly.
 *
 * A value's range is found when it is first asked for, since that may take a pass over the weights before it. */
#pragma once

#include "ir/graph.h"

/* What a float parameter is taken to stay within: that of pixels. Verification watches over larger ones. */
#define ORDINARY_INPUT 256.0

typedef struct {
  double low, high;
  bool is_whole; /* every element is a whole number */
} Range;

static inline double range_peak(Range range) {
  return MAX(-range.low, range.high);
}

typedef struct Ranges Ranges;

Ranges *ranges_create(Arena *arena, const Region *region);
Range range_of(Ranges *ranges, const Value *value);

typedef struct {
  int64_t count;
  const float *at;
} Floats;

/* The elements of a constant, without its broadcasts. None if it cannot be computed. */
Floats evaluate_floats(Arena *arena, const Value *constant);

/* The length of the constant weights of each output channel of a dot or a convolution. That is the spread of its
 * results, if its other operand has a spread of 1. None if neither operand is constant. */
Floats channel_gains(Arena *arena, const Node *product);
