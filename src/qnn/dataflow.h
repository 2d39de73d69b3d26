/* Who makes and who reads each tensor of a graph, and the parts of a graph as graphs of their own. */
#pragma once

#include "qnn/graph.h"

typedef LIST(const QnnNode *) QnnNodes;

/* Each array is by tensor id, and points into the graph. */
typedef struct {
  const QnnNode **makers; /* NULL for an input or a static tensor */
  QnnNodes *users;        /* in the graph's order, once for each use */
} QnnLinks;

QnnLinks qnn_graph_links(Arena *arena, const QnnGraph *graph);

/* The nodes that some tensor of `wanted` depends on, in order. */
QnnNodes qnn_nodes_needed_for(Arena *arena, const QnnGraph *graph, Ids wanted);

/* The tensors that have a role, in order. */
Ids qnn_tensors_in_role(Arena *arena, const QnnGraph *graph, QnnRole role);

/* A graph of `nodes` alone. Its first tensors are `inputs` and its next `outputs`, whatever their roles were. The
 * others keep their order, except that each node gets parameter tensors of its own, at the end. */
QnnGraph qnn_graph_extract(Arena *arena, const QnnGraph *graph, QnnNodes nodes, Ids inputs, Ids outputs);
