/* Qualcomm's cost model gives one figure for a whole graph, so each layer is cut out and priced alone. */
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/map.h"
#include "compiler/cached_graph.h"
#include "lower/graph_rewrite.h"
#include "passes/encoding.h"
#include "qnn/encode.h"
#include "qnn/targets.h"
#include "report/facts.h"

/* The smallest graph takes Qualcomm's compiler as long as three layers inside a large one. So where most layers are
 * unlike each other, the small ones go without a price, and a report costs less than the compile. */
enum { FEWEST_PRICES = 48, NODES_FOR_A_PRICE = 8 };

/* ---- Prices, remembered by the structure of the graph ---- */

typedef struct {
  QnnGraph graph;
  Digest key;
  QnnCost cost;  /* no cycles if QNN would not take the graph alone, or if it was not asked */
  int64_t bytes; /* of its tensors, times the layers that share it */
  int position;
} Quote;

typedef struct {
  Arena *arena;
  QnnTarget target;
  Map by_key;
  LIST(Quote *) quotes;
} Pricer;

/* The scales and zero points of a layer do not change its price, and without them its repeats share one. */
static QnnGraph with_plain_encodings(Arena *arena, QnnGraph graph) {
  graph.tensors.at = arena_copy(arena, graph.tensors.at, (size_t)graph.tensors.count, sizeof *graph.tensors.at);
  for (int i = 0; i < graph.tensors.count; i++) {
    QnnEncoding *encoding = &graph.tensors.at[i].encoding;
    encoding->offset = 0;
    encoding->scales = NEW_ARRAY(arena, float, encoding->count);
    encoding->steps = NEW_ARRAY(arena, uint8_t, encoding->step_count);
  }
  return graph;
}

/* Graphs with the same `model` get the same quote. */
static Status ask_price(Pricer *p, QnnGraph graph, QnnGraph model, const Quote **quote) {
  Hasher hasher = {0};
  TRY(hash_qnn_target(&hasher, p->target));
  hasher_add_string(&hasher, "price");
  Ints words = qnn_graph_encode(p->arena, &model);
  hasher_add(&hasher, words.at, (size_t)words.count * sizeof *words.at);
  Digest key = hasher_digest(&hasher);
  Quote *shared = (Quote *)map_get(&p->by_key, key.low);
  if (!shared) {
    shared = NEW(p->arena, Quote);
    *shared = (Quote){graph, key, .position = p->quotes.count};
    *map_slot(p->arena, &p->by_key, key.low) = shared;
    PUSH(p->arena, p->quotes, shared);
  }
  FOR_EACH (tensor, graph.tensors) shared->bytes += (int64_t)qnn_tensor_bytes(&tensor);
  *quote = shared;
  return OK;
}

static int largest_first(const void *first, const void *second) {
  const Quote *a = *(Quote *const *)first, *b = *(Quote *const *)second;
  if (a->bytes == b->bytes) return a->position - b->position;
  return a->bytes > b->bytes ? -1 : 1;
}

static bool recall_price(Quote *quote) {
  Blob *stored = cache_get(cache_of_process(), quote->key);
  bool is_known = stored && stored->size == sizeof quote->cost;
  if (is_known) memcpy(&quote->cost, stored->data, sizeof quote->cost);
  blob_release(stored);
  return is_known;
}

/* Prices the `most` largest. */
static Status settle_prices(Pricer *p, int most, const atomic_bool *cancelled) {
  if (p->quotes.count) qsort((void *)p->quotes.at, (size_t)p->quotes.count, sizeof(Quote *), largest_first);
  LIST(Quote *) open = {0};
  FOR_EACH (quote, p->quotes) {
    if (quote_index < most && !recall_price(quote)) PUSH(p->arena, open, quote);
  }
  QnnJob *jobs = NEW_ARRAY(p->arena, QnnJob, open.count);
  FOR_EACH (quote, open) jobs[quote_index].graph = &quote->graph;
  TRY(qnn_compile(p->target, jobs, open.count, cancelled));
  FOR_EACH (quote, open) {
    if (!jobs[quote_index].status) {
      quote->cost = jobs[quote_index].cost;
      cache_put(cache_of_process(), quote->key, &quote->cost, sizeof quote->cost);
    }
    status_destroy(jobs[quote_index].status);
  }
  return OK;
}

/* ---- Cutting layers out ---- */

typedef struct {
  Arena *arena;
  const QnnGraph *graph;
  QnnLinks links;
  QnnNodes *nodes; /* by layer */
  int *owners;     /* by tensor id: the layer that makes it, or -1 */
} Cutter;

