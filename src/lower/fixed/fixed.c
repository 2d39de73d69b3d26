#include "lower/backends.h"
#include "lower/fixed/conversion.h"

bool needs_fixed_point(const Region *region, Spelling spelling) {
  return !spelling_has(spelling, float32_weights()) &&
         (has_quantized_activations(region) || has_quantized_weights(region));
}

Decision narrow_weights(void) {
  return (Decision){hash_string(0, "narrow weights"), true};
}

/* For the backends that have only floats. */
static QnnTensorId round_in_floats(Lowering *l, QnnTensorId x, Grid grid) {
  Emitter *e = &l->emitter;
  Params limits = PARAMS(scalar_param("min_value", QNN_FLOAT32, (double)grid.lowest * grid.scale),
                         scalar_param("max_value", QNN_FLOAT32, (double)grid.highest * grid.scale));
  x = emit_like(e, "ReluMinMax", IDS(x), limits);
  x = emit_like(e, "ElementWiseMultiply", IDS(x, float_constant(l, 1 / grid.scale, INTS(1))), NO_PARAMS);
  x = emit_like(e, "ElementWiseRound", IDS(x), NO_PARAMS);
  return emit_like(e, "ElementWiseMultiply", IDS(x, float_constant(l, grid.scale, INTS(1))), NO_PARAMS);
}

/* The NPU's encodings are fixed when it compiles, so what each call scales anew stays in float16, which is finer. */
void lower_quantize(Lowering *l, const Node *node) {
  View view = view_of(l, operand(node, 0));
  if (node->op == OP_QUANTIZE) {
    Grid grid = node_grid(node);
    Params params =
        PARAMS(scalar_param("scale", QNN_FLOAT32, grid.scale), scalar_param("lowest", QNN_INT32, grid.lowest),
               scalar_param("highest", QNN_INT32, grid.highest));
    QnnTensorId x = arrange_view(l, view, view.extent, view.order, NO_INTS);
    x = l->is_quantized ? emit_like(&l->emitter, MARKER, IDS(x), params) : round_in_floats(l, x, grid);
    view = view_of_tensor(l, x, view.extent, view.order);
  }
  l->views[result(node, 0)->id] = view;
}

/* A grid that lacks more than the last level at either end of its type takes a clamp too. */
static QnnTensorId convert_marker(Conversion *c, const QnnNode *marker) {
  Grid grid = marker_grid(marker);
  Code code = code_of_grid(grid);
  QnnTensorId x = as_fixed(c, marker->inputs.at[0], code);
  Interval range = code_interval(code);
  double low = (double)grid.lowest * grid.scale;
  double high = (double)grid.highest * grid.scale;
  if (low - range.low < 1.5 * grid.scale && range.high - high < 1.5 * grid.scale) return x;
  QnnNode clamp = {"ReluMinMax", .outputs = marker->outputs};
  PUSH(c->arena, clamp.params, scalar_param("min_value", QNN_FLOAT32, low));
  PUSH(c->arena, clamp.params, scalar_param("max_value", QNN_FLOAT32, high));
  return add_coded(c, &clamp, IDS(x), code);
}

static void keep_in_floats(Conversion *c, const QnnNode *node) {
  c->forms[node->outputs.at[0]].has_floats = true;
  if (convert_weights_only(c, node)) return;
  FOR_EACH (input, node->inputs) (void)as_floats(c, input);
  add_like(c, node, (Ids){node->inputs.count, node->inputs.at}, node->outputs.at[0]);
}

static void convert_node(Conversion *c, const QnnNode *node) {
  QnnTensorId output = node->outputs.at[0];
  c->origin = node->origin;
  if (op_is_named(node, MARKER)) {
    c->forms[output].fixed = convert_marker(c, node);
  } else if (holds_floats(c, output)) {
    c->forms[output].fixed = is_product_node(node) ? convert_product(c, node) : convert_kernel(c, node);
  }
  if (!is_fixed(c, output)) keep_in_floats(c, node);
  if (tensor_at(c, output).role == QNN_OUTPUT) (void)as_floats(c, output);
}

