/* attention(q, update(keys, k, at), update(values, v, at), mask)
 *   ->  attention(q, concat(keys, k), concat(values, v), concat(mask without the old rows at `at`, mask at `at`))
 * An update selects every element of a cache anew, which takes the NPU longer than reading it. Joining is nearly free.
 * The prelude works out the masks. */
#include <math.h>

#include "lower/legalize/legalize.h"
#include "lower/lower.h"
#include "passes/encoding.h"
#include "passes/match.h"
#include "passes/raised_info.h"

enum { KEY_AXIS = 1, LOGIT_KEY_AXIS = 3, DEEPEST = 8 };

/* Below this, an update hides behind the reading of a layer's float weights. */
enum { LARGE_CACHE = 1 << 17, OLD_ROWS_FOR_A_NEW_ONE = 8 };

typedef struct {
  const Value *old, *fresh;
  const Value *start; /* as the program gives it, before clamping */
} Update;

static int64_t row_count(const Value *x) {
  return shape_of(x).at[KEY_AXIS];
}

static Dims with_size(Ints shape, int axis, int64_t size) {
  Dims changed = dims_from(shape);
  changed.at[axis] = size;
  return changed;
}

static bool match_window(const Node *node, int axis, Update *found) {
  *found = (Update){operand(node, 0), operand(node, 1), operand(node, 2 + axis)};
  Dims rows = with_size(shape_of(found->old), axis, shape_of(found->fresh).at[axis]);
  return ints_equal(VIEW(rows), shape_of(found->fresh));
}

/* The axis of `from` that a reshape to `to` leaves whole as `axis`, or -1. */
static int axis_before_reshape(Ints from, Ints to, int axis) {
  for (int i = 0; i < from.count; i++) {
    if (from.at[i] == to.at[axis] && ints_product(ints_range(from, 0, i)) == ints_product(ints_range(to, 0, axis)))
      return i;
  }
  return -1;
}

int axis_before_move(const Node *node, int axis) {
  if (node->op == OP_TRANSPOSE) return (int)node_ints(node, ATTR_PERMUTATION).at[axis];
  if (node->op == OP_RESHAPE) return axis_before_reshape(shape_of(operand(node, 0)), shape_of(result(node, 0)), axis);
  return node->op == OP_CONVERT || node->op == OP_QUANTIZE ? axis : -1;
}

/* Whether `value`, before reshapes, transposes, converts and roundings, is an array with some rows along `axis`
 * overwritten. */
static bool match_update(Builder *b, const Value *value, int axis, int depth, Update *found) {
  const Node *node = value->node;
  if (!node || value->is_constant || depth == DEEPEST) return false;
  if (node->op == OP_DYNAMIC_UPDATE_SLICE) return match_window(node, axis, found);
  int inner = axis_before_move(node, axis);
  if (inner < 0 || !match_update(b, operand(node, 0), inner, depth + 1, found)) return false;
  if (node->op == OP_QUANTIZE) {
    found->old = rebuild_elementwise(b, node, VALUES(found->old));
    found->fresh = rebuild_elementwise(b, node, VALUES(found->fresh));
    return true;
  }
  Dims rows = with_size(shape_of(value), axis, shape_of(found->fresh).at[inner]);
  found->old = build_op(b, node->op, VALUES(found->old), node->attrs, value->type);
  found->fresh = build_op(b, node->op, VALUES(found->fresh), node->attrs, (Type){dtype_of(value), VIEW(rows)});
  return true;
}

bool is_known_to_prelude(const Value *value) {
  while (value && value->node && !value->is_constant && (op_is_view(value->node->op) || value->node->op == OP_SLICE))
    value = operand(value->node, 0);
  return !value || is_known_before_launch(value);
}

/* A mask or a bias with an entry for each old row. */
static const Value *over_old_rows(Builder *b, const Value *x, Update update) {
  Dims shape = with_size(shape_of(x), LOGIT_KEY_AXIS, row_count(update.old));
  return build_broadcast(b, x, INTS(0, 1, 2, 3), VIEW(shape));
}

/* Of such entries, those in the update's window, which now belong to the new rows. */
static const Value *in_window(Builder *b, const Value *x, Update update, const Value *start) {
  const Value *zero = build_splat(b, start->type, 0);
  Dims shape = with_size(shape_of(x), LOGIT_KEY_AXIS, row_count(update.fresh));
  return build_op(b, OP_DYNAMIC_SLICE, VALUES(x, zero, zero, zero, start), ATTRS(INTS_ATTR(SLICE_SIZES, VIEW(shape))),
                  (Type){dtype_of(x), VIEW(shape)});
}

