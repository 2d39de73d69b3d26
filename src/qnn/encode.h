/* The structure of a graph as a list of words: everything but the data of static tensors and the nodes' origins. */
#pragma once

#include "qnn/graph.h"

Ints qnn_graph_encode(Arena *arena, const QnnGraph *graph);

/* `words` come from qnn_graph_encode() of this build. The graph points into them, and its tensors have no data. */
QnnGraph qnn_graph_decode(Arena *arena, const int64_t *words);
