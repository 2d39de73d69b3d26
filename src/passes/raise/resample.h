/* What the two ways to find a resize share: as a dot in resample.c, and as gathers in blends.c. */
#pragma once

#include "ir/build.h"

enum { LARGEST_MATRIX = 1 << 22 };

static const double WEIGHT_SLACK = 1e-4;

/* [from, to] */
typedef struct {
  const float *at;
  int64_t from, to;
} Matrix;

bool interpolates(Matrix m);

/* An OP_RESAMPLE, which gets a copy of the matrix. */
const Value *build_resample(Builder *outer, const Value *x, int64_t axis, Matrix m, DType dtype);
