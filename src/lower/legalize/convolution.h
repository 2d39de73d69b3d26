/* What convolution.c, which makes a convolution right, shares with quick_convolution.c, which makes it quick. */
#pragma once

#include "lower/legalize/legalize.h"

typedef struct {
  int64_t stride, low, high, base_dilation, window_dilation;
} Window;

/* The input is [batch, spatial..., features], and the kernel [spatial..., input features, output features]. */
typedef struct {
  const Value *input, *kernel;
  int rank; /* of the window */
  Window window[3];
  int64_t groups;
  DType dtype;
  const Legalizer *legalizer;
} Convolution;

const Value *zero_like(Builder *b, const Value *x);

/* Along spatial axis `i`: how many pixels one window spans, and how many windows there are. */
int64_t reach(const Convolution *c, int i);
int64_t output_size(const Convolution *c, int i);

bool is_depthwise(const Convolution *c);

/* `c` has two spatial axes. This avoids the HTP's faults. */
const Value *build_safely(Builder *b, Convolution c);

/* ---- quick_convolution.c. Each leaves alone what it cannot improve. */

/* For one spatial axis. The result has the same elements, but may have several samples in each row. */
void fold_samples(Builder *b, Convolution *c);

void ungroup_if_better(Builder *b, Convolution *c);

/* As build_safely(), perhaps in parts. */
const Value *build_quickly(Builder *b, Convolution c);
