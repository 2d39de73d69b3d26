/* The limits within which the results of a graph count. */
#pragma once

#include "base/arena.h"

/* The NPU's floats: the two largest, and the smallest that keeps all 11 bits. */
#define NPU_LARGEST 65504.0
#define NPU_NEXT_TO_LARGEST 65472.0
#define NPU_SMALLEST_NORMAL 6.103515625e-5

typedef enum {
  CHECK_DOMAIN,       /* the NPU gets the op wrong outside a domain, as it does log(x) below 6e-5 */
  CHECK_VISIBLE_ROWS, /* no mask or bias of the softmax hides a whole row */
  CHECK_OVERFLOW,     /* the op's result fits float16. Otherwise a later op, such as a norm, would hide that */
} CheckKind;

/* A number that each run computes, and that must stay between `low` and `high` for the results to count. */
typedef struct {
  CheckKind kind;
  int origin; /* the Location.origin of the op */
  double low, high;
} Check;

typedef LIST(Check) Checks;
