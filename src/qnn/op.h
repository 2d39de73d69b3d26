/* The table of QNN ops, which is in ops.def. */
#pragma once

#include <stdbool.h>

typedef enum {
  QOP_NONE,
#define QNN_OP(id, ...) QOP_##id,
#include "qnn/ops.def"
  QOP_COUNT
} QnnOp;

typedef enum {
  QOP_IS_PRODUCT = 1,     /* a matmul or a convolution. Its inputs are the data, the weights, and perhaps a bias */
  QOP_IS_ADAPTER = 2,     /* it only brings a tensor into the type or the layout that the next op needs */
  QOP_IS_REDUCTION = 4,   /* over the parameter "axes" */
  QOP_MOVES = 8,          /* it copies elements to other places */
  QOP_PREFERS_IMAGES = 16 /* the HTP takes up to ten times longer over a matrix than over its rows as pixels */
} QnnOpTrait;

/* How the encoding of an op's result follows from those of its inputs, when it runs in fixed point. */
typedef enum {
  KERNEL_NONE, /* it has only a float kernel */
  KERNEL_PRODUCT,
  KERNEL_NORM,
  /* The result keeps the encoding, since its elements are those of */
  KERNEL_PICKS,          /* the first input, perhaps clamped, */
  KERNEL_PICKS_FROM_ALL, /* of any input, */
  KERNEL_SELECT,         /* or of any but the first; */
  KERNEL_BLENDS,         /* or since they lie between those of the first. */
  /* Its range can be worked out from theirs, */
  KERNEL_SUM,
  KERNEL_DIFFERENCE,
  KERNEL_MULTIPLE,
  KERNEL_WITHIN,      /* inside the union of the inputs' ranges */
  KERNEL_EITHER_SIGN, /* inside the input's range and its mirror image */
  KERNEL_LEAKY,       /* inside the first input's range and its product with the second's */
  /* or is fixed, */
  KERNEL_ZERO_TO_ONE,
  KERNEL_MINUS_ONE_TO_ONE,
  /* or must have been calibrated. */
  KERNEL_UNBOUNDED,
} IntegerKernel;

const char *qnn_op_name(QnnOp op);
bool qnn_op_is(QnnOp op, unsigned traits); /* whether it has any of them */
IntegerKernel qnn_op_integer_kernel(QnnOp op);
