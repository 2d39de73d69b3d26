#include "passes/quantized/product.h"

#include "passes/match.h"
#include "passes/quantized/rounding.h"
#include "passes/view.h"

enum { MOST_SCALES = 4 };

typedef struct {
  View view;
  bool divides;
  int side; /* the operand that it goes to */
} Scale;

typedef struct {
  View product;
  View bias; /* with no value, unless an integer constant is added before the scales */
  int count;
  Scale scales[MOST_SCALES];
} ScaledProduct;

/* The axes of a product's result along which a scale can move to one operand, and where that operand has them. */
typedef struct {
  Dims in_result, in_operand;
} OwnAxes;

static OwnAxes own_axes(const Node *product, int side) {
  if (product->op == OP_DOT) {
    DotSide dot = dot_side(product, side);
    return (OwnAxes){dot_result_axes(&dot), dot_operand_axes(&dot)};
  }
  OwnAxes axes = {0};
  if (side == 0 && node_int(product, ATTR_BATCH_GROUPS) > 1) return axes;
  dims_push(&axes.in_result, node_ints(product, ATTR_OUTPUT_LAYOUT).at[side]);
  dims_push(&axes.in_operand, node_ints(product, side == 1 ? ATTR_KERNEL_LAYOUT : ATTR_INPUT_LAYOUT).at[0]);
  return axes;
}

static int weights_side(const Node *product) {
  return product->op == OP_DOT && operand(product, 0)->is_constant ? 0 : 1;
}

/* ---- Matching */

/* Whether `value` is a narrow integer, perhaps moved, widened or less a zero point. */
static bool holds_small_integers(const Value *value) {
  for (;;) {
    const Node *node = value->node;
    if (is_narrow_integer(dtype_of(value)) || is_converted_constant(value, &(DType){0})) return true;
    if (!node) return false;
    bool is_shift = node->op == OP_SUBTRACT && operand(node, 1)->is_constant;
    if (node->op != OP_CONVERT && !op_is_view(node->op) && !is_shift) return false;
    value = operand(node, 0);
  }
}

/* Small constants have been folded, so an integer one is known by its partner. */
static bool is_quantized_product(const Node *node) {
  if (!is_product(node) || node_int(node, ATTR_PRECISION) == PRECISION_HIGHEST) return false;
  DType dtype = dtype_of(result(node, 0));
  const Value *weights = operand(node, weights_side(node));
  const Value *data = operand(node, 1 - weights_side(node));
  if (is_model_float(dtype)) return weights->is_constant && holds_small_integers(weights);
  return dtype == DT_I32 && holds_small_integers(data) && (weights->is_constant || holds_small_integers(weights));
}

static bool match_sum(View view, ScaledProduct *chain) {
  *chain = (ScaledProduct){0};
  if (made_by(view.value, OP_CONVERT)) view = view_operand(&view, 0);
  const Node *add = dtype_of(view.value) == DT_I32 ? made_by(view.value, OP_ADD) : NULL;
  if (add) {
    int side = operand(add, 0)->is_constant ? 0 : 1;
    if (!operand(add, side)->is_constant) return false;
    chain->bias = view_operand(&view, side);
    view = view_operand(&view, 1 - side);
  }
  chain->product = view;
  if (!view.value->node || view.is_shared || !is_quantized_product(view.value->node)) return false;
  OwnAxes channels = own_axes(view.value->node, weights_side(view.value->node));
  return !add || narrow_to_axes(&chain->bias, &view, VIEW(channels.in_result));
}

/* A scale of one number goes to the weights, which is also where it costs nothing. */
static bool add_scale(ScaledProduct *chain, View view, bool divides) {
  const Node *product = chain->product.value->node;
  int weights = weights_side(product);
  for (int i = 0; i < 2 && chain->count < MOST_SCALES; i++) {
    Scale scale = {view, divides, i ? 1 - weights : weights};
    bool would_thaw = operand(product, scale.side)->is_constant && !view.value->is_constant;
    OwnAxes axes = own_axes(product, scale.side);
    if (would_thaw || (i && chain->bias.value) || !narrow_to_axes(&scale.view, &chain->product, VIEW(axes.in_result)))
      continue;
    chain->scales[chain->count++] = scale;
    return true;
  }
  return false;
}

/* A scale may itself be the product of one for each operand. */
static bool add_scales(ScaledProduct *chain, View view, bool divides) {
  ScaledProduct before = *chain;
  View x;
  View y;
  if (!view.value->is_constant && match_binary(&view, OP_MULTIPLY, &x, &y) && add_scales(chain, x, divides) &&
      add_scales(chain, y, divides)) {
    return true;
  }
  *chain = before;
  return add_scale(chain, view, divides);
}

static bool match_chain(const View *view, int depth, ScaledProduct *chain) {
  const Node *node = view->value->node;
  if (!node || view->value->is_constant || (depth && view->is_shared)) return false;
  if (node->op != OP_MULTIPLY && node->op != OP_DIVIDE) return depth && match_sum(*view, chain);
  for (int side = 0; depth < MOST_SCALES && side < (node->op == OP_MULTIPLY ? 2 : 1); side++) {
    View inner = view_operand(view, side);
    if (match_chain(&inner, depth + 1, chain))
      return add_scales(chain, view_operand(view, 1 - side), node->op == OP_DIVIDE);
  }
  return false;
}

/* ---- Building */

typedef struct {
  Rewriter *rewriter;
  ScaledProduct *chain;
  int side;
  double unit; /* what the floats built so far must be multiplied by, to equal the integers */
} Operand;

