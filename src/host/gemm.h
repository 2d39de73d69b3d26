/* Matrix products: by OpenBLAS where it has the type and the job repays the call, and by plain loops otherwise. */
#pragma once

#include "host/blas.h"
#include "ir/type.h"

/* In elements. */
typedef struct {
  int64_t row, column;
} MatrixStrides;

/* c[m, n] = a[m, k] . b[k, n], all of one native type. */
typedef struct {
  DType dtype;
  int64_t m, n, k;
  MatrixStrides a, b;
  int64_t c_row; /* the columns of c are adjacent */
  BlasFunction blas_gemm, blas_gemv;
} Gemm;

/* Whether BLAS can read such a matrix where it lies. */
bool gemm_takes(int64_t rows, int64_t columns, MatrixStrides strides);

/* Picks the routines. The sizes may be made smaller afterwards. */
void gemm_prepare(Gemm *gemm);

/* On the calling thread. Adds to `c` if `accumulate`. */
void gemm_run(const Gemm *gemm, void *c, const void *a, const void *b, bool accumulate);

/* As parallel_for() counts it: the nanoseconds that 1,000 such products take. */
int64_t gemm_cost(const Gemm *gemm);
