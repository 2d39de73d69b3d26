/* A curve is a group of elementwise ops that is a function of one value, with nothing else but numbers in it. */
#pragma once

#include "ir/build.h"

enum { MAX_CURVE_STEPS = 160 };

/* One op or number. Its operands are steps that come later, or else the input. */
typedef struct {
  const Value *value;
  bool is_number;
  float number;
  int operands[3];
} Step;

/* The first step is the output, and the input counts as the step after the last. */
typedef struct {
  const Value *input;
  int count;
  Step at[MAX_CURVE_STEPS];
} Curve;

/* Makes the curve that is `output` itself, with no steps. */
void curve_begin(Curve *curve, const Value *output);

/* Takes in more ops, back to the next value that the output is a function of. After a failure the curve is unusable. */
bool curve_extend(Curve *curve);

bool curve_has(const Curve *curve, Op op);

/* Computes in float32, whatever the ops' types. */
float curve_at(const Curve *curve, float x);

/* Whether some step has another sign at `y` than at `x`, or takes another branch. */
bool curve_turns_between(const Curve *curve, float x, float y);

/* The same ops, as a region with one parameter. */
const Region *curve_region(Arena *arena, const Curve *curve);
