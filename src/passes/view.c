/* Matches ops, reductions and products through the moves between them, and builds what a view sees. */
#include "passes/view.h"

#include <math.h>

#include "base/map.h"
#include "passes/match.h"

enum { DEEPEST_PRODUCT = 6 };

const Region *rewrite_with_views(Arena *arena, const Region *region, RewriteRule rule) {
  Map uses_by_region = {0};
  return rewrite_region(arena, region, rule, &uses_by_region);
}

View view_root(Rewriter *rewriter, const Value *value) {
  Arena *arena = rewriter->builder.arena;
  const void **uses = map_slot(arena, rewriter->context, (uintptr_t)rewriter->source);
  if (!*uses) {
    int *counts = region_count_uses(arena, rewriter->source);
    FOR_EACH (returned, rewriter->source->results) { /* weights that are handed back never enter a graph for that */
      if (returned->is_constant) counts[returned->id]--;
    }
    *uses = counts;
  }
  return (View){value, access_in_order(elements_of(value)), dtype_of(value), value, .uses = *uses};
}

static bool pass_convert(View *view, DType from) {
  if (!is_model_float(from) || !is_model_float(view->dtype)) return false;
  if (view->dtype == DT_F32) view->dtype = from;
  return from == DT_F32 || from == view->dtype;
}

/* Moves the view to the operand of its value, if only a move or a convert lies between. */
static bool step_down(View *view) {
  const Node *node = view->value->node;
  if (!node) return false;
  Access inner;
  bool passes = node->op == OP_CONVERT
                    ? pass_convert(view, dtype_of(operand(node, 0)))
                    : access_of_move(node, &inner) && access_compose(&view->access, &inner, &view->access);
  if (passes) view->value = operand(node, 0);
  return passes;
}

View view_through(const View *user, const Value *value, const Access *access) {
  View view = {value, *access, dtype_of(value), NULL, user->is_shared, user->uses};
  do {
    view.is_shared |= view.uses[view.value->id] > 1;
    if (!view.whole && access_is_in_order(&view.access)) view.whole = view.value;
  } while (step_down(&view));
  return view;
}

View view_operand(const View *view, int index) {
  return view_through(view, operand(view->value->node, index), &view->access);
}

bool view_equal(const View *a, const View *b) {
  return a->value == b->value && access_equal(&a->access, &b->access);
}

bool narrow_to_axes(View *view, const View *frame, Ints axes) {
  Ints shape = shape_of(frame->value);
  Dims others = dims_other_axes(shape.count, axes);
  Access back;
  Access across = {0};
  Access along = {0};
  view->whole = NULL;
  return access_invert(&frame->access, &back) && access_compose(&back, &view->access, &view->access) &&
         access_push_axes(&across, shape, VIEW(others)) && access_compose(&across, &view->access, &across) &&
         access_is_uniform(&across) && access_push_axes(&along, shape, axes) &&
         access_compose(&along, &view->access, &view->access);
}

bool match_unary(const View *view, Op op, View *x) {
  if (!made_by(view->value, op)) return false;
  *x = view_operand(view, 0);
  return true;
}

bool match_binary(const View *view, Op op, View *x, View *y) {
  if (!made_by(view->value, op)) return false;
  View first = view_operand(view, 0);
  *y = view_operand(view, 1);
  *x = first;
  return true;
}

bool match_with_number(const View *view, Op op, View *x, double *number) {
  const Node *node = made_by(view->value, op);
  if (!node) return false;
  bool is_second = match_splat(operand(node, 1), number);
  if (!is_second && !(op_is(op, OP_COMMUTES) && match_splat(operand(node, 0), number))) return false;
  *x = view_operand(view, is_second ? 0 : 1);
  return true;
}

bool peel_scale(View *x, double *scale) {
  View inner;
  double number = 0;
  bool divides = made_by(x->value, OP_DIVIDE);
  if (!match_with_number(x, divides ? OP_DIVIDE : OP_MULTIPLY, &inner, &number)) return false;
  double total = divides ? *scale / number : *scale * number;
  if (number <= 0 || !isnormal((float)total)) return false;
  *scale = total;
  *x = inner;
  return true;
}

/* ---- Reductions */

bool is_reduction(const Node *node, Op op) {
  Op combiner = OP_COUNT;
  double identity = op == OP_MAX ? -INFINITY : 0;
  return node && node->op == OP_REDUCE && region_is_binary_op(node->regions.at[0], &combiner) && combiner == op &&
         is_splat_of(operand(node, 1), op == OP_AND ? 1 : identity);
}

