#include "lower/lower.h"

#include <math.h>

#include "lower/backends.h"
#include "lower/fixed/fixed.h"
#include "lower/lowering.h"
#include "lower/respell.h"
#include "passes/match.h"
#include "passes/quantized.h"

/* Respelling adds a few axes, and QNN counts elements in 32 bits. */
enum { LARGEST_RANK = MAX_RANK / 2, MOST_ELEMENTS = 1 << 30 };

enum { SMALL_VTCM_MB = 3 };

typedef struct {
  void (*lower)(Lowering *l, const Node *node); /* NULL for an op that is always respelled */
  const char *(*refusal)(const Node *node);
  bool is_supported, takes_bools;
} Rule;

static Rule rule_for(Op op) {
  static const Rule RULES[OP_COUNT] = {
      [OP_ATTENTION] = {NULL, NULL, true, .takes_bools = true},
      [OP_BROADCAST] = {lower_broadcast, NULL, true, .takes_bools = true},
      [OP_CONCATENATE] = {lower_concatenate, NULL, true, .takes_bools = true},
      [OP_CONVOLUTION] = {lower_convolution, convolution_refusal, true},
      [OP_DOT] = {lower_dot, NULL, true},
      [OP_DYNAMIC_QUANTIZE] = {lower_quantize, NULL, true},
      [OP_DYNAMIC_SLICE] = {lower_dynamic_slice, NULL, true},
      [OP_DYNAMIC_UPDATE_SLICE] = {lower_dynamic_update_slice, NULL, true},
      [OP_GATHER] = {lower_gather, gather_refusal, true},
      [OP_LAYER_NORM] = {lower_norm, NULL, true},
      [OP_LOG_SOFTMAX] = {lower_softmax, NULL, true},
      [OP_MEAN] = {lower_reduce, NULL, true},
      [OP_PAD] = {NULL, NULL, true},
      [OP_PICK] = {lower_pick, NULL, true},
      [OP_QUANTIZE] = {lower_quantize, NULL, true},
      [OP_RANKING] = {NULL, NULL, true},
      [OP_REDUCE] = {lower_reduce, reduction_refusal, true},
      [OP_REDUCE_WINDOW] = {lower_reduce_window, pooling_refusal, true},
      [OP_RESAMPLE] = {lower_resample, NULL, true},
      [OP_RESHAPE] = {lower_reshape, NULL, true, .takes_bools = true},
      [OP_REVERSE] = {lower_reverse, NULL, true},
      [OP_RMS_NORM] = {lower_norm, NULL, true},
      [OP_SCATTER] = {lower_scatter, scatter_refusal, true},
      [OP_SLICE] = {lower_slice, NULL, true},
      [OP_SOFTMAX] = {lower_softmax, NULL, true, .takes_bools = true},
      [OP_TRANSPOSE] = {lower_transpose, NULL, true, .takes_bools = true},
  };
  return op_is(op, OP_ELEMENTWISE) && op != OP_QUANTIZE ? (Rule){lower_elementwise, elementwise_refusal, true, true}
                                                        : RULES[op];
}

static const char *value_refusal(const Value *value, Rule rule) {
  if (elements_of(value) == 0) return "the NPU takes no empty arrays";
  if (elements_of(value) > MOST_ELEMENTS || rank_of(value) > LARGEST_RANK) return "the array is too large for the NPU";
  DType dtype = dtype_of(value);
  if (dtype == DT_F32 || dtype == DT_F16 || dtype == DT_BF16) return NULL;
  if (dtype == DT_BOOL) return rule.takes_bools ? NULL : "it has no NPU kernel for booleans";
  return dtype_is_integer(dtype) ? "integers must be exact, and the NPU's are not" : "the NPU has no such float type";
}

static bool is_index(const Node *node, int position) {
  if (node->op == OP_SCATTER) return position == node->results.count;
  int first_index = node->op == OP_DYNAMIC_UPDATE_SLICE ? 2 : 1;
  return position >= first_index && (node->op == OP_GATHER || node->op == OP_DYNAMIC_SLICE || first_index == 2);
}

/* Only single numbers are seen here. Weights are checked when they are converted. */
static const char *constant_refusal(const Node *node, int position) {
  double number = 0;
  bool is_initial = position == 1 && (node->op == OP_REDUCE || node->op == OP_REDUCE_WINDOW);
  if (is_initial || !match_splat(operand(node, position), &number)) return NULL;
  double size = node->op == OP_DIVIDE && position == 1 ? 1 / fabs(number) : fabs(number);
  bool is_factor = node->op == OP_MULTIPLY || node->op == OP_DIVIDE || node->op == OP_COMPARE;
  bool fits = size <= NPU_LARGEST && (!is_factor || size == 0 || size >= NPU_SMALLEST_NORMAL);
  return fits ? NULL : "a constant is out of the NPU's range";
}