/* QNN folds a rectifier into the product before it, so the two are priced together. */
static void assign_nodes(Cutter *c, LayerFacts *layers) {
  const QnnGraph *graph = c->graph;
  bool *ends_product = NEW_ARRAY(c->arena, bool, graph->tensors.count);
  for (int i = 0; i < graph->tensors.count; i++) c->owners[i] = -1;
  for (const QnnNode *node = graph->nodes.at; node < graph->nodes.at + graph->nodes.count; node++) {
    if (node->origin < 0) continue;
    QnnTensorId first = node->inputs.at[0];
    bool adapts = node_has(node, QOP_IS_ADAPTER);
    bool is_folded = node->op == QOP_RELU || node->op == QOP_CLAMP || node->op == QOP_RESHAPE;
    bool joins = ends_product[first] && (is_folded || (layers[node->origin].is_fused && adapts));
    int owner = joins ? c->owners[first] : node->origin;
    layers[node->origin].is_fused |= owner != node->origin && !adapts;
    PUSH(c->arena, c->nodes[owner], node);
    FOR_EACH (id, node->outputs) {
      c->owners[id] = owner;
      ends_product[id] = joins || node_has(node, QOP_IS_PRODUCT);
    }
  }
}

static bool is_half_image(const QnnTensor *tensor) {
  return tensor->type == QNN_FLOAT16 && tensor->shape.count == NPU_RANK;
}

/* At a float16 port of rank 4, Qualcomm's compiler can spend three times the layer's cycles on the layout. It does not
 * if there is a cast. */
static QnnGraph with_float32_ports(Arena *arena, const QnnGraph *part) {
  GraphRewriter r = graph_rewrite_begin(arena, part, NULL);
  Emitter *e = &r.emitter;
  LIST(QnnTensorId) inputs = {0}, outputs = {0};
  FOR_EACH (tensor, part->tensors) {
    if (tensor.role != QNN_INPUT) continue;
    QnnTensorId port =
        is_half_image(&tensor) ? emit_tensor(e, (QnnTensor){QNN_INPUT, QNN_FLOAT32, tensor.shape}) : tensor_index;
    if (port != tensor_index) emit_node(e, QOP_CAST, IDS(port), NO_PARAMS, IDS(tensor_index));
    PUSH(arena, inputs, port);
  }
  graph_rewrite_nodes(&r, NULL);
  FOR_EACH (tensor, part->tensors) {
    if (tensor.role != QNN_OUTPUT) continue;
    PUSH(arena, outputs,
         is_half_image(&tensor) ? emit(e, QOP_CAST, IDS(tensor_index), NO_PARAMS, QNN_FLOAT32, tensor.shape)
                                : tensor_index);
  }
  return emit_finish(e, IDS_OF(inputs), IDS_OF(outputs));
}

static bool leaves_layer(const Cutter *c, QnnTensorId id) {
  FOR_EACH (user, c->links.users[id]) {
    if (c->owners[user->outputs.at[0]] != c->owners[id]) return true;
  }
  return c->graph->tensors.at[id].role == QNN_OUTPUT;
}

static QnnGraph cut_out(const Cutter *c, int layer) {
  LIST(QnnTensorId) inputs = {0}, outputs = {0};
  FOR_EACH (node, c->nodes[layer]) {
    FOR_EACH (id, node->inputs) {
      if (c->owners[id] != layer && c->graph->tensors.at[id].role != QNN_STATIC) PUSH(c->arena, inputs, id);
    }
    FOR_EACH (id, node->outputs) {
      if (leaves_layer(c, id)) PUSH(c->arena, outputs, id);
    }
  }
  QnnGraph part = qnn_graph_extract(c->arena, c->graph, c->nodes[layer], IDS_OF(inputs), IDS_OF(outputs));
  return with_float32_ports(c->arena, &part);
}

/* ---- Facts ---- */

static int64_t bytes_in_role(const QnnGraph *graph, QnnRole role) {
  int64_t bytes = 0;
  FOR_EACH (tensor, graph->tensors) {
    if (tensor.role == role) bytes += (int64_t)qnn_tensor_bytes(&tensor);
  }
  return bytes;
}

static void note_node(Arena *arena, const QnnGraph *graph, const QnnNode *node, LayerFacts *layer) {
  bool is_listed = false;
  FOR_EACH (name, layer->qnn_ops) is_listed |= strcmp(name, qnn_op_name(node->op)) == 0;
  if (!is_listed) PUSH(arena, layer->qnn_ops, qnn_op_name(node->op));
  layer->has_kernel |= node->op != QOP_RESHAPE && node->op != QOP_CAST;
  layer->is_depthwise |= node->op == QOP_DEPTHWISE_CONV;
  const QnnTensor *output = &graph->tensors.at[node->outputs.at[0]];
  bool tells_type = !node_has(node, QOP_IS_ADAPTER) || (!layer->used_type && output->type != QNN_FLOAT32);
  if (tells_type && !layer->weight_type) layer->used_type = qnn_type_name(output->type);
  if (!node_has(node, QOP_IS_PRODUCT)) return;
  const QnnTensor *weights = &graph->tensors.at[node->inputs.at[1]];
  if (weights->role != QNN_STATIC) return;
  layer->weight_type = qnn_type_name(weights->type);
  layer->has_widened_weights = weights->type == QNN_FLOAT16 && weights->source && has_encoding(weights->source);
  if (weights->type == QNN_FLOAT16)
    layer->weight_peak = halves_peak(weights->data->data, (size_t)ints_product(weights->shape));
}

