/* Where raise_ops() finds softmaxes, log-softmaxes and norms. It is for jax_qnn.quantize, which must not round inside
 * them. The functions here change nothing, and share their matchers with the rules that raise. */
#pragma once

#include "base/text.h"
#include "passes/view.h"

enum { MAX_NORMALIZER_OPERANDS = MAX_FACTORS + 3 };

typedef struct {
  Op op; /* what the pattern is raised to */
  struct {
    int count;
    const Value *at[MAX_NORMALIZER_OPERANDS];
  } operands; /* the floats that it starts from: its input, and any factors and biases */
} Normalizer;

/* Whether the view's value is the root of such a pattern. A softmax includes its mask and its bias. A norm ends before
 * the scale and the bias that follow it. */
bool find_softmax(const View *root, Normalizer *found);
bool find_log_softmax(const View *root, Normalizer *found);
bool find_norm(const View *root, Normalizer *found);

/* Simplifies `region`, and writes a JSON array with an entry for each pattern in it, loops and branches aside:
 *
 *   {"op": "softmax", "inner": [4, 5, 6, 7], "roots": [8]}
 *
 * The numbers are positions among the region's results: those that hold a value inside the pattern, and those that hold
 * its result, in any arrangement or type. So a caller makes a result of each value that it wants to ask about. */
void normalizers_write(Text *json, const Region *region);
