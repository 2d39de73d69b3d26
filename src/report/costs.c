/* Qualcomm's cost model gives one figure for a whole graph, so each layer is cut out and priced alone. */
#include <string.h>

#include "base/half.h"
#include "base/map.h"
#include "compiler/cached_graph.h"
#include "compiler/integer_chips.h"
#include "lower/backends.h"
#include "qnn/encode.h"
#include "qnn/targets.h"
#include "report/survey.h"

/* `names` has a space on both sides of each. */
static bool is_one_of(const char *op, const char *names) {
  size_t length = strlen(op);
  for (const char *at = strstr(names, op); at; at = strstr(at + 1, op)) {
    if (at[-1] == ' ' && at[length] == ' ') return true;
  }
  return false;
}

static bool is_product(const char *op) {
  return is_one_of(op, " Conv2d DepthWiseConv2d TransposeConv2d Conv3d FullyConnected MatMul ");
}

static bool only_adapts(const char *op) {
  return is_one_of(op, " Cast Convert Dequantize Quantize Reshape Tile Transpose ");
}

/* ---- Prices, remembered by the structure of the graph ---- */

typedef struct {
  QnnGraph graph;
  Digest key;
  QnnCost cost; /* no cycles if QNN would not take the graph alone */
} Quote;

typedef struct {
  Arena *arena;
  QnnTarget target;
  Map by_key;
  LIST(Quote *) open;
} Pricer;

static Status ask_price(Pricer *p, QnnGraph graph, const Quote **quote) {
  Hasher hasher = {0};
  TRY(hash_qnn_target(&hasher, p->target));
  hasher_add_string(&hasher, "price");
  Ints words = qnn_graph_encode(p->arena, &graph);
  hasher_add(&hasher, words.at, (size_t)words.count * sizeof *words.at);
  Digest key = hasher_digest(&hasher);
  *quote = map_get(&p->by_key, key.low);
  if (*quote) return OK;
  Quote *made = NEW(p->arena, Quote);
  *made = (Quote){graph, key};
  *quote = *map_slot(p->arena, &p->by_key, key.low) = made;
  Blob *stored = cache_get(cache_of_process(), key);
  bool is_known = stored && stored->size == sizeof made->cost;
  if (is_known) memcpy(&made->cost, stored->data, sizeof made->cost);
  blob_release(stored);
  if (!is_known) PUSH(p->arena, p->open, made);
  return OK;
}

static Status settle_prices(Pricer *p, const atomic_bool *cancelled) {
  QnnJob *jobs = NEW_ARRAY(p->arena, QnnJob, p->open.count);
  FOR_EACH (quote, p->open) jobs[quote_index].graph = &quote->graph;
  TRY(qnn_compile(p->target, jobs, p->open.count, cancelled));
  FOR_EACH (quote, p->open) {
    if (!jobs[quote_index].status) {
      quote->cost = jobs[quote_index].cost;
      cache_put(cache_of_process(), quote->key, &quote->cost, sizeof quote->cost);
    }
    status_destroy(jobs[quote_index].status);
  }
  return OK;
}

/* ---- Cutting layers out ---- */

typedef LIST(int) Positions;

typedef struct {
  Arena *arena;
  const QnnGraph *graph;
  Positions *nodes; /* by layer */
  bool *is_shared;  /* by tensor id: a node of another layer than its maker's reads it */
} Cutter;

/* QNN folds a rectifier into the product before it, so the two are priced together. */
static void assign_nodes(Cutter *c, LayerFacts *layers) {
  const QnnGraph *graph = c->graph;
  int *owners = NEW_ARRAY(c->arena, int, graph->tensors.count);
  bool *ends_product = NEW_ARRAY(c->arena, bool, graph->tensors.count);
  FOR_EACH (node, graph->nodes) {
    QnnTensorId first = node.inputs.at[0];
    bool joins = ends_product[first] && (is_one_of(node.op, " Relu ReluMinMax Reshape ") ||
                                         (layers[node.origin].is_fused && only_adapts(node.op)));
    int owner = joins ? owners[first] : node.origin;
    layers[node.origin].is_fused |= owner != node.origin && !only_adapts(node.op);
    PUSH(c->arena, c->nodes[owner], node_index);
    FOR_EACH (id, node.inputs) c->is_shared[id] |= owners[id] != owner;
    FOR_EACH (id, node.outputs) {
      owners[id] = owner;
      ends_product[id] = joins || is_product(node.op);
    }
  }
}

