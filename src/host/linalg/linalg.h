/* Library routines: cholesky, triangular_solve, FFT, and the custom calls that are not callbacks. */
#pragma once

#include "host/kernel.h"
#include "ir/graph.h"

/* Picks the kernel of `node` and makes its plan in `arena`, or fails if there is none. The kernel gets the node's
 * operands and results, dense and row-major, and no result overlaps another array. Any of them may be empty. */
MUST_USE Status linalg_plan(Arena *arena, const Node *node, Kernel *kernel, const void **plan);
