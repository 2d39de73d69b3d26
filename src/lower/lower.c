/* The steps from a region to its final QNN graph, as passes/passes.def lists them. */
#include "lower/lower.h"

#include "ir/rewrite.h"
#include "lower/channels.h"
#include "lower/legalize/legalize.h"
#include "lower/rules.h"
#include "lower/tiling.h"
#include "passes/overflow.h"
#include "qnn/print.h"

enum { SMALL_VTCM_MB = 3 };

static const struct {
  const char *name;
  void (*run)(Lowering *l);
} GRAPH_PASSES[] = {
#define GRAPH_PASS(name) {#name, name},
#include "passes/passes.def"
};

static const Node **find_only_users(Arena *arena, const Region *region) {
  const int *uses = region_count_uses(arena, region);
  const Node **users = NEW_ARRAY(arena, const Node *, region->value_count);
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->operands) users[value->id] = uses[value->id] == 1 ? node : NULL;
  }
  return users;
}

static void define_in_prelude(Lowering *l, const Value *value, const Value *in_prelude) {
  l->in_prelude[value->id] = in_prelude;
  l->layouts[value->id] = layout_of_stored(l, in_prelude);
}

/* Repeats a node in the prelude if its operands are there. The prelude keeps only what the graph ends up needing. */
static void copy_to_prelude(Lowering *l, const Node *node) {
  Values operands = {0};
  FOR_EACH (value, node->operands) {
    if (!l->in_prelude[value->id]) return;
    PUSH(l->emitter.arena, operands, l->in_prelude[value->id]);
  }
  Values copies = node->op == OP_PRELUDE ? build_inline(&l->prelude, node->regions.at[0], operands)
                                         : build_clone(&l->prelude, node, operands)->results;
  FOR_EACH (value, node->results) define_in_prelude(l, value, copies.at[value->index]);
}

/* Whether the node updates a cache, appends to one, or cuts out the part to which that is done. */
static bool reads_a_cache(const Lowering *l, const Node *node) {
  if (node->op == OP_DYNAMIC_UPDATE_SLICE || node->op == OP_SCATTER) return true;
  if (node->op == OP_CONCATENATE) return looks_like_a_cache(node);
  const Value *made = result(node, 0);
  const Node *user = l->only_user[made->id];
  bool only_cuts = node->op == OP_SLICE || node->op == OP_CONVERT || node->op == OP_RESHAPE || node->op == OP_TRANSPOSE;
  return only_cuts && user && operand(user, 0) == made && reads_a_cache(l, user);
}

static void lower_node(Lowering *l, const Node *node) {
  l->emitter.origin = l->scheduler.origin = node->location.origin;
  l->prelude.location = node->location;
  l->numbers = numbers_of(node, l->is_fixed);
  l->channel_axis = l->channel_axes[result(node, 0)->id];
  l->prefers_half_inputs = reads_a_cache(l, node); /* which costs only the bytes that are read */
  bool belongs_to_prelude = result(node, 0)->is_constant || node->op == OP_PRELUDE;
  if (belongs_to_prelude || op_is(node->op, OP_MOVES)) copy_to_prelude(l, node);
  if (belongs_to_prelude && !op_is_view(node->op)) return;
  if (l->fused[node->id]) {
    l->layouts[result(node, 0)->id] = layout_of(l, l->fused[node->id]);
  } else {
    lower_by_rule(l, node);
  }
  int made = result(node, 0)->id;
  if (l->is_watched[made] && !l->is_fixed[made] && is_for_htp(l->target)) check_for_overflow(l, node);
}

static void emit_graph(Lowering *l) {
  Arena *arena = l->emitter.arena;
  const Region *region = l->region;
  l->layouts = NEW_ARRAY(arena, Layout, region->value_count);
  l->in_prelude = NEW_ARRAY(arena, const Value *, region->value_count);
  l->fused = NEW_ARRAY(arena, const Value *, region->nodes.count);
  l->only_user = find_only_users(arena, region);
  l->is_fixed = find_fixed_point_values(arena, region);
  l->channel_axes = find_channel_axes(arena, region);
  l->is_watched = find_watched_values(arena, region);
  FOR_EACH (param, region->params) define_in_prelude(l, param, build_param(&l->prelude, param->type));
  FOR_EACH (node, region->nodes) { /* constants first, since a product looks ahead to its bias */
    if (result(node, 0)->is_constant) lower_node(l, node);
  }
  FOR_EACH (node, region->nodes) {
    if (!result(node, 0)->is_constant) lower_node(l, node);
  }
  finish_graph(l);
}

