#include "ir/build.h"

#include <string.h>

Builder build_begin(Arena *arena, Location location) {
  return (Builder){arena, NEW(arena, Region), location};
}

static Values copy_values(Arena *arena, Values values) {
  return (Values){values.count, arena_copy(arena, values.at, (size_t)values.count, sizeof(Value *))};
}

static Value *new_value(Builder *b, Type type, const Node *node, int index) {
  Value *value = NEW(b->arena, Value);
  *value = (Value){{type.dtype, ints_copy(b->arena, type.shape)}, node, index, b->region->value_count++};
  return value;
}

const Value *build_param(Builder *b, Type type) {
  const Value *param = new_value(b, type, NULL, b->region->params.count);
  PUSH(b->arena, b->region->params, param);
  return param;
}

const Region *build_end(Builder *b, Values results) {
  b->region->results = copy_values(b->arena, results);
  return b->region;
}

static Attrs copy_attrs(Arena *arena, Attrs attrs) {
  Attr *copy = arena_copy(arena, attrs.at, (size_t)attrs.count, sizeof(Attr));
  for (int i = 0; i < attrs.count; i++) {
    Datum *datum = &copy[i].datum;
    if (datum->kind == IS_INTS) datum->ints = ints_copy(arena, datum->ints);
    if (datum->kind == IS_TENSOR) datum->tensor.type.shape = ints_copy(arena, datum->tensor.type.shape);
  }
  return (Attrs){attrs.count, copy};
}

const Node *build_node(Builder *b, Op op, Values operands, Attrs attrs, Regions regions, Types results) {
  Node *node = NEW(b->arena, Node);
  *node = (Node){
      .op = op,
      .id = b->region->nodes.count,
      .operands = copy_values(b->arena, operands),
      .results = {results.count, NEW_ARRAY(b->arena, const Value *, results.count)},
      .attrs = copy_attrs(b->arena, attrs),
      .regions = {regions.count, arena_copy(b->arena, regions.at, (size_t)regions.count, sizeof(Region *))},
      .location = b->location,
  };
  node->has_effects = op_is(op, OP_EFFECTS) || node_int(node, ATTR_HAS_EFFECT);
  FOR_EACH (region, regions) node->has_effects |= region->has_effects;
  bool is_constant = !node->has_effects && !op_is(op, OP_OPAQUE);
  FOR_EACH (value, operands) is_constant &= value->is_constant;
  for (int i = 0; i < results.count; i++) {
    Value *value = new_value(b, results.at[i], node, i);
    value->is_constant = is_constant;
    node->results.at[i] = value;
  }
  b->region->has_effects |= node->has_effects;
  PUSH(b->arena, b->region->nodes, node);
  return node;
}

const Value *build_op(Builder *b, Op op, Values operands, Attrs attrs, Type type) {
  return result(build_node(b, op, operands, attrs, NO_REGIONS, (Types){1, &type}), 0);
}

Types types_of(Arena *arena, Values values) {
  Type *types = NEW_ARRAY(arena, Type, values.count);
  for (int i = 0; i < values.count; i++) types[i] = values.at[i]->type;
  return (Types){values.count, types};
}

const Node *build_clone(Builder *b, const Node *node, Values operands) {
  Builder there = {b->arena, b->region, node->location};
  return build_node(&there, node->op, operands, node->attrs, node->regions, types_of(b->arena, node->results));
}

static Values look_up(Arena *arena, const Value **copies, Values values) {
  Values found = {values.count, NEW_ARRAY(arena, const Value *, values.count)};
  for (int i = 0; i < values.count; i++) found.at[i] = copies[values.at[i]->id];
  return found;
}

Values build_inline(Builder *b, const Region *region, Values arguments) {
  const Value **copies = NEW_ARRAY(b->arena, const Value *, region->value_count);
  FOR_EACH (param, region->params) copies[param->id] = arguments.at[param->index];
  FOR_EACH (node, region->nodes) {
    const Node *copy = build_clone(b, node, look_up(b->arena, copies, node->operands));
    FOR_EACH (value, node->results) copies[value->id] = result(copy, value->index);
  }
  return look_up(b->arena, copies, region->results);
}

const Value *build_constant(Builder *b, Type type, Blob *blob) {
  Attr value = {ATTR_VALUE, {IS_TENSOR, .tensor = {type, blob}}};
  return build_op(b, OP_CONSTANT, NO_VALUES, (Attrs){1, &value}, type);
}

const Value *build_convert(Builder *b, const Value *x, DType dtype) {
  if (dtype_of(x) == dtype) return x;
  return build_op(b, OP_CONVERT, VALUES(x), NO_ATTRS, (Type){dtype, shape_of(x)});
}

const Value *build_reshape(Builder *b, const Value *x, Ints shape) {
  if (ints_equal(shape_of(x), shape)) return x;
  return build_op(b, OP_RESHAPE, VALUES(x), NO_ATTRS, (Type){dtype_of(x), shape});
}

const Value *build_transpose(Builder *b, const Value *x, Ints permutation) {
  if (ints_are_iota(permutation)) return x;
  Dims shape = dims_pick(shape_of(x), permutation);
  return build_op(b, OP_TRANSPOSE, VALUES(x), ATTRS(INTS_ATTR(PERMUTATION, permutation)),
                  (Type){dtype_of(x), VIEW(shape)});
}