/* Drops the nodes that no output needs, and the data of the constants that only they read. */
static void prune(Conversion *c) {
  QnnGraph *graph = c->graph;
  bool *is_needed = NEW_ARRAY(c->arena, bool, graph->tensors.count);
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    const QnnNode *node = &graph->nodes.at[i];
    QnnTensorId output = node->outputs.at[0];
    is_needed[output] |= tensor_at(c, output).role == QNN_OUTPUT;
    FOR_EACH (input, node->inputs) is_needed[input] |= is_needed[output];
    FOR_EACH (param, node->params) {
      if (param.tensor != NO_TENSOR) is_needed[param.tensor] |= is_needed[output];
    }
  }
  QnnGraph kept = {.tensors = graph->tensors};
  FOR_EACH (node, graph->nodes) {
    if (is_needed[node.outputs.at[0]]) PUSH(c->arena, kept.nodes, node);
  }
  FOR_EACH (tensor, kept.tensors) {
    if (tensor.role == QNN_STATIC && !is_needed[tensor_index])
      kept.tensors.at[tensor_index] = (QnnTensor){QNN_INTERNAL};
  }
  *graph = kept;
}

/* The port takes the place of the fixed-point tensor `inner`, and of the node between them. */
static void make_port_fixed(Conversion *c, QnnTensorId port, QnnTensorId inner, QnnTensorId *replacements) {
  c->graph->tensors.at[port].type = tensor_at(c, inner).type;
  c->graph->tensors.at[port].encoding = tensor_at(c, inner).encoding;
  replacements[inner] = port;
}

/* A Quantize or Dequantize at the edge can cost more than the layers between, while the host converts as it copies. */
static void move_conversions_to_host(Conversion *c) {
  QnnGraph *graph = c->graph;
  int *readers = NEW_ARRAY(c->arena, int, graph->tensors.count);
  QnnTensorId *replacements = NEW_ARRAY(c->arena, QnnTensorId, graph->tensors.count);
  for (QnnTensorId id = 0; id < graph->tensors.count; id++) replacements[id] = id;
  FOR_EACH (node, graph->nodes) {
    FOR_EACH (input, node.inputs) readers[input]++;
  }
  QnnGraph kept = {.tensors = graph->tensors};
  FOR_EACH (node, graph->nodes) {
    QnnTensorId from = node.inputs.at[0];
    QnnTensorId to = node.outputs.at[0];
    if (op_is_named(&node, "Quantize") && tensor_at(c, from).role == QNN_INPUT && readers[from] == 1) {
      make_port_fixed(c, from, to, replacements);
    } else if (op_is_named(&node, "Dequantize") && tensor_at(c, to).role == QNN_OUTPUT && !readers[to] &&
               replacements[from] == from && tensor_at(c, from).role == QNN_INTERNAL) {
      make_port_fixed(c, to, from, replacements);
    } else {
      PUSH(c->arena, kept.nodes, node);
    }
  }
  FOR_EACH (node, kept.nodes) {
    node.outputs.at[0] = replacements[node.outputs.at[0]];
    FOR_EACH (input, node.inputs) node.inputs.at[input_index] = replacements[input];
  }
  *graph = kept;
}

/* Quantize and Dequantize have a float32 side on every chip. */
static int first_float_layer(const Conversion *c) {
  FOR_EACH (node, c->graph->nodes) {
    if (holds_floats(c, node.outputs.at[0]) && !op_is_named(&node, "Dequantize")) return node.origin;
  }
  return -1;
}

void make_fixed_point(Lowering *l, QnnGraph *graph) {
  QnnGraph original = *graph;
  *graph = (QnnGraph){.tensors = original.tensors};
  Conversion c = {l, l->emitter.arena, graph, NEW_ARRAY(l->emitter.arena, Form, original.tensors.count)};
  for (int i = 0; i < original.tensors.count; i++) c.forms[i].fixed = NO_TENSOR;
  find_constants(&c);
  find_wanted(&c, &original);
  for (int i = 0; i < original.nodes.count && !l->failure; i++) convert_node(&c, &original.nodes.at[i]);
  prune(&c);
  move_conversions_to_host(&c);
  l->lowered->first_float_layer = first_float_layer(&c);
}
