/* Calls the LAPACK kernels that host_set_jaxlib_kernel() was given, through XLA's foreign function interface. Safe
 * from any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "host/linalg/lapack.h"

/* A scalar, a vector, or a column-major matrix. */
typedef struct {
  DType dtype;
  int rank;
  int64_t dims[2];
  void *data;
} JaxlibArray;

typedef struct {
  int operand_count, result_count, option_count;
  JaxlibArray arrays[MOST_ARRAYS];      /* the operands, then the results */
  const char *option_names[MOST_FLAGS]; /* in alphabetical order */
  char options[MOST_FLAGS];
} JaxlibCall;

typedef void *(*JaxlibKernel)(void *frame);

/* The kernel for a custom call's target, or NULL. */
JaxlibKernel jaxlib_find(const char *target);

/* False if the kernel refused or failed. It may have written to the results even so. The first failure warns. */
bool jaxlib_run(JaxlibKernel kernel, JaxlibCall *call);
