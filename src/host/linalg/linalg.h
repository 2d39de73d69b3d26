/* Library routines: cholesky, triangular_solve, FFT, and the custom calls that are not callbacks. */
#pragma once

#include "host/kernel.h"
#include "ir/graph.h"

/* Picks the kernel of `node`, or fails if there is none. `*plan` starts out as the node, and may be set to something
 * in `arena`. The kernel gets the node's operands and results, dense and row-major, and none overlaps another. Any of
 * them may be empty. */
MUST_USE Status linalg_plan(Arena *arena, const Node *node, Kernel *kernel, const void **plan);
