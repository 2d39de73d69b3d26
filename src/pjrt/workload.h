/* A rough count of what a program does, for cost_analysis() and to choose the thread that runs it. */
#pragma once

#include "ir/graph.h"

/* As in XLA's analysis, a loop counts as one trip. */
typedef struct {
  double flops, bytes_accessed;
  bool has_loops, has_callbacks;
} Workload;

Workload workload_of(const Region *region);
