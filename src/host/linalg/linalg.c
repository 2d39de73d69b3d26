/* Picks the library routine for an op or a custom call. */
#include "host/linalg/linalg.h"

#include "host/linalg/fft.h"
#include "host/linalg/lapack.h"

Status linalg_plan(Arena *arena, const Node *node, Kernel *kernel, const void **plan) {
  if (node->op == OP_FFT) {
    fft_plan(arena, node, kernel, plan);
    return OK;
  }
  const LapackRoutine *routine = lapack_find(node);
  if (routine) return lapack_plan(arena, node, routine, kernel, plan);
  return status_error(STATUS_UNIMPLEMENTED,
                      "the qnn backend does not know the custom call \"%s\". Run this function on the backend that the "
                      "call was written for, or wrap it in jax.pure_callback",
                      node_string(node, ATTR_TARGET));
}
