/* A Quantize or Dequantize at the edge of a graph can cost more than the layers between, while the host converts for
 * free as it copies. So the fixed-point tensor becomes the port. */
#include "lower/lowering.h"

static bool drop_conversion(GraphRewriter *r, const QnnNode *node) {
  if (node->op != QOP_QUANTIZE && node->op != QOP_DEQUANTIZE) return false;
  QnnTensorId from = node->inputs.at[0];
  QnnTensorId to = node->outputs.at[0];
  const QnnTensor *tensors = r->source.tensors.at;
  if (node->op == QOP_QUANTIZE)
    return tensors[from].role == QNN_INPUT && r->links.users[from].count == 1 && graph_replace(r, from, to);
  return tensors[to].role == QNN_OUTPUT && !r->links.users[to].count && graph_replace(r, to, from);
}

void quantize_ports(Lowering *l) {
  l->lowered->graph = rewrite_graph(l->emitter.arena, &l->lowered->graph, drop_conversion, NULL);
}
