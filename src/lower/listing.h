/* A QNN graph as text, for the debug log. */
#pragma once

#include "qnn/graph.h"

/* One node a line. A tensor is its id and shape, after "in", "out" or "static" if it has that role. */
const char *graph_listing(Arena *arena, const QnnGraph *graph);
