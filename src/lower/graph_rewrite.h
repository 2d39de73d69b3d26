/* The frame of a pass over a QNN graph: copy it node by node, and let a rule emit something else in a node's place. */
#pragma once

#include "lower/emit.h"
#include "qnn/dataflow.h"

typedef struct {
  Emitter emitter; /* it starts with no nodes, and with the source's tensors under their own ids */
  QnnGraph source;
  QnnLinks links;            /* of the source */
  QnnTensorId *replacements; /* by id in the source; at first, each is itself */
  void *context;
} GraphRewriter;

/* Either makes or replaces every output of `node` and returns true, or returns false to have it copied. The node's
 * inputs have been replaced already. */
typedef bool (*GraphRule)(GraphRewriter *r, const QnnNode *node);

/* Applies `rule` to each node, then drops what became unused. The graph keeps its inputs and outputs, in order. */
QnnGraph rewrite_graph(Arena *arena, const QnnGraph *graph, GraphRule rule, void *context);

/* The same in three steps, for a pass that has more to do between them. `rule` may be NULL. */
GraphRewriter graph_rewrite_begin(Arena *arena, const QnnGraph *graph, void *context);
void graph_rewrite_nodes(GraphRewriter *r, GraphRule rule);
QnnGraph graph_rewrite_end(GraphRewriter *r);

/* From here on, `replacement` stands for the tensor `old` of the source, and is reshaped if need be. Does nothing for
 * NO_TENSOR. Returns whether it did anything, for a rule to return. */
bool graph_replace(GraphRewriter *r, QnnTensorId old, QnnTensorId replacement);
