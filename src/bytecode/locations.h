/* Finds the user's line and the name scope in an MLIR location. */
#pragma once

#include "bytecode/attributes.h"

/* Whose code a frame is in. We report the innermost frame of the highest rank. */
typedef enum { FRAME_NONE, FRAME_OF_LIBRARY, FRAME_OF_USER } FrameRank;

typedef struct {
  Location location;
  FrameRank rank;
} Origin;

/* `index` may be ABSENT. The strings are the module's. */
Origin origin_decode(File *file, int index);

/* The origin of an op of a function that is inlined at `call`. JAX lowers a function once for all its call sites, so
 * the op's own frames and scope end at the function. */
Origin origin_inlined(File *file, Origin op, Origin call);
