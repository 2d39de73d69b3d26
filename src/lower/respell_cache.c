/* attention(q, update(keys, k, at), update(values, v, at), mask)
 *   ->  attention(q, concat(keys, k), concat(values, v), concat(mask without the old rows at `at`, mask at `at`))
 * An update selects every element of a cache anew, which takes the NPU longer than reading it. Joining is nearly free.
 * The masks are worked out in float64, which keeps them in the prelude. */
#include <math.h>

#include "lower/lower.h"
#include "lower/respell.h"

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

/* Whether `value`, before reshapes, transposes and converts, is an array with some rows along `axis` overwritten. */
static bool match_update(Builder *b, const Value *value, int axis, int depth, Update *found) {
  const Node *node = value->node;
  if (!node || value->is_constant || depth == DEEPEST) return false;
  if (node->op == OP_DYNAMIC_UPDATE_SLICE) return match_window(node, axis, found);
  const Value *x = operand(node, 0);
  int inner = node->op == OP_CONVERT ? axis : -1;
  if (node->op == OP_TRANSPOSE) inner = (int)node_ints(node, ATTR_PERMUTATION).at[axis];
  if (node->op == OP_RESHAPE) inner = axis_before_reshape(shape_of(x), shape_of(value), axis);
  if (inner < 0 || !match_update(b, x, inner, depth + 1, found)) return false;
  Dims rows = with_size(shape_of(value), axis, shape_of(found->fresh).at[inner]);
  found->old = build_op(b, node->op, VALUES(found->old), node->attrs, value->type);
  found->fresh = build_op(b, node->op, VALUES(found->fresh), node->attrs, (Type){dtype_of(value), VIEW(rows)});
  return true;
}

static bool is_known_to_prelude(const Value *value) {
  while (value && value->node && !value->is_constant && op_is_view(value->node->op)) value = operand(value->node, 0);
  return !value || !value->node || value->is_constant;
}

/* A mask or bias as float64, with the entries of the window repeated at its end. */
static const Value *extended(Builder *b, const Value *x, Update update) {
  Dims shape = with_size(shape_of(x), LOGIT_KEY_AXIS, row_count(update.old));
  x = build_broadcast(b, build_convert(b, x, DT_F64), INTS(0, 1, 2, 3), VIEW(shape));
  const Value *zero = build_splat(b, update.start->type, 0);
  shape.at[LOGIT_KEY_AXIS] = row_count(update.fresh);
  const Value *fresh = build_op(b, OP_DYNAMIC_SLICE, VALUES(x, zero, zero, zero, update.start),
                                ATTRS(INTS_ATTR(SLICE_SIZES, VIEW(shape))), (Type){DT_F64, VIEW(shape)});
  return build_concatenate(b, VALUES(x, fresh), LOGIT_KEY_AXIS);
}

/* 0 for each old row that the update replaces, and 1 for all other rows, old and new. */
static const Value *current_rows(Builder *b, Update update) {
  Type fresh = {DT_F64, INTS(row_count(update.fresh))};
  const Value *old = build_splat(b, (Type){DT_F64, INTS(row_count(update.old))}, 1);
  old = build_op(b, OP_DYNAMIC_UPDATE_SLICE, VALUES(old, build_splat(b, fresh, 0), update.start), NO_ATTRS, old->type);
  return build_concatenate(b, VALUES(old, build_splat(b, fresh, 1)), 0);
}

static Logits joined_logits(Builder *b, Logits logits, Update update) {
  if (logits.bias) logits.bias = build_convert(b, extended(b, logits.bias, update), dtype_of(logits.bias));
  const Value *visible = current_rows(b, update);
  visible = build_reshape(b, visible, INTS(1, 1, 1, elements_of(visible)));
  if (logits.mask) {
    const Value *asked = extended(b, logits.mask, update);
    visible = build_binary(b, OP_MULTIPLY, asked, build_broadcast(b, visible, INTS(0, 1, 2, 3), shape_of(asked)));
  } else {
    logits.fill = -INFINITY;
  }
  logits.mask = build_compare(b, COMPARE_GT, visible, build_splat(b, visible->type, 0));
  return logits;
}

bool looks_like_a_cache(const Node *concatenate) {
  return concatenate->operands.count == 2 &&
         elements_of(operand(concatenate, 0)) >= OLD_ROWS_FOR_A_NEW_ONE * elements_of(operand(concatenate, 1));
}

void respell_cache(Builder *b, const Respelling *respelling, Attention *attention) {
  Update keys;
  Update values;
  /* A row that is all hidden weighs every key alike, so it needs their true count. */
  if (spelling_has(respelling->chooser->spelling, exact_masks()) || !is_known_to_prelude(attention->logits.mask) ||
      !is_known_to_prelude(attention->logits.bias) || !match_update(b, attention->keys, KEY_AXIS, 0, &keys) ||
      !match_update(b, attention->values, KEY_AXIS, 0, &values) || keys.start != values.start ||
      row_count(keys.fresh) != row_count(values.fresh) ||
      elements_of(keys.old) < OLD_ROWS_FOR_A_NEW_ONE * elements_of(keys.fresh)) {
    return;
  }
  bool is_likely_better = respelling->has_integer_weights || elements_of(keys.old) >= LARGE_CACHE;
  if (choose(respelling->chooser, "cache update", shape_of(keys.old), 2) == is_likely_better) return;
  attention->keys = build_concatenate(b, VALUES(keys.old, keys.fresh), KEY_AXIS);
  attention->values = build_concatenate(b, VALUES(values.old, values.fresh), KEY_AXIS);
  attention->logits = joined_logits(b, attention->logits, keys);
}
