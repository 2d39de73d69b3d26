#include "lower/graph_rewrite.h"

GraphRewriter graph_rewrite_begin(Arena *arena, const QnnGraph *graph, void *context) {
  GraphRewriter r = {.emitter = {arena, .origin = -1},
                     .source = *graph,
                     .links = qnn_graph_links(arena, graph),
                     .replacements = NEW_ARRAY(arena, QnnTensorId, graph->tensors.count),
                     .context = context};
  FOR_EACH (tensor, graph->tensors) r.replacements[tensor_index] = emit_tensor(&r.emitter, tensor);
  return r;
}

static Ids replaced(GraphRewriter *r, Ids ids) {
  QnnTensorId *found = NEW_ARRAY(r->emitter.arena, QnnTensorId, ids.count);
  FOR_EACH (id, ids) found[id_index] = r->replacements[id];
  return (Ids){ids.count, found};
}

void graph_rewrite_nodes(GraphRewriter *r, GraphRule rule) {
  FOR_EACH (node, r->source.nodes) {
    node.inputs.at = (QnnTensorId *)replaced(r, IDS_OF(node.inputs)).at;
    r->emitter.origin = node.origin;
    if (rule && rule(r, &node)) continue;
    emit_node(&r->emitter, node.op, IDS_OF(node.inputs), PARAMS_OF(&node), IDS_OF(node.outputs));
  }
}

static Ids ports(GraphRewriter *r, QnnRole role) {
  return replaced(r, qnn_tensors_in_role(r->emitter.arena, &r->source, role));
}

QnnGraph graph_rewrite_end(GraphRewriter *r) {
  return emit_finish(&r->emitter, ports(r, QNN_INPUT), ports(r, QNN_OUTPUT));
}

QnnGraph rewrite_graph(Arena *arena, const QnnGraph *graph, GraphRule rule, void *context) {
  GraphRewriter r = graph_rewrite_begin(arena, graph, context);
  graph_rewrite_nodes(&r, rule);
  return graph_rewrite_end(&r);
}

bool graph_replace(GraphRewriter *r, QnnTensorId old, QnnTensorId replacement) {
  if (replacement == NO_TENSOR) return false;
  Emitter *e = &r->emitter;
  bool fits = ints_equal(tensor_shape(e, replacement), tensor_shape(e, old));
  r->replacements[old] = fits ? replacement : emit_reshape(e, replacement, tensor_shape(e, old));
  return true;
}