const Value *build_broadcast(Builder *b, const Value *x, Ints axes, Ints shape) {
  if (ints_are_iota(axes) && ints_equal(shape_of(x), shape)) return x;
  return build_op(b, OP_BROADCAST, VALUES(x), ATTRS(INTS_ATTR(AXES, axes)), (Type){dtype_of(x), shape});
}

const Value *build_strided_slice(Builder *b, const Value *x, int axis, int64_t start, int64_t count, int64_t stride) {
  Dims starts = dims_filled(rank_of(x), 0);
  Dims strides = dims_filled(rank_of(x), 1);
  Dims limits = dims_from(shape_of(x));
  Dims shape = limits;
  starts.at[axis] = start;
  strides.at[axis] = stride;
  limits.at[axis] = start + (count - 1) * stride + 1;
  shape.at[axis] = count;
  Attrs attrs =
      ATTRS(INTS_ATTR(STARTS, VIEW(starts)), INTS_ATTR(LIMITS, VIEW(limits)), INTS_ATTR(STRIDES, VIEW(strides)));
  return build_op(b, OP_SLICE, VALUES(x), attrs, (Type){dtype_of(x), VIEW(shape)});
}

const Value *build_slice(Builder *b, const Value *x, int axis, int64_t start, int64_t limit) {
  return limit - start == shape_of(x).at[axis] ? x : build_strided_slice(b, x, axis, start, limit - start, 1);
}

const Value *build_concatenate(Builder *b, Values parts, int axis) {
  if (parts.count == 1) return parts.at[0];
  Dims shape = dims_from(shape_of(parts.at[0]));
  for (int i = 1; i < parts.count; i++) shape.at[axis] += shape_of(parts.at[i]).at[axis];
  return build_op(b, OP_CONCATENATE, parts, ATTRS(INT_ATTR(AXIS, axis)), (Type){dtype_of(parts.at[0]), VIEW(shape)});
}

static const Value *build_scalar(Builder *b, DType dtype, const void *bytes) {
  Blob *blob = blob_in_arena(b->arena, dtype_size(dtype));
  memcpy(blob->data, bytes, blob->size);
  return build_constant(b, (Type){dtype}, blob);
}

const Value *build_iota(Builder *b, Type type, int axis) {
  return build_op(b, OP_IOTA, NO_VALUES, ATTRS(INT_ATTR(AXIS, axis)), type);
}

const Value *build_splat(Builder *b, Type type, double number) {
  float single = (float)number;
  const Value *scalar = type.dtype == DT_F32 ? build_scalar(b, DT_F32, &single) : build_scalar(b, DT_F64, &number);
  return build_broadcast(b, build_convert(b, scalar, type.dtype), NO_INTS, type.shape);
}

const Value *build_unary(Builder *b, Op op, const Value *x) {
  return build_op(b, op, VALUES(x), NO_ATTRS, x->type);
}

const Value *build_binary(Builder *b, Op op, const Value *x, const Value *y) {
  return build_op(b, op, VALUES(x, y), NO_ATTRS, x->type);
}

const Value *build_with_number(Builder *b, Op op, const Value *x, double number) {
  return build_binary(b, op, x, build_splat(b, x->type, number));
}

const Value *build_compare(Builder *b, Direction direction, const Value *x, const Value *y) {
  return build_op(b, OP_COMPARE, VALUES(x, y), ATTRS(INT_ATTR(DIRECTION, direction), INT_ATTR(TOTAL_ORDER, false)),
                  (Type){DT_BOOL, shape_of(x)});
}

const Value *build_select(Builder *b, const Value *condition, const Value *if_true, const Value *if_false) {
  return build_op(b, OP_SELECT, VALUES(condition, if_true, if_false), NO_ATTRS, if_true->type);
}

static void append_free_sizes(Dims *shape, DotOperand x) {
  FOR_EACH (size, shape_of(x.value)) {
    if (!ints_contain(x.batch, size_index) && !ints_contain(x.contracting, size_index)) dims_push(shape, size);
  }
}

const Value *build_dot(Builder *b, DotOperand lhs, DotOperand rhs, int64_t precision, DType dtype) {
  Dims shape = dims_pick(shape_of(lhs.value), lhs.batch);
  append_free_sizes(&shape, lhs);
  append_free_sizes(&shape, rhs);
  Attrs attrs = ATTRS(INTS_ATTR(LHS_BATCH, lhs.batch), INTS_ATTR(RHS_BATCH, rhs.batch),
                      INTS_ATTR(LHS_CONTRACTING, lhs.contracting), INTS_ATTR(RHS_CONTRACTING, rhs.contracting),
                      INT_ATTR(PRECISION, precision));
  return build_op(b, OP_DOT, VALUES(lhs.value, rhs.value), attrs, (Type){dtype, VIEW(shape)});
}

const Value *build_reduce(Builder *b, Op op, const Value *x, Ints axes, double initial) {
  Type scalar = {dtype_of(x)};
  Builder body = build_begin(b->arena, b->location);
  const Value *total = build_param(&body, scalar);
  const Value *next = build_param(&body, scalar);
  const Value *combined = build_binary(&body, op, total, next);
  const Region *combiner = build_end(&body, VALUES(combined));
  const Value *start = build_splat(b, scalar, initial);
  Dims kept = dims_other_axes(rank_of(x), axes);
  Dims shape = dims_pick(shape_of(x), VIEW(kept));
  Type type = {dtype_of(x), VIEW(shape)};
  return result(
      build_node(b, OP_REDUCE, VALUES(x, start), ATTRS(INTS_ATTR(AXES, axes)), REGIONS(combiner), TYPES(type)), 0);
}
