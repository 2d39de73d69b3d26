/* A formula applied to whole arrays: what fuse.c plans, and how it runs. */
#pragma once

#include "host/elementwise/formula.h"
#include "host/kernel.h"
#include "host/walk.h"

typedef struct {
  Walk walk;
  int reg;
  bool is_dense;
} Source;

typedef struct Fusion {
  Formula formula;
  int64_t count;
  LIST(Source) sources;
  LIST(int64_t) output_sizes;
} Fusion;

/* The kernel whose plan is `fusion`. It needs to know the code and the sources only. */
Kernel fusion_kernel(const Fusion *fusion);
