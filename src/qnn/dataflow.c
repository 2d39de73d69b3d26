#include "qnn/dataflow.h"

#include <stdlib.h>

#include "base/map.h"

typedef LIST(QnnTensorId) IdList;

QnnLinks qnn_graph_links(Arena *arena, const QnnGraph *graph) {
  QnnLinks links = {NEW_ARRAY(arena, const QnnNode *, graph->tensors.count),
                    NEW_ARRAY(arena, QnnNodes, graph->tensors.count)};
  for (int i = 0; i < graph->nodes.count; i++) {
    const QnnNode *node = &graph->nodes.at[i];
    FOR_EACH (id, node->inputs) PUSH(arena, links.users[id], node);
    FOR_EACH (id, node->outputs) links.makers[id] = node;
  }
  return links;
}

QnnNodes qnn_nodes_needed_for(Arena *arena, const QnnGraph *graph, Ids wanted) {
  bool *is_read = NEW_ARRAY(arena, bool, graph->tensors.count);
  bool *is_needed = NEW_ARRAY(arena, bool, graph->nodes.count);
  FOR_EACH (id, wanted) is_read[id] = true;
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    FOR_EACH (id, graph->nodes.at[i].outputs) is_needed[i] |= is_read[id];
    FOR_EACH (id, graph->nodes.at[i].inputs) is_read[id] |= is_needed[i];
  }
  QnnNodes nodes = {0};
  for (int i = 0; i < graph->nodes.count; i++) {
    if (is_needed[i]) PUSH(arena, nodes, &graph->nodes.at[i]);
  }
  return nodes;
}

Ids qnn_tensors_in_role(Arena *arena, const QnnGraph *graph, QnnRole role) {
  IdList ids = {0};
  FOR_EACH (tensor, graph->tensors) {
    if (tensor.role == role) PUSH(arena, ids, tensor_index);
  }
  return IDS_OF(ids);
}

typedef struct {
  Arena *arena;
  const QnnGraph *whole;
  QnnGraph part;
  Map new_ids; /* a part may be tiny beside its whole, so this is no array */
} Extraction;

static QnnTensorId append(Extraction *x, QnnTensorId id, QnnRole role) {
  QnnTensor tensor = x->whole->tensors.at[id];
  tensor.role = role;
  PUSH(x->arena, x->part.tensors, tensor);
  return x->part.tensors.count - 1;
}

static void take_once(Extraction *x, QnnTensorId id, QnnRole role) {
  if (map_get(&x->new_ids, (uint64_t)id)) return;
  QnnTensorId *new_id = NEW(x->arena, QnnTensorId);
  *new_id = append(x, id, role);
  *map_slot(x->arena, &x->new_ids, (uint64_t)id) = new_id;
}

static QnnTensorId renumbered(const Extraction *x, QnnTensorId id) {
  return *(const QnnTensorId *)map_get(&x->new_ids, (uint64_t)id);
}

static int ascending(const void *a, const void *b) {
  return *(const QnnTensorId *)a - *(const QnnTensorId *)b;
}

static void take_inner_tensors(Extraction *x, QnnNodes nodes) {
  IdList ids = {0};
  FOR_EACH (node, nodes) {
    FOR_EACH (id, node->inputs) PUSH(x->arena, ids, id);
    FOR_EACH (id, node->outputs) PUSH(x->arena, ids, id);
  }
  if (ids.count) qsort(ids.at, (size_t)ids.count, sizeof *ids.at, ascending);
  FOR_EACH (id, ids) take_once(x, id, x->whole->tensors.at[id].role == QNN_STATIC ? QNN_STATIC : QNN_INTERNAL);
}

QnnGraph qnn_graph_extract(Arena *arena, const QnnGraph *graph, QnnNodes nodes, Ids inputs, Ids outputs) {
  Extraction x = {arena, graph};
  FOR_EACH (id, inputs) take_once(&x, id, QNN_INPUT);
  FOR_EACH (id, outputs) take_once(&x, id, QNN_OUTPUT);
  take_inner_tensors(&x, nodes);
  FOR_EACH (node, nodes) {
    QnnNode copy = {node->op, .origin = node->origin};
    FOR_EACH (id, node->inputs) PUSH(arena, copy.inputs, renumbered(&x, id));
    FOR_EACH (id, node->outputs) PUSH(arena, copy.outputs, renumbered(&x, id));
    FOR_EACH (param, node->params) {
      if (param.tensor != NO_TENSOR) param.tensor = append(&x, param.tensor, QNN_STATIC);
      PUSH(arena, copy.params, param);
    }
    PUSH(arena, x.part.nodes, copy);
  }
  return x.part;
}