bool match_reduction(const View *view, Op op, View *terms, Access *within) {
  const Node *node = view->value->node;
  if (!is_reduction(node, op)) return false;
  const Value *x = operand(node, 0);
  Dims kept_axes = dims_other_axes(rank_of(x), node_ints(node, ATTR_AXES));
  Access kept = {0};
  Access reduced = {0};
  if (!access_push_axes(&kept, shape_of(x), VIEW(kept_axes)) ||
      !access_push_axes(&reduced, shape_of(x), node_ints(node, ATTR_AXES))) {
    return false;
  }
  /* The dimensions along which the result repeats must take the place of the reduced axes, one for one. */
  int64_t place = access_points(&reduced);
  if (place == 1 || access_points(&view->access) != elements_of(x)) return false;
  Access access = {0};
  *within = (Access){0};
  FOR_EACH (dim, view->access) {
    if (dim.stride != 0) {
      if (!access_push(within, (StridedDim){dim.size, 0}) || !access_push_through(&access, dim, &kept)) return false;
    } else {
      place /= dim.size;
      StridedDim position = {dim.size, place};
      if (!access_push(within, position) || !access_push_through(&access, position, &reduced)) return false;
    }
  }
  *terms = view_through(view, x, &access);
  return true;
}

int64_t reduced_count(const Access *within) {
  int64_t count = 1;
  FOR_EACH (dim, *within) count *= dim.stride ? dim.size : 1;
  return count;
}

static bool find_reduced_axes(const Access *within, Ints shape, Dims *axes) {
  Dims places = dims_strides(shape);
  axes->count = 0;
  for (int axis = 0; axis < shape.count; axis++) {
    Access part = {0};
    if (!access_push_through(&part, (StridedDim){shape.at[axis], places.at[axis]}, within) || part.count > 1)
      return false;
    if (!access_is_uniform(&part)) dims_push(axes, axis);
  }
  return true;
}

Dims shape_for_reduction(const Access *within, Ints natural, Dims *axes) {
  if (find_reduced_axes(within, natural, axes)) return dims_from(natural);
  Dims shape = {0};
  FOR_EACH (dim, *within) dims_push(&shape, dim.size);
  find_reduced_axes(within, VIEW(shape), axes);
  return shape;
}

/* ---- Products */

static bool add_factors(const View *view, bool divides, const View *atom, int depth, Product *product) {
  double number = 0;
  if (match_splat(view->value, &number) && dtype_is_float(dtype_of(view->value))) {
    product->coefficient *= divides ? 1 / number : number;
    return true;
  }
  bool is_quotient = made_by(view->value, OP_DIVIDE);
  bool is_atom = depth == DEEPEST_PRODUCT || (atom && view_equal(view, atom));
  if (!is_atom && (is_quotient || made_by(view->value, OP_MULTIPLY))) {
    View left = view_operand(view, 0);
    View right = view_operand(view, 1);
    bool right_divides = is_quotient ? !divides : divides;
    return add_factors(&left, divides, atom, depth + 1, product) &&
           add_factors(&right, right_divides, atom, depth + 1, product);
  }
  View base;
  if (!is_atom && match_with_number(view, OP_POWER, &base, &number) && number == -1) {
    return add_factors(&base, !divides, atom, depth + 1, product);
  }
  if (product->count == MAX_FACTORS) return false;
  product->at[product->count++] = (Factor){*view, divides};
  return true;
}

bool match_product(const View *view, const View *atom, Product *product) {
  product->coefficient = 1;
  product->count = 0;
  return add_factors(view, false, atom, 0, product);
}

void product_remove(Product *product, int index) {
  product->count--;
  for (int i = index; i < product->count; i++) product->at[i] = product->at[i + 1];
}

/* ---- Building */

DType wider_float(DType a, DType b) {
  return a == b ? a : DT_F32;
}

const Value *build_view(Rewriter *rewriter, const View *view, Type type) {
  Builder *b = &rewriter->builder;
  const Value *x = build_convert(b, rewritten(rewriter, view->whole ? view->whole : view->value), view->dtype);
  x = build_convert(b, x, type.dtype);
  return view->whole ? build_reshape(b, x, type.shape) : build_access(b, x, &view->access, type.shape);
}

const Value *build_compact_view(Rewriter *rewriter, const View *view, Type type) {
  View compact = *view;
  Dims shape = dims_from(type.shape);
  access_drop_repeats(&compact.access, &shape);
  if (!ints_equal(VIEW(shape), type.shape)) compact.whole = NULL;
  return build_view(rewriter, &compact, (Type){type.dtype, VIEW(shape)});
}

bool replace_root(Rewriter *rewriter, const Value *root, const Value *y) {
  Builder *b = &rewriter->builder;
  return rewrite_replace(rewriter, root, build_convert(b, build_reshape(b, y, shape_of(root)), dtype_of(root)));
}
