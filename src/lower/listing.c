#include "lower/listing.h"

#include <inttypes.h>

#include "base/text.h"

static void list_tensor(Text *text, const QnnGraph *graph, QnnTensorId id) {
  static const char *const ROLES[] = {
      [QNN_INTERNAL] = "%", [QNN_INPUT] = "in", [QNN_OUTPUT] = "out", [QNN_STATIC] = "static"};
  const QnnTensor *tensor = &graph->tensors.at[id];
  text_printf(text, " %s%d", ROLES[tensor->role], id);
  for (int i = 0; i < tensor->shape.count; i++) text_printf(text, "%s%" PRId64, i ? "," : "[", tensor->shape.at[i]);
  text_printf(text, "]");
}

static void list_param(Text *text, const QnnGraph *graph, QnnParam param) {
  text_printf(text, " %s", param.name);
  if (param.tensor < 0) {
    text_printf(text, "=%g", param.scalar);
    return;
  }
  const QnnTensor *list = &graph->tensors.at[param.tensor];
  for (int64_t i = 0; i < ints_product(list->shape); i++)
    text_printf(text, "%s%" PRId32, i ? "," : "=", ((const int32_t *)list->data->data)[i]);
}

const char *graph_listing(Arena *arena, const QnnGraph *graph) {
  Text text = {arena};
  FOR_EACH (node, graph->nodes) {
    FOR_EACH (id, node.outputs) list_tensor(&text, graph, id);
    text_printf(&text, " = %s", node.op);
    FOR_EACH (id, node.inputs) list_tensor(&text, graph, id);
    FOR_EACH (param, node.params) list_param(&text, graph, param);
    text_printf(&text, "\n");
  }
  return text_string(&text);
}
