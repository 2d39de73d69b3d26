/* Compiles a region into a routine, node by node. */
#include "host/planner.h"

#include "host/elementwise/fuse.h"
#include "host/in_place.h"
#include "host/ops/ops.h"
#include "ir/rewrite.h"

static Status (*const PLANNERS[OP_COUNT])(Planner *p, const Node *node) = {
    [OP_CONSTANT] = plan_constant,
    [OP_IOTA] = plan_iota,
    [OP_BITCAST] = plan_bitcast,
    [OP_BROADCAST] = plan_broadcast,
    [OP_CONCATENATE] = plan_concatenate,
    [OP_DYNAMIC_SLICE] = plan_dynamic_slice,
    [OP_DYNAMIC_UPDATE_SLICE] = plan_dynamic_update_slice,
    [OP_GATHER] = plan_gather,
    [OP_PAD] = plan_pad,
    [OP_RESHAPE] = plan_reshape,
    [OP_REVERSE] = plan_reverse,
    [OP_SLICE] = plan_slice,
    [OP_TRANSPOSE] = plan_transpose,
    [OP_DOT] = plan_dot,
    [OP_CONVOLUTION] = plan_convolution,
    [OP_REDUCE] = plan_reduce,
    [OP_REDUCE_WINDOW] = plan_reduce_window,
    [OP_SCATTER] = plan_scatter,
    [OP_SELECT_AND_SCATTER] = plan_select_and_scatter,
    [OP_SORT] = plan_sort,
    [OP_TOP_K] = plan_top_k,
    [OP_RNG_BIT_GENERATOR] = plan_rng_bit_generator,
    [OP_RNG] = plan_rng,
    [OP_CHOLESKY] = plan_library_call,
    [OP_FFT] = plan_library_call,
    [OP_TRIANGULAR_SOLVE] = plan_library_call,
    [OP_CUSTOM_CALL] = plan_custom_call,
    [OP_CASE] = plan_case,
    [OP_WHILE] = plan_while,
    [OP_LAUNCH] = plan_launch,
};

static bool inline_raised(Rewriter *rewriter, const Node *node) {
  if (!op_is(node->op, OP_RAISED)) return false;
  Values results = build_inline(&rewriter->builder, node->regions.at[0], rewritten_all(rewriter, node->operands));
  return rewrite_replace_all(rewriter, node->results, results);
}

static bool has_raised(const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (op_is(node->op, OP_RAISED)) return true;
  }
  return false;
}

static bool may_overwrite_operands(Op op) {
  return op == OP_DYNAMIC_UPDATE_SLICE || op == OP_SCATTER || op == OP_WHILE || op == OP_CASE;
}

static void find_uses(Planner *p, const Region *region) {
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->operands) {
      ValueInfo *info = &p->values[value->id];
      info->uses++;
      bool is_streamed = value_index == 0 && node->op == OP_REDUCE && reduce_streams_operand(node);
      info->is_streamed |= is_streamed;
      info->must_be_stored |= !is_streamed && !is_fusible(node);
      info->is_updated |= may_overwrite_operands(node->op);
    }
  }
  FOR_EACH (value, region->results) {
    p->values[value->id].uses++;
    p->values[value->id].must_be_stored = true;
  }
}

/* Steps run in order, so tokens need no work either. */
static bool computes_nothing(const Node *node) {
  FOR_EACH (value, node->results) {
    if (type_bytes(value->type) > 0) return false;
  }
  return !op_is(node->op, OP_OPAQUE);
}

static Status plan_node(Planner *p, const Node *node) {
  p->node = node;
  if (computes_nothing(node)) {
    plan_nothing(p);
    return OK;
  }
  if (is_fusible(node)) return plan_elementwise(p, node);
  if (!PLANNERS[node->op])
    return status_at(node, status_error(STATUS_UNIMPLEMENTED, "%s cannot run", op_name(node->op)));
  return PLANNERS[node->op](p, node);
}

Status routine_compile(Arena *arena, const Region *region, const Routine **routine) {
  while (has_raised(region)) region = rewrite_region(arena, region, inline_raised, NULL);
  region = accumulate_in_place(arena, region_prune(arena, region));
  Planner p = {arena, NEW(arena, Routine), .values = NEW_ARRAY(arena, ValueInfo, region->value_count)};
  find_uses(&p, region);
  FOR_EACH (param, region->params) define(&p, param, new_array(&p, param->type));
  NodeOrder order = order_updates_last(arena, region);
  FOR_EACH (node, order) TRY(plan_node(&p, node));
  FOR_EACH (value, region->results) {
    p.node = value->node;
    PUSH(arena, p.routine->results, input_of(whole_of(&p, value)));
  }
  plan_lifetimes(&p, region->params.count);
  *routine = p.routine;
  return OK;
}
