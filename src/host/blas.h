/* OpenBLAS, from the library that host_set_blas_library() named. Its integers have 32 bits. It is set to one thread,
 * so that it never competes with base/parallel.h: callers divide large jobs themselves. Safe from any thread. */
#pragma once

#include "base/status.h"

/* To be cast to the routine's real type. */
typedef void (*BlasFunction)(void);

/* Finds a routine by its usual symbol, such as "sgetrf_" or "cblas_sgemm", opening the library if need be. */
MUST_USE Status blas_find(const char *name, BlasFunction *function);

/* The routine in the library that host_set_scipy_lapack() named, or NULL. That library is the user's, so its threads
 * are left as they are, and it prints a complaint about a NaN. */
BlasFunction blas_find_in_scipy(const char *name);
