/* The gradient of a max pool is a select_and_scatter, for which the NPU has no kernel. Where the windows are small and
 * do not overlap, the same choices can be made by comparing slices, and a training step stays one graph. */
#include "passes/box.h"
#include "passes/match.h"
#include "passes/raise/rules.h"

enum { LARGEST_WINDOW = 9 };

static bool keeps_the_first_maximum(const Region *select) {
  const Node *compare = made_by(select->results.at[0], OP_COMPARE);
  return compare && node_int(compare, ATTR_DIRECTION) == COMPARE_GE && !node_int(compare, ATTR_TOTAL_ORDER) &&
         operand(compare, 0) == select->params.at[0] && operand(compare, 1) == select->params.at[1];
}

static bool is_simple_unpooling(const Node *node) {
  Op scatter = OP_COUNT;
  Ints window = node_ints(node, ATTR_WINDOW);
  return keeps_the_first_maximum(node->regions.at[0]) && region_is_binary_op(node->regions.at[1], &scatter) &&
         scatter == OP_ADD && is_splat_of(operand(node, 2), 0) && ints_product(window) <= LARGEST_WINDOW &&
         ints_equal(window, node_ints(node, ATTR_STRIDES)) && ints_all_are(node_ints(node, ATTR_LOW), 0) &&
         ints_all_are(node_ints(node, ATTR_HIGH), 0) && elements_of(operand(node, 1)) > 0;
}

/* The element of `x` at one place of each window. Places count in row-major order. */
static const Value *at_place(Builder *b, const Value *x, Ints window, int64_t place, Ints pooled) {
  Dims steps = dims_strides(window);
  Box box = {.sizes = dims_from(pooled), .strides = dims_from(window)};
  FOR_EACH (size, window) dims_push(&box.starts, place / steps.at[size_index] % size);
  return build_box(b, x, &box);
}

/* Takes an entry of each of `parts` in turn along `axis`, then fills up to `size` with zeros. */
static const Value *interleave(Builder *b, const Value **parts, int count, int axis, int64_t size) {
  Dims shape = dims_from(shape_of(parts[0]));
  int64_t outer = ints_product(ints_range(VIEW(shape), 0, axis + 1));
  for (int i = 0; i < count; i++) parts[i] = build_reshape(b, parts[i], INTS(outer, 1, elements_of(parts[i]) / outer));
  shape.at[axis] *= count;
  const Value *whole = build_reshape(b, build_concatenate(b, (Values){count, parts}, 1), VIEW(shape));
  shape.at[axis] = size - shape.at[axis];
  return build_concatenate(b, VALUES(whole, build_splat(b, (Type){dtype_of(whole), VIEW(shape)}, 0)), axis);
}

bool decompose_unpooling(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_SELECT_AND_SCATTER || !is_simple_unpooling(node)) return false;
  Builder *b = &rewriter->builder;
  const Value *x = rewritten(rewriter, operand(node, 0));
  const Value *gradient = rewritten(rewriter, operand(node, 1));
  Ints window = node_ints(node, ATTR_WINDOW);
  int count = (int)ints_product(window);
  const Value *keeps[LARGEST_WINDOW] = {0}; /* whether the best so far survives each place */
  const Value *best = at_place(b, x, window, 0, shape_of(gradient));
  for (int place = 1; place < count; place++) {
    const Value *next = at_place(b, x, window, place, shape_of(gradient));
    keeps[place] = build_compare(b, COMPARE_GE, best, next);
    best = build_select(b, keeps[place], best, next);
  }
  const Value *parts[LARGEST_WINDOW];
  const Value *zero = build_splat(b, gradient->type, 0);
  for (int place = 0; place < LARGEST_WINDOW; place++) parts[place] = zero;
  for (int place = count - 1; place > 0; place--) {
    parts[place] = build_select(b, keeps[place], zero, gradient);
    gradient = build_select(b, keeps[place], gradient, zero);
  }
  parts[0] = gradient;
  for (int axis = window.count - 1; axis >= 0; axis--) {
    int size = (int)window.at[axis];
    count /= size;
    for (int i = 0; i < count; i++)
      parts[i] = interleave(b, &parts[(ptrdiff_t)i * size], size, axis, shape_of(x).at[axis]);
  }
  return rewrite_replace(rewriter, result(node, 0), parts[0]);
}