/* Takes out of the chain the scale that undoes the levels' divisor, if there is one. */
static bool cancel_divisor(Operand *o, const Levels *levels) {
  const Node *product = o->chain->product.value->node;
  View whole = view_root(o->rewriter, operand(product, o->side));
  View divided = view_through(&whole, levels->divisor, &whole.access);
  View frame = {operand(product, o->side), whole.access};
  OwnAxes axes = own_axes(product, o->side);
  if (!narrow_to_axes(&divided, &frame, VIEW(axes.in_operand))) return false;
  for (int i = 0; i < o->chain->count; i++) {
    Scale *scale = &o->chain->scales[i];
    if (scale->side != o->side || scale->divides != levels->is_inverse || !view_equal(&scale->view, &divided)) continue;
    *scale = o->chain->scales[--o->chain->count];
    return true;
  }
  return false;
}

static const Value *levels_as_floats(Operand *o, const Value *value, bool is_moved) {
  Builder *b = &o->rewriter->builder;
  Levels l;
  if (!match_levels(value, &l)) return NULL;
  bool is_dynamic = !is_moved && is_fine_dynamic_rounding(&l) && l.offset == 0;
  const Region *definition = is_dynamic || levels_are_static(&l) ? scaled_levels(b->arena, &l, value) : NULL;
  if (!definition || (is_dynamic && !cancel_divisor(o, &l))) return NULL;
  const Value *y = build_convert(b, build_rounding(b, rewritten(o->rewriter, l.x), &l, definition), DT_F32);
  o->unit = 1 / l.scale;
  if (l.offset == 0) return y;
  Grid shifted = {(float)l.scale, (int)MIN(l.lowest + l.offset, 0), (int)MAX(l.highest + l.offset, 0)};
  return build_quantize(b, build_with_number(b, OP_ADD, y, l.offset * l.scale), shifted, NULL);
}

/* An operand in float32. Rounded activations come back at their own size, and other integers are marked as rounded. */
static const Value *as_floats(Operand *o, const Value *value, bool is_moved) {
  Builder *b = &o->rewriter->builder;
  const Node *node = value->node;
  const Value *y = levels_as_floats(o, value, is_moved);
  if (y) return y;
  if (node && !value->is_constant && (op_is_view(node->op) || node->op == OP_SLICE)) {
    y = as_floats(o, operand(node, 0), /*is_moved=*/true);
    return build_op(b, node->op, VALUES(y), node->attrs, (Type){DT_F32, shape_of(value)});
  }
  y = build_convert(b, rewritten(o->rewriter, value), DT_F32);
  if (value->is_constant || !is_narrow_integer(dtype_of(value))) return y;
  int lowest = dtype_kind(dtype_of(value)) == KIND_SIGNED ? INT8_MIN : 0;
  return build_quantize(b, y, (Grid){1, lowest, lowest + UINT8_MAX}, NULL);
}

/* `x` times the scales of one side. `axes` are where `x` has that side's own axes. */
static const Value *scaled(Rewriter *rewriter, const ScaledProduct *chain, int side, const Value *x, Ints axes,
                           double unit) {
  Builder *b = &rewriter->builder;
  Dims sizes = dims_pick(shape_of(x), axes);
  Type type = {DT_F32, VIEW(sizes)};
  const Value *factor = build_splat(b, type, unit);
  for (const Scale *scale = chain->scales; scale < chain->scales + chain->count; scale++) {
    if (scale->side != side) continue;
    factor =
        build_binary(b, scale->divides ? OP_DIVIDE : OP_MULTIPLY, factor, build_view(rewriter, &scale->view, type));
  }
  return build_binary(b, OP_MULTIPLY, x, build_broadcast(b, factor, axes, shape_of(x)));
}

static const Value *build_chain(Rewriter *rewriter, ScaledProduct *chain) {
  Builder *b = &rewriter->builder;
  const Node *product = chain->product.value->node;
  int weights = weights_side(product);
  b->location = product->location;
  const Value *operands[2];
  double unit = 1;
  for (int side = 0; side < 2; side++) {
    Operand o = {rewriter, chain, side, 1};
    operands[side] = as_floats(&o, operand(product, side), /*is_moved=*/false);
    unit *= o.unit;
  }
  for (int side = 0; side < 2; side++) {
    OwnAxes axes = own_axes(product, side);
    operands[side] = scaled(rewriter, chain, side, operands[side], VIEW(axes.in_operand), side == weights ? unit : 1);
  }
  Type type = {DT_F32, shape_of(chain->product.value)};
  const Value *y = build_op(b, product->op, (Values){2, operands}, product->attrs, type);
  if (!chain->bias.value) return y;
  OwnAxes axes = own_axes(product, weights);
  Dims channels = dims_pick(type.shape, VIEW(axes.in_result));
  Dims all = dims_iota(channels.count);
  const Value *bias = build_view(rewriter, &chain->bias, (Type){DT_F32, VIEW(channels)});
  bias = scaled(rewriter, chain, weights, bias, VIEW(all), 1);
  return build_binary(b, OP_ADD, y, build_broadcast(b, bias, VIEW(axes.in_result), type.shape));
}

/* A longer chain replaces a shorter one that was raised before it, which is then unused. */
bool raise_integer_product(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_MULTIPLY && node->op != OP_DIVIDE) return false;
  const Value *root = result(node, 0);
  View view = view_root(rewriter, root);
  ScaledProduct chain;
  if (!match_chain(&view, 0, &chain)) return false;
  const Value *y = build_chain(rewriter, &chain);
  return replace_root(rewriter, root, build_access(&rewriter->builder, y, &chain.product.access, shape_of(root)));
}
