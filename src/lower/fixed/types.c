/* choose_types(): makes each op in fixed point if it can, and otherwise in floats. */
#include "lower/fixed/conversion.h"

/* Kernels of 8 bits are quicker than float ones. Those of 16 bits are not always, and float16 may stand in for them. */
static bool could_be_floats(const Region *region) {
  bool rounds = false;
  FOR_EACH (node, region->nodes) {
    if (node->op != OP_QUANTIZE) continue;
    if (grid_bits(node_grid(node)) == 8 || !grid_fits_float16(node_grid(node))) return false;
    rounds = true;
  }
  return rounds;
}

const Region *choose_integers(Lowering *l, const Region *region) {
  l->widens_weights = is_for_htp(l->target) && l->target->has_floats && could_be_floats(region) &&
                      choose_whether(&l->scheduler, "floats", NO_INTS, false);
  return l->widens_weights ? without_rounding(l->emitter.arena, region) : region;
}

/* A grid that lacks more than the last level at either end of its type takes a clamp too. */
static QnnTensorId convert_rounding(Conversion *c, const QnnNode *rounding) {
  Grid grid = rounding_grid(rounding);
  QnnTensorId x = as_fixed(c, rounding->inputs.at[0], rounding_params(c, rounding));
  Interval range = params_interval(params_of_grid(grid));
  double low = (double)grid.lowest * grid.scale;
  double high = (double)grid.highest * grid.scale;
  if (low - range.low < 1.5 * grid.scale && range.high - high < 1.5 * grid.scale) return x;
  return emit_clamp(c->e, x, low, high);
}

static QnnTensorId convert_to_fixed(Conversion *c, const QnnNode *node) {
  if (node->op == QOP_FAKE_QUANT) return convert_rounding(c, node);
  if (node->outputs.count != 1 || !holds_floats(c, node->outputs.at[0])) return NO_TENSOR;
  return node_has(node, QOP_IS_PRODUCT) ? convert_product(c, node) : convert_kernel(c, node);
}

static void keep_in_floats(Conversion *c, const QnnNode *node) {
  FOR_EACH (output, node->outputs) c->forms[output].has_floats = true;
  if (is_for_htp(c->l->target) && !c->l->widens_weights && convert_weights_only(c, node)) return;
  FOR_EACH (input, node->inputs) (void)as_floats(c, input);
  emit_node(c->e, node->op, IDS_OF(node->inputs), PARAMS_OF(node), IDS_OF(node->outputs));
}

static bool convert_node(GraphRewriter *rewriter, const QnnNode *node) {
  Conversion *c = rewriter->context;
  if (c->l->failure) return false;
  c->l->emitter.origin = node->origin;
  QnnTensorId output = node->outputs.at[0];
  if (!c->forms[output].is_converted && !convert_channel_affine(c, node)) {
    c->forms[output].fixed = convert_to_fixed(c, node);
    if (!is_fixed(c, output)) keep_in_floats(c, node);
  }
  if (tensor_at(c, output).role == QNN_OUTPUT) (void)as_floats(c, output);
  return true;
}

/* Quantize and Dequantize have a float32 side on every chip. */
static int first_float_op(const QnnGraph *graph) {
  FOR_EACH (node, graph->nodes) {
    if (qnn_type_is_float(graph->tensors.at[node.outputs.at[0]].type) && node.op != QOP_DEQUANTIZE) return node.origin;
  }
  return -1;
}

void choose_types(Lowering *l) {
  Arena *arena = l->emitter.arena;
  QnnGraph *graph = &l->lowered->graph;
  Conversion c = {l, arena, .forms = NEW_ARRAY(arena, Form, graph->tensors.count)};
  for (int i = 0; i < graph->tensors.count; i++) c.forms[i].fixed = NO_TENSOR;
  GraphRewriter rewriter = graph_rewrite_begin(arena, graph, &c);
  c.rewriter = &rewriter;
  c.e = &rewriter.emitter;
  find_wanted(&c);
  graph_rewrite_nodes(&rewriter, convert_node);
  *graph = graph_rewrite_end(&rewriter);
  l->lowered->first_float_op = first_float_op(graph);
}