/* False for each old row that the update replaces. */
static const Value *kept_rows(Builder *b, Update update, const Value *start) {
  const Value *all = build_splat(b, (Type){DT_BOOL, INTS(row_count(update.old))}, true);
  const Value *window = build_splat(b, (Type){DT_BOOL, INTS(row_count(update.fresh))}, false);
  return build_op(b, OP_DYNAMIC_UPDATE_SLICE, VALUES(all, window, start), NO_ATTRS, all->type);
}

static const Value *joined_bias(Builder *outer, const Value *bias, Update update) {
  Builder b = build_begin(outer->arena, outer->location);
  const Value *start = build_param(&b, update.start->type);
  const Value *old = over_old_rows(&b, build_param(&b, bias->type), update);
  const Value *joined = build_concatenate(&b, VALUES(old, in_window(&b, old, update, start)), LOGIT_KEY_AXIS);
  return build_prelude(outer, build_end(&b, VALUES(joined)), VALUES(update.start, bias));
}

/* `mask` may be NULL. */
static const Value *joined_mask(Builder *outer, const Value *mask, Update update) {
  Builder b = build_begin(outer->arena, outer->location);
  const Value *start = build_param(&b, update.start->type);
  const Value *old = build_reshape(&b, kept_rows(&b, update, start), INTS(1, 1, 1, row_count(update.old)));
  const Value *fresh = build_splat(&b, (Type){DT_BOOL, INTS(1, 1, 1, row_count(update.fresh))}, true);
  if (mask) {
    const Value *asked = over_old_rows(&b, build_param(&b, mask->type), update);
    old = build_binary(&b, OP_AND, asked, build_broadcast(&b, old, INTS(0, 1, 2, 3), shape_of(asked)));
    fresh = in_window(&b, asked, update, start);
  }
  const Value *visible = build_concatenate(&b, VALUES(old, fresh), LOGIT_KEY_AXIS);
  return build_prelude(outer, build_end(&b, VALUES(visible)), mask ? VALUES(update.start, mask) : VALUES(update.start));
}

/* Whether the new rows come from a product with integer weights, whose reading is too short to hide an update behind.
 */
static bool follows_integer_weights(const Value *fresh) {
  for (const Node *node = fresh->node; node && node->operands.count; node = operand(node, 0)->node) {
    if (is_product(node)) return has_encoding(operand(node, 1));
  }
  return false;
}

bool looks_like_a_cache(const Node *concatenate) {
  return concatenate->operands.count == 2 &&
         elements_of(operand(concatenate, 0)) >= OLD_ROWS_FOR_A_NEW_ONE * elements_of(operand(concatenate, 1));
}

void join_cache(Legalizer *z, Attention *attention) {
  Builder *b = z->builder;
  Update keys;
  Update values;
  /* A row that is all hidden weighs every key alike, so it needs their true count. */
  if (z->scheduler->schedule.has_exact_masks || !is_known_to_prelude(attention->logits.mask) ||
      !is_known_to_prelude(attention->logits.bias) || !match_update(b, attention->keys, KEY_AXIS, 0, &keys) ||
      !match_update(b, attention->values, KEY_AXIS, 0, &values) || keys.start != values.start ||
      row_count(keys.fresh) != row_count(values.fresh) ||
      elements_of(keys.old) < OLD_ROWS_FOR_A_NEW_ONE * elements_of(keys.fresh)) {
    return;
  }
  bool is_likely_better = follows_integer_weights(values.fresh) || elements_of(keys.old) >= LARGE_CACHE;
  if (!choose_whether(z->scheduler, "cache update", shape_of(keys.old), is_likely_better)) return;
  attention->keys = build_concatenate(b, VALUES(keys.old, keys.fresh), KEY_AXIS);
  attention->values = build_concatenate(b, VALUES(values.old, values.fresh), KEY_AXIS);
  Logits *logits = &attention->logits;
  if (logits->bias) logits->bias = joined_bias(b, logits->bias, keys);
  if (!logits->mask) logits->fill = -INFINITY;
  logits->mask = joined_mask(b, logits->mask, keys);
}
