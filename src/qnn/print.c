#include "qnn/print.h"

#include <inttypes.h>

#include "base/text.h"

static void print_encoding(Text *text, const QnnEncoding *encoding) {
  if (!encoding->count) return;
  if (encoding->axis < 0) {
    text_printf(text, " {scale=%g offset=%d}", encoding->scales[0], encoding->offset);
    return;
  }
  text_printf(text, " {scales=%d axis=%d", encoding->count, encoding->axis);
  if (encoding->block) text_printf(text, " block=%d", encoding->block);
  if (encoding->steps) text_printf(text, " multipliers=%d", encoding->step_count);
  text_printf(text, "}");
}

static void print_tensors(Text *text, const QnnGraph *graph, Ids ids) {
  static const char *const ROLES[] = {
      [QNN_INTERNAL] = "%", [QNN_INPUT] = "in", [QNN_OUTPUT] = "out", [QNN_STATIC] = "static"};
  FOR_EACH (id, ids) {
    const QnnTensor *tensor = &graph->tensors.at[id];
    text_printf(text, "%s%s%d: %s[", id_index ? ", " : "", ROLES[tensor->role], id, qnn_type_name(tensor->type));
    FOR_EACH (size, tensor->shape) text_printf(text, "%s%" PRId64, size_index ? "," : "", size);
    text_printf(text, "]");
    print_encoding(text, &tensor->encoding);
  }
}

static void print_param(Text *text, const QnnGraph *graph, QnnParam param) {
  text_printf(text, " %s", param.name);
  if (param.tensor == NO_TENSOR) {
    text_printf(text, "=%g", param.scalar);
    return;
  }
  const QnnTensor *list = &graph->tensors.at[param.tensor];
  for (int64_t i = 0; i < ints_product(list->shape); i++)
    text_printf(text, "%s%" PRId32, i ? "," : "=", ((const int32_t *)list->data->data)[i]);
}

const char *qnn_graph_text(Arena *arena, const QnnGraph *graph) {
  Text text = {arena};
  FOR_EACH (node, graph->nodes) {
    print_tensors(&text, graph, IDS_OF(node.outputs));
    text_printf(&text, " = %s ", qnn_op_name(node.op));
    print_tensors(&text, graph, IDS_OF(node.inputs));
    FOR_EACH (param, node.params) print_param(&text, graph, param);
    text_printf(&text, "\n");
  }
  return text_string(&text);
}