static QnnTensorId copy_tensor(const Cutter *c, Map *copies, QnnGraph *part, QnnTensorId id, bool is_made) {
  const void **slot = map_slot(c->arena, copies, (uint64_t)id);
  if (!*slot) {
    QnnTensor tensor = c->graph->tensors.at[id];
    if (is_made && c->is_shared[id]) tensor.role = QNN_OUTPUT;
    if (!is_made && tensor.role != QNN_STATIC) tensor.role = QNN_INPUT;
    *slot = arena_copy(c->arena, &part->tensors.count, 1, sizeof(int));
    PUSH(c->arena, part->tensors, tensor);
  }
  return *(const int *)*slot;
}

/* At a float16 port of rank 4, Qualcomm's compiler can spend three times the layer's cycles on the layout. It does not
 * if there is a cast. */
static QnnGraph with_float32_ports(Arena *arena, QnnGraph part) {
  QnnGraph cast = {.tensors = part.tensors};
  LIST(QnnNode) after = {0};
  FOR_EACH (tensor, part.tensors) {
    bool is_port = tensor.role == QNN_INPUT || tensor.role == QNN_OUTPUT;
    if (!is_port || tensor.type != QNN_FLOAT16 || tensor.shape.count != 4) continue;
    QnnTensorId port = cast.tensors.count;
    PUSH(arena, cast.tensors, (QnnTensor){tensor.role, QNN_FLOAT32, tensor.shape});
    cast.tensors.at[tensor_index].role = QNN_INTERNAL;
    bool is_input = tensor.role == QNN_INPUT;
    QnnNode node = {"Cast"};
    PUSH(arena, node.inputs, is_input ? port : tensor_index);
    PUSH(arena, node.outputs, is_input ? tensor_index : port);
    if (is_input) {
      PUSH(arena, cast.nodes, node);
    } else {
      PUSH(arena, after, node);
    }
  }
  FOR_EACH (node, part.nodes) PUSH(arena, cast.nodes, node);
  FOR_EACH (node, after) PUSH(arena, cast.nodes, node);
  return cast;
}

static QnnGraph cut_out(const Cutter *c, int layer) {
  QnnGraph part = {0};
  Map copies = {0};
  FOR_EACH (position, c->nodes[layer]) {
    const QnnNode *node = &c->graph->nodes.at[position];
    QnnNode copy = {node->op};
    FOR_EACH (id, node->inputs) PUSH(c->arena, copy.inputs, copy_tensor(c, &copies, &part, id, false));
    FOR_EACH (id, node->outputs) PUSH(c->arena, copy.outputs, copy_tensor(c, &copies, &part, id, true));
    FOR_EACH (param, node->params) {
      if (param.tensor >= 0) param.tensor = copy_tensor(c, &copies, &part, param.tensor, false);
      PUSH(c->arena, copy.params, param);
    }
    PUSH(c->arena, part.nodes, copy);
  }
  return with_float32_ports(c->arena, part);
}

/* ---- Facts ---- */

static int64_t bytes_in_role(const QnnGraph *graph, QnnRole role) {
  int64_t bytes = 0;
  FOR_EACH (tensor, graph->tensors) {
    if (tensor.role == role) bytes += (int64_t)qnn_tensor_bytes(&tensor) / (tensor.type == QNN_SFIXED4 ? 2 : 1);
  }
  return bytes;
}

static void note_node(Arena *arena, const QnnGraph *graph, const QnnNode *node, LayerFacts *layer) {
  bool is_listed = false;
  FOR_EACH (name, layer->qnn_ops) is_listed |= strcmp(name, node->op) == 0;
  if (!is_listed) PUSH(arena, layer->qnn_ops, node->op);
  const QnnTensor *output = &graph->tensors.at[node->outputs.at[0]];
  bool tells_type = !only_adapts(node->op) || (!layer->used_type && output->type != QNN_FLOAT32);
  if (tells_type && !layer->weight_type) layer->used_type = qnn_type_name(output->type);
  if (!is_product(node->op)) return;
  const QnnTensor *weights = &graph->tensors.at[node->inputs.at[1]];
  if (weights->role != QNN_STATIC) return;
  layer->weight_type = qnn_type_name(weights->type);
  if (weights->type == QNN_FLOAT16)
    layer->weight_peak = halves_peak(weights->data->data, (size_t)ints_product(weights->shape));
}