const char *lower_refusal(const Node *node) {
  Rule rule = rule_for(node->op);
  if (!rule.is_supported) return "it has no NPU kernel";
  if (node_int(node, ATTR_PRECISION) != PRECISION_DEFAULT) return "it asks for more precision than the NPU has";
  const char *refusal = value_refusal(result(node, 0), rule);
  for (int i = 0; i < node->operands.count && !refusal; i++) {
    if (is_index(node, i)) continue;
    refusal = value_refusal(operand(node, i), rule);
    if (!refusal) refusal = constant_refusal(node, i);
  }
  return refusal || !rule.refusal ? refusal : rule.refusal(node);
}

bool lower_takes_only_some_forms(Op op) {
  return rule_for(op).refusal && !op_is(op, OP_ELEMENTWISE);
}

static const Node **find_only_users(Arena *arena, const Region *region) {
  const int *uses = region_count_uses(arena, region);
  const Node **users = NEW_ARRAY(arena, const Node *, region->value_count);
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->operands) users[value->id] = uses[value->id] == 1 ? node : NULL;
  }
  return users;
}

/* Repeats a node in the prelude, which keeps only what the graph ends up needing. */
static void copy_to_prelude(Lowering *l, const Node *node) {
  Values operands = {0};
  FOR_EACH (value, node->operands) {
    if (!l->on_host[value->id]) return;
    PUSH(l->emitter.arena, operands, l->on_host[value->id]);
  }
  const Node *copy = build_clone(&l->prelude, node, operands);
  FOR_EACH (value, node->results) {
    l->on_host[value->id] = result(copy, value->index);
    l->views[value->id] = view_of_stored(l, l->on_host[value->id]);
  }
}

/* Constants, indices, and the float64 arithmetic with which rescaling brings an input into range. */
static bool belongs_to_prelude(const Node *node) {
  const Value *made = result(node, 0);
  return made->is_constant || dtype_is_integer(dtype_of(made)) || dtype_of(made) == DT_F64 ||
         dtype_of(operand(node, 0)) == DT_F64;
}

static void lower_node(Lowering *l, const Node *node) {
  l->emitter.origin = node->location.layer;
  l->prelude.location = node->location;
  /* A cache costs only the bytes that are read. */
  l->prefers_half_inputs = node->op == OP_DYNAMIC_UPDATE_SLICE || node->op == OP_SCATTER ||
                           (node->op == OP_CONCATENATE && looks_like_a_cache(node));
  bool is_on_host = belongs_to_prelude(node);
  if (is_on_host || op_is(node->op, OP_MOVES)) copy_to_prelude(l, node);
  if (is_on_host && !op_is_view(node->op)) return;
  Rule rule = rule_for(node->op);
  if (l->fused[node->id]) {
    l->views[result(node, 0)->id] = view_of(l, l->fused[node->id]);
  } else if (rule.lower) {
    rule.lower(l, node);
  } else if (!l->failure) {
    l->failure = status_at(node, status_error(STATUS_INTERNAL, "%s was not respelled", op_name(node->op)));
  }
}

Status lower(Arena *arena, Arena *weights, const Region *region, Spelling spelling, Lowered *lowered) {
  *lowered = (Lowered){.layer_out_of_range = -1, .first_float_layer = -1};
  Lowering l = {.emitter = {arena},
                .chooser = {arena, spelling},
                .prelude = build_begin(arena, (Location){0}),
                .weights = weights,
                .is_quantized = needs_fixed_point(region, spelling),
                .lowered = lowered};
  l.emitter.is_for_npu_floats = !l.is_quantized && !spelling_has(spelling, float32_weights());
  bool has_integer_weights = l.is_quantized && !has_quantized_activations(region);
  region = respell(arena, region,
                   (Respelling){&l.chooser, .has_prelude = true, has_integer_weights, l.emitter.is_for_npu_floats});
  l.views = NEW_ARRAY(arena, View, region->value_count);
  l.on_host = NEW_ARRAY(arena, const Value *, region->value_count);
  l.fused = NEW_ARRAY(arena, const Value *, region->nodes.count);
  l.only_user = find_only_users(arena, region);
  FOR_EACH (param, region->params) {
    l.on_host[param->id] = build_param(&l.prelude, param->type);
    l.views[param->id] = view_of_stored(&l, l.on_host[param->id]);
  }
  for (int wants_constant = 1; wants_constant >= 0; wants_constant--) { /* a product looks ahead to its bias */
    FOR_EACH (node, region->nodes) {
      if (result(node, 0)->is_constant == wants_constant) lower_node(&l, node);
    }
  }
  finish_graph(&l, region->results);
  /* With less memory Qualcomm's compiler cuts finer tiles, which overlap better when a layer's weights are small. */
  lowered->vtcm_mb = choose(&l.chooser, "small VTCM", NO_INTS, 2) != l.prefers_small_vtcm ? SMALL_VTCM_MB : 0;
  lowered->choices = l.chooser.asked;
  return l.failure;
}
