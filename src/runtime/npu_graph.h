/* Makes a compiled candidate ready to run on the arguments of its region. */
#pragma once

#include "compiler/candidate.h"
#include "npu/graph.h"

/* The graph lives as long as `arena`, and the candidate must too. */
MUST_USE Status npu_graph_create(Arena *arena, const Candidate *candidate, NpuGraph **graph);
