/* The op table, and the enumerations that attributes hold. */
#pragma once

#include <stdbool.h>

typedef enum {
  OP_ELEMENTWISE = 1,
  OP_COMMUTES = 2,
  OP_MOVES = 4,   /* every element of the result is a copy of an operand's */
  OP_EFFECTS = 8, /* never merged, dropped or reordered */
  OP_OPAQUE = 16, /* never evaluated at compile time */
  OP_RAISED = 32, /* see raised.def */
  OP_TAKES_MASK = 64,
} OpTrait;

typedef enum {
#define OP(id, ...) OP_##id,
#include "ir/ops.def"
  OP_COUNT
} Op;

enum { ANY_OPERAND_COUNT = -1 };

const char *op_name(Op op);
int op_operand_count(Op op);
bool op_is(Op op, unsigned traits); /* whether it has any of them */

/* Reshape, transpose and broadcast: the ops that only change how elements are indexed. */
bool op_is_view(Op op);

typedef enum { COMPARE_EQ, COMPARE_NE, COMPARE_GE, COMPARE_GT, COMPARE_LE, COMPARE_LT } Direction;
typedef enum { FFT_FORWARD, FFT_INVERSE, FFT_REAL_FORWARD, FFT_REAL_INVERSE } FftType;
typedef enum { RNG_DEFAULT, RNG_THREE_FRY, RNG_PHILOX } RngAlgorithm;
typedef enum { RNG_UNIFORM, RNG_NORMAL } RngDistribution;
typedef enum { TRANSPOSE_NONE, TRANSPOSE_PLAIN, TRANSPOSE_ADJOINT } Transposition;

/* The highest that either operand, or a dot algorithm, asks for. */
typedef enum { PRECISION_DEFAULT, PRECISION_HIGH, PRECISION_HIGHEST } Precision;
