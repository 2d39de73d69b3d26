/* A QNN graph as text, for dumps and logs. */
#pragma once

#include "qnn/graph.h"

/* A line for each node, such as
 *
 *   %7: uint8[1,16] {scale=0.02 offset=-128} = FullyConnected in0: uint8[1,32] {...}, static3: int4[16,32] {...} */
const char *qnn_graph_text(Arena *arena, const QnnGraph *graph);
