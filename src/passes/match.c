#include "passes/match.h"

#include <math.h>

#include "passes/numbers.h"

bool constant_element(const Node *constant, int64_t index, double *number) {
  DType dtype = dtype_of(result(constant, 0));
  if (is_number_type(dtype)) *number = number_at(dtype, node_constant(constant)->data, index);
  return is_number_type(dtype);
}

static bool survives_convert(double number, DType dtype) {
  if (is_model_float(dtype) || dtype == DT_F64) return true;
  if (dtype == DT_BOOL) return number == 0 || number == 1;
  double limit = ldexp(1, dtype_bits(dtype) - 1);
  double lowest = dtype_kind(dtype) == KIND_SIGNED ? -limit : 0;
  return dtype_is_integer(dtype) && number == trunc(number) && number >= lowest && number < limit;
}

bool match_splat(const Value *value, double *number) {
  if (!value->is_constant) return false;
  const Value *scalar = strip_moves(value);
  if (!made_by(scalar, OP_CONSTANT) || elements_of(scalar) != 1 || !constant_element(scalar->node, 0, number)) {
    return false;
  }
  for (; value != scalar; value = operand(value->node, 0)) {
    if (made_by(value, OP_CONVERT) && !survives_convert(*number, dtype_of(value))) return false;
  }
  return true;
}

bool is_splat_of(const Value *value, double number) {
  double found = 0;
  return match_splat(value, &found) && found == number;
}

const Value *strip_reshapes(const Value *value) {
  while (made_by(value, OP_RESHAPE)) value = operand(value->node, 0);
  return value;
}

const Value *strip_broadcasts(const Value *value) {
  while (made_by(value, OP_BROADCAST) || made_by(value, OP_RESHAPE)) value = operand(value->node, 0);
  return value;
}

const Value *strip_moves(const Value *value) {
  value = strip_broadcasts(value);
  while (made_by(value, OP_TRANSPOSE) || made_by(value, OP_CONVERT)) value = strip_broadcasts(operand(value->node, 0));
  return value;
}

const Value *other_operand(const Node *binary, const Value *value) {
  return operand(binary, operand(binary, 0) == value ? 1 : 0);
}

int64_t last_size(const Value *value) {
  return shape_of(value).at[rank_of(value) - 1];
}

bool compare_holds(Direction direction, double x, double y) {
  switch (direction) {
    case COMPARE_EQ: return x == y;
    case COMPARE_NE: return x != y;
    case COMPARE_GE: return x >= y;
    case COMPARE_GT: return x > y;
    case COMPARE_LE: return x <= y;
    case COMPARE_LT: return x < y;
  }
  return false;
}

bool is_product(const Node *node) {
  return node && (node->op == OP_DOT || node->op == OP_CONVOLUTION);
}

DotSide dot_side(const Node *dot, int index) {
  DotSide side = {operand(dot, index), node_ints(dot, index == 1 ? ATTR_RHS_BATCH : ATTR_LHS_BATCH),
                  node_ints(dot, index == 1 ? ATTR_RHS_CONTRACTING : ATTR_LHS_CONTRACTING)};
  for (int axis = 0; axis < rank_of(side.value); axis++) {
    if (!ints_contain(side.batch, axis) && !ints_contain(side.contracting, axis)) dims_push(&side.free, axis);
  }
  side.first_free = index == 1 ? rank_of(result(dot, 0)) - side.free.count : side.batch.count;
  return side;
}

Dims dot_result_axes(const DotSide *side) {
  Dims axes = dims_iota(side->batch.count);
  for (int i = 0; i < side->free.count; i++) dims_push(&axes, side->first_free + i);
  return axes;
}

Dims dot_operand_axes(const DotSide *side) {
  Dims axes = dims_from(side->batch);
  dims_append(&axes, VIEW(side->free));
  return axes;
}

bool is_model_float(DType dtype) {
  return dtype == DT_F32 || dtype == DT_F16 || dtype == DT_BF16;
}

bool makes_model_floats(const Node *node) {
  return node->results.count == 1 && is_model_float(dtype_of(result(node, 0))) && elements_of(result(node, 0)) > 0;
}

bool *find_float_data(Arena *arena, const Region *region) {
  bool *is_data = NEW_ARRAY(arena, bool, region->value_count);
  FOR_EACH (param, region->params) is_data[param->id] = dtype_is_float(dtype_of(param));
  FOR_EACH (node, region->nodes) {
    bool reads_weights = is_product(node) || node->op == OP_GATHER || node->op == OP_DYNAMIC_SLICE;
    bool has_data = reads_weights && dtype_is_float(dtype_of(result(node, 0)));
    FOR_EACH (value, node->operands) has_data |= is_data[value->id];
    FOR_EACH (value, node->results) is_data[value->id] = has_data && !value->is_constant;
  }
  return is_data;
}

double rounding_slack(DType dtype) {
  if (dtype == DT_BF16) return 0x1p-8;
  return dtype == DT_F16 ? 0x1p-10 : 0x1p-19;
}
