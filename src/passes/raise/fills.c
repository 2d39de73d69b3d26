/* Masks whose fill is hugely negative, where no softmax follows them directly. */
#include <math.h>

#include "passes/match.h"
#include "passes/raise/rules.h"
#include "passes/raised.h"

/* In float32, exp, logistic and tanh have reached their limits by here. */
static const double SATURATING_FILL = -200;

static const double LOWEST_HALF = -65504;

typedef struct {
  View mask, x;
  bool keeps_if_true;
  double fill;
} Masked;

/* where(mask, x, fill) or where(mask, fill, x), as operand `index` of `user` and of nothing else */
static bool match_masked(Rewriter *rewriter, const Node *user, int index, Masked *m) {
  const Value *value = operand(user, index);
  View root = view_root(rewriter, result(user, 0));
  Access in_order = access_in_order(elements_of(value));
  View view = view_through(&root, value, &in_order);
  const Node *select = made_by(view.value, OP_SELECT);
  if (!select || view.is_shared || value->is_constant || view.dtype != dtype_of(value)) return false;
  m->keeps_if_true = match_splat(operand(select, 2), &m->fill);
  if (!m->keeps_if_true && !match_splat(operand(select, 1), &m->fill)) return false;
  m->mask = view_operand(&view, 0);
  m->x = view_operand(&view, m->keeps_if_true ? 1 : 2);
  return m->fill < LOWEST_HALF;
}

/* True where `x` is kept. */
static const Value *build_mask(Rewriter *rewriter, const Masked *m, Ints shape) {
  const Value *mask = build_view(rewriter, &m->mask, (Type){DT_BOOL, shape});
  return m->keeps_if_true ? mask : build_unary(&rewriter->builder, OP_NOT, mask);
}

/* exp(where(mask, x, -inf))  ->  exp(where(mask, x, -200)) */
static bool raise_the_fill(Rewriter *rewriter, const Node *node) {
  Masked m;
  if (!match_masked(rewriter, node, 0, &m)) return false;
  Builder *b = &rewriter->builder;
  Type type = result(node, 0)->type;
  const Value *x = build_select(b, build_mask(rewriter, &m, type.shape), build_view(rewriter, &m.x, type),
                                build_splat(b, type, SATURATING_FILL));
  return rewrite_replace(rewriter, result(node, 0), build_unary(b, node->op, x));
}

/* Joins the masks before they are broadcast along the other axes. NULL stands for one that keeps all. */
static const Value *join_masks(Rewriter *rewriter, const Node *node, const Masked *const *parts) {
  Builder *b = &rewriter->builder;
  int axis = (int)node_int(node, ATTR_AXIS);
  Dims all = dims_iota(rank_of(result(node, 0)));
  Dims shape = dims_filled(all.count, 1);
  const Value **masks = NEW_ARRAY(b->arena, const Value *, node->operands.count);
  FOR_EACH (part, node->operands) {
    const Masked *m = parts[part_index];
    const Value *mask = m ? build_compact_view(rewriter, &m->mask, (Type){DT_BOOL, shape_of(part)}) : NULL;
    if (!mask) continue;
    masks[part_index] = m->keeps_if_true ? mask : build_unary(b, OP_NOT, mask);
    FOR_EACH (size, shape_of(mask)) shape.at[size_index] = MAX(shape.at[size_index], size);
  }
  FOR_EACH (part, node->operands) {
    const Value **mask = &masks[part_index];
    shape.at[axis] = shape_of(part).at[axis];
    *mask = *mask ? build_broadcast(b, *mask, VIEW(all), VIEW(shape)) : build_splat(b, (Type){DT_BOOL, VIEW(shape)}, 1);
  }
  const Value *joined = build_concatenate(b, (Values){node->operands.count, masks}, axis);
  return build_broadcast(b, joined, VIEW(all), shape_of(result(node, 0)));
}

/* concatenate(where(mask, x, fill), y)  ->  where(concatenate(mask, true), concatenate(x, y), fill), as for the sink of
 * an attention */
static bool mask_after_joining(Rewriter *rewriter, const Node *node) {
  Builder *b = &rewriter->builder;
  const Masked **parts = NEW_ARRAY(b->arena, const Masked *, node->operands.count);
  Values operands = rewritten_all(rewriter, node->operands);
  double fill = 0;
  FOR_EACH (part, node->operands) {
    Masked m;
    if (!match_masked(rewriter, node, part_index, &m) || (fill != 0 && fill != m.fill)) continue;
    fill = m.fill;
    parts[part_index] = arena_copy(b->arena, &m, 1, sizeof m);
    operands.at[part_index] = build_view(rewriter, &m.x, part->type);
  }
  if (fill == 0) return false;
  const Value *x = result(build_clone(b, node, operands), 0);
  return rewrite_replace(rewriter, result(node, 0),
                         build_select(b, join_masks(rewriter, node, parts), x, build_splat(b, x->type, fill)));
}

bool tame_fill(Rewriter *rewriter, const Node *node) {
  if (!makes_model_floats(node)) return false;
  if (node->op == OP_CONCATENATE) return mask_after_joining(rewriter, node);
  return (node->op == OP_EXP || node->op == OP_LOGISTIC || node->op == OP_TANH) && raise_the_fill(rewriter, node);
}

/* max(where(mask, x, fill), axes), as in a pool over a padded sequence */
bool raise_masked_max(Rewriter *rewriter, const Node *node) {
  Masked m;
  if (!is_reduction(node, OP_MAX) || !match_masked(rewriter, node, 0, &m)) return false;
  Type type = operand(node, 0)->type;
  const Value *y = build_masked_max(&rewriter->builder, build_view(rewriter, &m.x, type),
                                    build_mask(rewriter, &m, type.shape), node_ints(node, ATTR_AXES), m.fill);
  return rewrite_replace(rewriter, result(node, 0), y);
}