static void note_price(LayerFacts *layer, const QnnGraph *part, QnnCost cost) {
  if (layer->weight_type) layer->weight_bytes = bytes_in_role(part, QNN_STATIC);
  if (!cost.cycles) return;
  layer->cycles = (double)cost.cycles;
  layer->uncosted_kernels = cost.uncosted_kernels;
  if (!layer->weight_type) return;
  layer->compiled_weight_bytes = MAX(cost.read_bytes - bytes_in_role(part, QNN_INPUT), 0);
}

static QnnTarget pricing_target(const Report *report, const Lowered *lowered) {
  return qnn_pricing_target(qnn_target_preferring(toolchain_for(&report->request).target, lowered->vtcm_mb));
}

static bool has_work(const Cutter *c, int layer) {
  FOR_EACH (node, c->nodes[layer]) {
    if (node->op != QOP_RESHAPE) return true;
  }
  return false;
}

static Status price_graph(Report *report, Arena *scratch, const Lowered *lowered, GraphFacts *facts) {
  const QnnGraph *graph = &lowered->graph;
  int layer_count = report->plan->placed.ops.count;
  Cutter cutter = {scratch, graph, qnn_graph_links(scratch, graph), NEW_ARRAY(scratch, QnnNodes, layer_count),
                   NEW_ARRAY(scratch, int, graph->tensors.count)};
  assign_nodes(&cutter, report->layers);
  Pricer pricer = {scratch, pricing_target(report, lowered)};
  if (!pricer.target.chip->has_cost_model) return OK;
  const Quote *whole = &(Quote){*graph, .cost = facts->cost};
  if (!facts->cost.cycles) {
    Pricer of_whole = pricer;
    TRY(ask_price(&of_whole, *graph, *graph, &whole));
    TRY(settle_prices(&of_whole, 1, report->request.cancelled));
  }
  const Quote **quotes = NEW_ARRAY(scratch, const Quote *, layer_count);
  for (int i = 0; i < layer_count; i++) {
    if (cutter.nodes[i].count == graph->nodes.count) {
      quotes[i] = whole;
    } else if (has_work(&cutter, i) && !report->prices_only_graphs) {
      QnnGraph part = cut_out(&cutter, i);
      TRY(ask_price(&pricer, part, with_plain_encodings(scratch, part), &quotes[i]));
    }
  }
  TRY(settle_prices(&pricer, MAX(FEWEST_PRICES, graph->nodes.count / NODES_FOR_A_PRICE), report->request.cancelled));
  for (int i = 0; i < layer_count; i++) {
    if (quotes[i]) note_price(&report->layers[i], &quotes[i]->graph, quotes[i]->cost);
  }
  facts->cost.cycles = whole->cost.cycles;
  facts->cost.cycles_low = whole->cost.cycles_low;
  facts->cost.cycles_high = whole->cost.cycles_high;
  facts->cost.uncosted_kernels = whole->cost.uncosted_kernels;
  return OK;
}

/* The plan has let go of its weights. The GPU is given float32 and narrows it, so its true types are the NPU's. */
static Status lower_again(Arena *arena, const PlanRequest *request, const Candidate *planned, Lowered *lowered) {
  Toolchain toolchain = toolchain_for(request);
  if (toolchain.target.backend == BACKEND_GPU) toolchain.target.backend = BACKEND_HTP;
  return candidate_lower(arena, toolchain, planned, lowered);
}

Status report_add_costs(Report *report) {
  Arena *scratch = arena_child(report->arena);
  for (int i = 0; i < report->plan->placed.graphs.count; i++) {
    const Candidate *planned = &report->plan->graphs[i];
    Lowered lowered;
    TRY(lower_again(scratch, &report->request, planned, &lowered));
    FOR_EACH (node, lowered.graph.nodes) {
      if (node.origin >= 0) note_node(report->arena, &lowered.graph, &node, &report->layers[node.origin]);
    }
    report->graphs[i].cost = planned->cost;
    report->graphs[i].weight_bytes = bytes_in_role(&lowered.graph, QNN_STATIC);
    if (report->request.options->backend == BACKEND_HTP)
      TRY(price_graph(report, scratch, &lowered, &report->graphs[i]));
    arena_clear(scratch);
  }
  return OK;
}
