/* Rewrites and reorders a region, so that its updates can happen in place. */
#include "host/in_place.h"

#include "ir/rewrite.h"

enum {
  SMALLEST_WORTHWHILE = 1 << 10, /* elements; a smaller array is added whole in less time than the extra steps take */
  LEAST_SPARSITY = 4,            /* elements of the array for each that is added to */
  MOST_TERMS = 64,               /* bounds the recursion */
};

static bool is_zero(const Value *value) {
  while (made_by(value, OP_BROADCAST) || made_by(value, OP_CONVERT)) value = operand(value->node, 0);
  if (!made_by(value, OP_CONSTANT) || elements_of(value) != 1) return false;
  const Blob *blob = node_constant(value->node);
  for (size_t i = 0; i < blob->size; i++) {
    if (((const char *)blob->data)[i]) return false;
  }
  return true;
}

static bool only_surrounds(const Node *pad) {
  FOR_EACH (low, node_ints(pad, ATTR_LOW)) {
    if (low < 0 || node_ints(pad, ATTR_HIGH).at[low_index] < 0) return false;
  }
  return ints_all_are(node_ints(pad, ATTR_INTERIOR), 0);
}

/* What `node` puts among zeros, or NULL. */
static const Value *piece_among_zeros(const Node *node) {
  Op op = OP_COUNT;
  switch (node->op) {
    case OP_PAD: return is_zero(operand(node, 1)) && only_surrounds(node) ? operand(node, 0) : NULL;
    case OP_DYNAMIC_UPDATE_SLICE: return is_zero(operand(node, 0)) ? operand(node, 1) : NULL;
    case OP_SCATTER:
      if (node->results.count != 1 || !region_is_binary_op(node->regions.at[0], &op) || op != OP_ADD) return NULL;
      return is_zero(operand(node, 0)) && dtype_of(operand(node, 0)) == dtype_of(result(node, 0)) ? operand(node, 2)
                                                                                                  : NULL;
    default: return NULL;
  }
}

/* Whether `value` is a sum of small pieces among zeros. Each node that it looks at uses up some of `budget`. */
static bool is_sparse_within(const Value *value, int *budget) {
  if (!value->node || --*budget < 0) return false;
  const Node *node = value->node;
  if (node->op == OP_ADD)
    return is_sparse_within(operand(node, 1), budget) && is_sparse_within(operand(node, 0), budget);
  const Value *piece = piece_among_zeros(node);
  return piece && elements_of(piece) <= elements_of(value) / LEAST_SPARSITY;
}

/* Which operand of `node` is better added in place to the other, or -1. */
static int sparse_operand(const Node *node) {
  if (node->op != OP_ADD || elements_of(result(node, 0)) < SMALLEST_WORTHWHILE) return -1;
  if (dtype_of(result(node, 0)) == DT_F8E8M0FNU) return -1; /* it has no zero */
  for (int i = 1; i >= 0; i--) {
    if (is_sparse_within(operand(node, i), &(int){2 * MOST_TERMS})) return i;
  }
  return -1;
}

static const Value *add_to_window(Builder *b, const Value *total, const Value *piece, Values starts) {
  Values operands = {starts.count + 2, NEW_ARRAY(b->arena, const Value *, starts.count + 2)};
  FOR_EACH (start, starts) operands.at[start_index + 2] = start;
  operands.at[0] = operands.at[1] = total;
  Values of_slice = {operands.count - 1, operands.at + 1};
  operands.at[1] = build_binary(b, OP_ADD, build_op(b, OP_DYNAMIC_SLICE, of_slice, NO_ATTRS, piece->type), piece);
  return build_op(b, OP_DYNAMIC_UPDATE_SLICE, operands, NO_ATTRS, total->type);
}

/* `total` is in the new region, and `sparse` in the old one. */
static const Value *add_sparse(Rewriter *rewriter, const Value *total, const Value *sparse) {
  Builder *b = &rewriter->builder;
  const Node *node = sparse->node;
  if (node->op == OP_ADD) return add_sparse(rewriter, add_sparse(rewriter, total, operand(node, 0)), operand(node, 1));
  Values operands = rewritten_all(rewriter, node->operands);
  if (node->op == OP_SCATTER) return result(build_clone(b, node, VALUES(total, operands.at[1], operands.at[2])), 0);
  if (node->op == OP_DYNAMIC_UPDATE_SLICE) {
    return add_to_window(b, total, operands.at[1], (Values){operands.count - 2, operands.at + 2});
  }
  Values starts = {0};
  FOR_EACH (low, node_ints(node, ATTR_LOW)) PUSH(b->arena, starts, build_splat(b, (Type){DT_I64}, (double)low));
  return add_to_window(b, total, operands.at[0], starts);
}

static bool accumulate(Rewriter *rewriter, const Node *node) {
  int sparse = sparse_operand(node);
  if (sparse < 0) return false;
  const Value *total = rewritten(rewriter, operand(node, 1 - sparse));
  return rewrite_replace(rewriter, result(node, 0), add_sparse(rewriter, total, operand(node, sparse)));
}

const Region *accumulate_in_place(Arena *arena, const Region *region) {
  FOR_EACH (node, region->nodes) {
    if (sparse_operand(node) >= 0) return rewrite_region(arena, region, accumulate, NULL);
  }
  return region;
}

/* ---- Order. In x.at[i].set(x[j]).at[j].set(x[i]), the read of x[i] comes after the first update. */

typedef struct {
  NodeOrder nodes;
  bool *is_waiting; /* by node id */
} Order;

static void stop_waiting_for(Arena *arena, Order *order, Values values) {
  FOR_EACH (value, values) {
    if (!value->node || !order->is_waiting[value->node->id]) continue;
    order->is_waiting[value->node->id] = false;
    PUSH(arena, order->nodes, value->node);
  }
}

NodeOrder order_updates_last(Arena *arena, const Region *region) {
  int *last_reader = NEW_ARRAY(arena, int, region->value_count);
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->operands) last_reader[value->id] = node->id;
  }
  Order order = {.is_waiting = NEW_ARRAY(arena, bool, region->nodes.count)};
  FOR_EACH (node, region->nodes) {
    stop_waiting_for(arena, &order, node->operands);
    bool is_update = (node->op == OP_DYNAMIC_UPDATE_SLICE || node->op == OP_SCATTER) && !node->has_effects;
    order.is_waiting[node->id] = is_update && last_reader[operand(node, 0)->id] > node->id;
    if (!order.is_waiting[node->id]) PUSH(arena, order.nodes, node);
  }
  stop_waiting_for(arena, &order, region->results);
  return order.nodes;
}