static void note_price(LayerFacts *layer, const QnnGraph *part, QnnCost cost) {
  if (!cost.cycles) return;
  layer->cycles = (double)cost.cycles;
  layer->uncosted_kernels = cost.uncosted_kernels;
  if (!layer->weight_type) return;
  layer->weight_bytes = bytes_in_role(part, QNN_STATIC);
  layer->compiled_weight_bytes = MAX(cost.read_bytes - bytes_in_role(part, QNN_INPUT), 0);
}

static QnnTarget pricing_target(const Survey *s, const Lowered *lowered) {
  return qnn_pricing_target(qnn_target_preferring(toolchain_for(&s->request).target, lowered->vtcm_mb));
}

static bool has_work(const Cutter *c, int layer) {
  FOR_EACH (position, c->nodes[layer]) {
    if (strcmp(c->graph->nodes.at[position].op, "Reshape") != 0) return true;
  }
  return false;
}

static Status price_graph(Survey *s, Arena *scratch, const Lowered *lowered, GraphFacts *facts) {
  const QnnGraph *graph = &lowered->graph;
  int layer_count = s->plan->placed.layers.count;
  Cutter cutter = {scratch, graph, NEW_ARRAY(scratch, Positions, layer_count),
                   NEW_ARRAY(scratch, bool, graph->tensors.count)};
  assign_nodes(&cutter, s->layers);
  Pricer pricer = {scratch, pricing_target(s, lowered)};
  if (!pricer.target.chip->has_cost_model) return OK;
  const Quote *whole = &(Quote){*graph, .cost = facts->cost};
  if (!facts->cost.cycles) TRY(ask_price(&pricer, *graph, &whole));
  const Quote **quotes = NEW_ARRAY(scratch, const Quote *, layer_count);
  for (int i = 0; i < layer_count; i++) {
    if (cutter.nodes[i].count == graph->nodes.count) {
      quotes[i] = whole;
    } else if (has_work(&cutter, i)) {
      TRY(ask_price(&pricer, cut_out(&cutter, i), &quotes[i]));
    }
  }
  TRY(settle_prices(&pricer, s->request.cancelled));
  for (int i = 0; i < layer_count; i++) {
    if (quotes[i]) note_price(&s->layers[i], &quotes[i]->graph, quotes[i]->cost);
  }
  facts->cost.cycles = whole->cost.cycles;
  facts->cost.cycles_low = whole->cost.cycles_low;
  facts->cost.cycles_high = whole->cost.cycles_high;
  facts->cost.uncosted_kernels = whole->cost.uncosted_kernels;
  return OK;
}

/* The plan has let go of its weights. The GPU is given float32 and narrows it, so its true types are the NPU's. */
static Status lower_again(Arena *arena, const Options *options, const Candidate *planned, Lowered *lowered) {
  Spelling spelling = spelling_for_chip(arena, planned->spelling, options->chip);
  if (options->backend == BACKEND_GPU) return lower(arena, arena, planned->region, spelling, lowered);
  return lower_for(options->backend, arena, arena, planned->region, spelling, lowered);
}

Status survey_costs(Survey *survey) {
  Arena *scratch = arena_child(survey->arena);
  for (int i = 0; i < survey->plan->placed.graphs.count; i++) {
    const Candidate *planned = &survey->plan->graphs[i];
    Lowered lowered;
    TRY(lower_again(scratch, survey->request.options, planned, &lowered));
    FOR_EACH (node, lowered.graph.nodes) note_node(survey->arena, &lowered.graph, &node, &survey->layers[node.origin]);
    survey->graphs[i].cost = planned->cost;
    survey->graphs[i].weight_bytes = bytes_in_role(&lowered.graph, QNN_STATIC);
    if (survey->request.options->backend == BACKEND_HTP)
      TRY(price_graph(survey, scratch, &lowered, &survey->graphs[i]));
    arena_clear(scratch);
  }
  return OK;
}