static Status after_graph_pass(Lowering *l, Dump *dump, const char *pass) {
  TRY(l->failure);
  if (!dump) return OK;
  Arena *scratch = arena_child(l->emitter.arena);
  TRY(dump_text(scratch, dump, pass, "qnn", qnn_graph_text(scratch, &l->lowered->graph)));
  arena_clear(scratch);
  return OK;
}

/* One that would spill from a small VTCM. */
static bool has_large_attention(const Region *region) {
  enum { MOST_KEYS_TIMES_QUERIES = 1 << 18 };
  FOR_EACH (node, region->nodes) {
    if (node->op != OP_ATTENTION) continue;
    if (elements_of(operand(node, 1)) * shape_of(operand(node, 0)).at[1] > MOST_KEYS_TIMES_QUERIES) return true;
  }
  return false;
}

/* A float attention wants each of its sequences as an image of 8 lines. */
static void note_sequences(Lowering *l) {
  FOR_EACH (node, l->region->nodes) {
    if (node->op != OP_ATTENTION || node_rounds(node)) continue;
    Ints queries = shape_of(operand(node, 0));
    int64_t batch = queries.at[0];
    int64_t rows = queries.at[1];
    if (is_a_batch_of_images(queries)) note_image(l, INTS(batch, BLOCK_HEIGHT, rows / BLOCK_HEIGHT));
    if (batch == 1 && l->sequences.count < COUNT_OF(l->sequences.at) && !ints_contain(VIEW(l->sequences), rows))
      dims_push(&l->sequences, rows);
  }
}

Status lower(Arena *arena, Arena *weights, const LowerRequest *request, Lowered *lowered) {
  *lowered = (Lowered){.op_out_of_range = -1, .first_float_op = -1, .obstacles = {arena}};
  Lowering l = {.target = &request->target,
                .emitter = {arena, .is_for_htp = is_for_htp(&request->target)},
                .scheduler = {arena, request->schedule},
                .prelude = build_begin(arena, (Location){0}),
                .weights = weights,
                .defers_weights = request->defers_weights && is_for_htp(&request->target),
                .lowered = lowered};
  l.region = choose_integers(&l, request->region);
  note_sequences(&l);
  lowered->port_orders = NEW_ARRAY(arena, Ints, l.region->params.count);
  if (request->schedule.reads_state)
    l.region = with_state_in_device_form(arena, l.region, l.target, lowered->port_orders);
  l.region = legalize(arena, l.region, l.target, &l.scheduler);
  TRY(after_pass(arena, request->dump, "legalize", l.region));
  emit_graph(&l);
  TRY(after_graph_pass(&l, request->dump, "emit"));
  lowered->questions = l.scheduler.asked;
  if (request->only_asks) return OK;
  for (int i = 0; i < COUNT_OF(GRAPH_PASSES); i++) {
    GRAPH_PASSES[i].run(&l);
    TRY(after_graph_pass(&l, request->dump, GRAPH_PASSES[i].name));
  }
  /* With less memory Qualcomm's compiler cuts finer tiles, which overlap better when a layer's weights are small. */
  bool is_likely_better = l.prefers_small_vtcm && !has_large_attention(request->region);
  lowered->vtcm_mb = choose_whether(&l.scheduler, "small VTCM", NO_INTS, is_likely_better) ? SMALL_VTCM_MB : 0;
  lowered->questions = l.scheduler.asked;
  lowered->prelude = region_prune(arena, build_end(&l.prelude, l.prelude_results));
  return after_pass(arena, request->dump, "prelude", lowered->prelude);
}
