#include "lower/prelude/integers.h"

#include <math.h>

#include "ir/access.h"
#include "lower/lowering.h"
#include "lower/prelude/tensors.h"
#include "passes/match.h"
#include "passes/numbers.h"

static const QnnOp REDUCTIONS[OP_COUNT + 1] = {[OP_ADD] = QOP_REDUCE_SUM,
                                               [OP_MIN] = QOP_REDUCE_MIN,
                                               [OP_AND] = QOP_REDUCE_MIN,
                                               [OP_MAX] = QOP_REDUCE_MAX,
                                               [OP_OR] = QOP_REDUCE_MAX};

/* The op of a reduction that starts from its neutral element, or OP_COUNT. */
static Op neutral_combiner(const Node *node) {
  Op op = OP_COUNT;
  double start = 0;
  if (node->operands.count != 2 || !region_is_binary_op(node->regions.at[0], &op) || !REDUCTIONS[op] ||
      !match_splat(operand(node, 1), &start))
    return OP_COUNT;
  Bounds most = bounds_of_type(dtype_of(result(node, 0)));
  if ((op == OP_AND || op == OP_OR) && dtype_of(result(node, 0)) != DT_BOOL) return OP_COUNT;
  if (!most.is_whole) most = (Bounds){false, -INFINITY, INFINITY};
  double neutral = op == OP_MIN || op == OP_AND ? most.high : most.low;
  return start == (op == OP_ADD ? 0 : neutral) ? op : OP_COUNT;
}

/* jnp.cumsum over the last axis. */
static bool is_running_sum(const Node *node) {
  Ints shape = shape_of(operand(node, 0));
  if (!shape.count || neutral_combiner(node) != OP_ADD || !ints_equal(shape, shape_of(result(node, 0)))) return false;
  int64_t length = shape.at[shape.count - 1];
  Ints window = node_ints(node, ATTR_WINDOW);
  return ints_product(window) == length && window.at[shape.count - 1] == length &&
         node_ints(node, ATTR_LOW).at[shape.count - 1] == length - 1 && ints_all_are(node_ints(node, ATTR_HIGH), 0) &&
         ints_all_are(node_ints(node, ATTR_STRIDES), 1) && ints_all_are(node_ints(node, ATTR_WINDOW_DILATION), 1);
}

static bool has_huge_constant(const Node *node) {
  FOR_EACH (value, node->operands) {
    double number = 0;
    if (dtype_is_float(dtype_of(value)) && match_splat(value, &number) && !(fabs(number) <= NPU_LARGEST)) return true;
  }
  return false;
}

bool prelude_has_kernel(const Node *node) {
  DType dtype = dtype_of(result(node, 0));
  if (!is_number_type(dtype) || dtype == DT_F64) return false;
  switch (node->op) {
    case OP_AND:
    case OP_OR:
    case OP_NOT: return dtype == DT_BOOL;
    case OP_CONVERT: return !dtype_is_integer(dtype) || !dtype_is_float(dtype_of(operand(node, 0)));
    case OP_REDUCE: return neutral_combiner(node) != OP_COUNT;
    case OP_REDUCE_WINDOW: return is_running_sum(node);
    case OP_SLICE: return ints_all_are(node_ints(node, ATTR_STRIDES), 1);
    case OP_ABS:
    case OP_CLAMP:
    case OP_COMPARE:
    case OP_CONCATENATE:
    case OP_DYNAMIC_SLICE:
    case OP_DYNAMIC_UPDATE_SLICE:
    case OP_SELECT: return true;
    case OP_ADD:
    case OP_SUBTRACT:
    case OP_MULTIPLY:
    case OP_MIN:
    case OP_MAX: return !has_huge_constant(node);
    default: return op_is_view(node->op);
  }
}

Prelude prelude_begin(Emitter *emitter, const Region *region, const Bounds *of_params, bool has_floats,
                      Obstacles *obstacles) {
  Arena *arena = emitter->arena;
  const Bounds *bounds = find_bounds(arena, region, of_params);
  QnnTensorId *tensors = NEW_ARRAY(arena, QnnTensorId, region->value_count);
  for (int i = 0; i < region->value_count; i++) tensors[i] = NO_TENSOR;
  return (Prelude){emitter, region, bounds, find_table_keys(arena, region, bounds), tensors, obstacles, has_floats};
}

/* ---- Ops ---- */

/* If `value` is a long mask that repeats one line of `shape`, or one number along each line, the shape of just that. */
static bool match_repeated(const Value *value, Ints shape, Dims *compact) {
  const Node *broadcast = made_by(strip_reshapes(value), OP_BROADCAST);
  Access access;
  int64_t line = shape.at[shape.count - 1];
  if (!broadcast || elements_of(value) < LONG_MASK || !access_of_move(broadcast, &access) || access.count != 2 ||
      access.at[1].size != line || access.at[0].stride + access.at[1].stride != 1)
    return false;
  bool repeats_line = access.at[0].stride == 0;
  *compact = repeats_line ? dims_filled(shape.count, 1) : dims_from(shape);
  compact->at[shape.count - 1] = repeats_line ? line : 1;
  return true;
}

/* An operand of an elementwise op, which QNN repeats as it needs. */
static QnnTensorId operand_as(Prelude *p, const Value *value, QnnType type, Ints shape) {
  const Value *source = strip_broadcasts(value);
  Dims compact = dims_filled(shape.count, 1);
  if (elements_of(source) == 1) return value_as(p, source, type, VIEW(compact));
  if (!value->is_constant && match_repeated(value, shape, &compact))
    return value_as(p, operand(strip_reshapes(value)->node, 0), type, VIEW(compact));
  return value_as(p, value, type, shape);
}

/* select(concat(old, new), a, b)  ->  concat(select(old, a, b), select(new, a, b)), for numbers a and b. The mask of a
 * joined cache has 4,096 + 1 entries, say, which make no image. Returns NO_TENSOR for any other node. */
static QnnTensorId select_by_parts(Prelude *p, const Node *node) {
  Emitter *e = p->emitter;
  const Node *join = node->op == OP_SELECT ? made_by(strip_reshapes(operand(node, 0)), OP_CONCATENATE) : NULL;
  if (!join || elements_of(result(join, 0)) < LONG_MASK || node_int(join, ATTR_AXIS) != rank_of(result(join, 0)) - 1 ||
      elements_of(strip_broadcasts(operand(node, 1))) > 1 || elements_of(strip_broadcasts(operand(node, 2))) > 1)
    return NO_TENSOR;
  QnnType type = number_type_of(p, result(node, 0));
  int64_t length = shape_of(result(join, 0)).at[node_int(join, ATTR_AXIS)];
  int64_t rows = elements_of(result(join, 0)) / length;
  QnnTensorId *parts = NEW_ARRAY(e->arena, QnnTensorId, join->operands.count);
  FOR_EACH (part, join->operands) {
    Dims shape = elementwise_shape(shape_of(part));
    Ids inputs = IDS(value_as(p, part, QNN_BOOL, VIEW(shape)), operand_as(p, operand(node, 1), type, VIEW(shape)),
                     operand_as(p, operand(node, 2), type, VIEW(shape)));
    parts[part_index] = emit_reshape(e, emit(e, QOP_SELECT, inputs, NO_PARAMS, type, VIEW(shape)),
                                     INTS(rows, elements_of(part) / rows));
  }
  return emit(e, QOP_CONCAT, (Ids){join->operands.count, parts}, PARAMS(scalar_param("axis", QNN_UINT32, 1)), type,
              INTS(rows, length));
}

/* QNN refuses a select by the comparison of a minimum or a maximum of integers. Adding 0 mends that. */
static QnnTensorId comparable(Emitter *e, QnnTensorId x) {
  const QnnNode *maker = tensor_maker(e, before_reshapes(e, x));
  if (tensor_type(e, x) != QNN_INT32 || !(node_is(maker, QOP_MINIMUM) || node_is(maker, QOP_MAXIMUM))) return x;
  return emit_like(e, QOP_ADD, IDS(x, static_scalar(e, QNN_INT32, tensor_shape(e, x).count, 0)), NO_PARAMS);
}

static QnnTensorId lower_arithmetic(Prelude *p, const Node *node) {
  Emitter *e = p->emitter;
  QnnTensorId by_parts = select_by_parts(p, node);
  if (by_parts != NO_TENSOR) return by_parts;
  Dims fitted = elementwise_shape(shape_of(result(node, 0)));
  Ints shape = VIEW(fitted);
  bool is_logic = node->op == OP_AND || node->op == OP_OR || node->op == OP_NOT;
  QnnType type = is_logic ? QNN_BOOL : number_type_of(p, operand(node, node->operands.count - 1));
  QnnTensorId x[3] = {0};
  bool has_full_operand = false;
  FOR_EACH (value, node->operands) {
    has_full_operand |=
        elements_of(strip_broadcasts(value)) > 1 && (value->is_constant || !match_repeated(value, shape, &(Dims){0}));
  }
  FOR_EACH (value, node->operands) {
    QnnType wanted = node->op == OP_SELECT && value_index == 0 ? QNN_BOOL : type;
    x[value_index] = has_full_operand ? operand_as(p, value, wanted, shape) : value_as(p, value, wanted, shape);
  }
  switch (node->op) {
    case OP_ABS: return emit_like(e, QOP_ABS, IDS(x[0]), NO_PARAMS);
    case OP_NOT: return emit_like(e, QOP_NOT, IDS(x[0]), NO_PARAMS);
    case OP_COMPARE:
      return emit(e, qnn_op_of(node), IDS(comparable(e, x[0]), comparable(e, x[1])), NO_PARAMS, QNN_BOOL, shape);
    case OP_SELECT: return emit(e, QOP_SELECT, IDS(x[0], x[1], x[2]), NO_PARAMS, type, shape);
    case OP_CLAMP:
      x[1] = emit(e, QOP_MAXIMUM, IDS(x[0], value_as(p, operand(node, 1), type, shape)), NO_PARAMS, type, shape);
      return emit(e, QOP_MINIMUM, IDS(x[1], x[2]), NO_PARAMS, type, shape);
    default: return emit(e, qnn_op_of(node), IDS(x[0], x[1]), NO_PARAMS, type, shape);
  }
}

/* `shape` as what comes before `axis`, that axis, and what comes after, if anything: the NPU pads a last axis of 1. */
static Dims around(Ints shape, int axis) {
  Dims parts = dims_from(INTS(ints_product(ints_range(shape, 0, axis)), shape.at[axis]));
  int64_t after = ints_product(ints_range(shape, axis + 1, shape.count));
  if (after > 1) dims_push(&parts, after);
  return parts;
}

static QnnTensorId counting(Emitter *e, Ints shape) {
  QnnTensorId numbers = new_static(e, QNN_INT32, shape);
  for (int64_t i = 0, count = ints_product(shape); i < count; i++) set_entry(e, numbers, i, (double)i);
  return numbers;
}

static QnnTensorId clamped(Emitter *e, QnnTensorId x, int64_t last) {
  x = emit_like(e, QOP_MAXIMUM, IDS(x, static_scalar(e, QNN_INT32, 1, 0)), NO_PARAMS);
  return emit_like(e, QOP_MINIMUM, IDS(x, static_scalar(e, QNN_INT32, 1, (double)last)), NO_PARAMS);
}

/* Clamped from 0 to `last`, as every dynamic slice and update does. */
static QnnTensorId window_start(Prelude *p, const Value *start, int64_t last) {
  return clamped(p->emitter, value_as(p, start, QNN_INT32, INTS(1)), last);
}

/* Which of `count` places are among the `length` from `start` on. */
static QnnTensorId window_mask(Emitter *e, int64_t count, QnnTensorId start, int64_t length) {
  Dims shape = elementwise_shape(INTS(count));
  QnnTensorId places = counting(e, VIEW(shape));
  if (length == 1) return emit(e, QOP_EQUAL, IDS(places, start), NO_PARAMS, QNN_BOOL, VIEW(shape));
  QnnTensorId end = emit_like(e, QOP_ADD, IDS(start, static_scalar(e, QNN_INT32, 1, (double)length)), NO_PARAMS);
  QnnTensorId has_begun = emit(e, QOP_GREATER_EQUAL, IDS(places, start), NO_PARAMS, QNN_BOOL, VIEW(shape));
  QnnTensorId goes_on = emit(e, QOP_LESS, IDS(places, end), NO_PARAMS, QNN_BOOL, VIEW(shape));
  return emit_like(e, QOP_AND, IDS(has_begun, goes_on), NO_PARAMS);
}

/* The update of a dynamic update, stretched to the whole array: inside the window each element is in its place, and
 * outside it repeats the window's edge. One number stays one number, which QNN repeats. */
static QnnTensorId stretch_update(Prelude *p, const Node *node, QnnType type) {
  Emitter *e = p->emitter;
  const Value *update = operand(node, 1);
  if (elements_of(strip_broadcasts(update)) == 1) return value_as(p, strip_broadcasts(update), type, INTS(1));
  Dims sizes = dims_from(shape_of(update));
  QnnTensorId x = value_as(p, update, type, INTS(elements_of(update)));
  FOR_EACH (size, shape_of(result(node, 0))) {
    int64_t length = sizes.at[size_index];
    if (length == size) continue;
    QnnTensorId start = window_start(p, operand(node, 2 + size_index), size - length);
    QnnTensorId rows = emit_like(e, QOP_SUBTRACT, IDS(counting(e, INTS(size)), start), NO_PARAMS);
    Dims from = around(VIEW(sizes), size_index);
    sizes.at[size_index] = size;
    Dims to = around(VIEW(sizes), size_index);
    x = emit(e, QOP_GATHER, IDS(emit_reshape(e, x, VIEW(from)), clamped(e, rows, length - 1)),
             PARAMS(scalar_param("axis", QNN_INT32, 1)), type, VIEW(to));
  }
  return x;
}

/* Along each axis in turn, puts the old elements back outside the window. */
static QnnTensorId lower_update(Prelude *p, const Node *node) {
  Emitter *e = p->emitter;
  Ints shape = shape_of(result(node, 0));
  QnnType type = number_type_of(p, result(node, 0));
  QnnTensorId x = stretch_update(p, node, type);
  FOR_EACH (length, shape_of(operand(node, 1))) {
    int64_t size = shape.at[length_index];
    if (length == size) continue;
    bool is_line = size == ints_product(shape);
    Dims whole = is_line ? elementwise_shape(INTS(size)) : around(shape, length_index);
    Dims ones = dims_filled(whole.count, 1);
    Dims line = is_line ? whole : ones;
    if (!is_line) line.at[1] = size;
    QnnTensorId start = window_start(p, operand(node, 2 + length_index), size - length);
    QnnTensorId is_inside = emit_reshape(e, window_mask(e, size, start, length), VIEW(line));
    x = emit_reshape(e, x, ints_product(tensor_shape(e, x)) == 1 ? VIEW(ones) : VIEW(whole));
    x = emit(e, QOP_SELECT, IDS(is_inside, x, value_as(p, operand(node, 0), type, VIEW(whole))), NO_PARAMS, type,
             VIEW(whole));
  }
  bool is_whole = ints_product(tensor_shape(e, x)) == ints_product(shape);
  return is_whole ? x : prelude_tensor(p, operand(node, 1));
}

/* A broadcast, a slice or a reduction, one axis after another. */
static QnnTensorId resize(Prelude *p, const Node *node, QnnTensorId x, Dims sizes, Ints wanted) {
  Emitter *e = p->emitter;
  QnnType type = number_type_of(p, operand(node, 0));
  for (int axis = 0; axis < sizes.count; axis++) {
    int64_t size = wanted.at[axis];
    if (sizes.at[axis] == size) continue;
    Dims from = around(VIEW(sizes), axis);
    sizes.at[axis] = size;
    Dims to = around(VIEW(sizes), axis);
    x = emit_as(e, x, type, VIEW(from));
    if (node->op == OP_BROADCAST) {
      Ints multiples = ints_range(INTS(1, size, 1), 0, to.count);
      x = emit(e, QOP_TILE, IDS(x), PARAMS(list_param(e, "multiples", multiples)), type, VIEW(to));
    } else if (node->op == OP_SLICE) {
      int64_t start = node_ints(node, ATTR_STARTS).at[axis];
      Ints ranges =
          ints_range(INTS(0, to.at[0], 1, start, start + size, 1, 0, to.at[to.count - 1], 1), 0, 3 * to.count);
      x = emit(e, QOP_STRIDED_SLICE, IDS(x), PARAMS(table_param(e, "ranges", QNN_INT32, ranges, 3)), type, VIEW(to));
    } else if (node->op == OP_DYNAMIC_SLICE) {
      QnnTensorId start = window_start(p, operand(node, 1 + axis), from.at[1] - size);
      QnnTensorId rows = emit_like(e, QOP_ADD, IDS(counting(e, INTS(size)), start), NO_PARAMS);
      x = emit(e, QOP_GATHER, IDS(x, rows), PARAMS(scalar_param("axis", QNN_INT32, 1)), type, VIEW(to));
    } else {
      Params params = PARAMS(list_param(e, "axes", INTS(1)), scalar_param("keep_dims", QNN_BOOL, true));
      x = emit(e, REDUCTIONS[neutral_combiner(node)], IDS(x), params, type, VIEW(to));
    }
  }
  return x;
}

static QnnTensorId lower_spread(Prelude *p, const Node *node, QnnTensorId x) {
  Ints from = shape_of(operand(node, 0));
  Ints axes = node_ints(node, ATTR_AXES);
  Dims sizes = dims_filled(rank_of(result(node, 0)), 1);
  Dims order = {0};
  for (int axis = 0; axis < sizes.count; axis++) {
    int source = ints_find(axes, axis);
    if (source < 0) continue;
    sizes.at[axis] = from.at[source];
    dims_push(&order, source);
  }
  return resize(p, node, emit_transpose(p->emitter, x, from, VIEW(order)), sizes, shape_of(result(node, 0)));
}

static QnnTensorId lower_join(Prelude *p, const Node *node) {
  int axis = (int)node_int(node, ATTR_AXIS);
  QnnType type = number_type_of(p, result(node, 0));
  QnnTensorId *parts = NEW_ARRAY(p->emitter->arena, QnnTensorId, node->operands.count);
  FOR_EACH (value, node->operands) {
    Dims shape = around(shape_of(value), axis);
    parts[value_index] = value_as(p, value, type, VIEW(shape));
  }
  Dims shape = around(shape_of(result(node, 0)), axis);
  return emit(p->emitter, QOP_CONCAT, (Ids){node->operands.count, parts}, PARAMS(scalar_param("axis", QNN_UINT32, 1)),
              type, VIEW(shape));
}

static QnnTensorId lower_with_kernel(Prelude *p, const Node *node) {
  if (node->op == OP_CONCATENATE) return lower_join(p, node);
  if (node->op == OP_DYNAMIC_UPDATE_SLICE) return lower_update(p, node);
  if (node->op != OP_CONVERT && op_is(node->op, OP_ELEMENTWISE)) return lower_arithmetic(p, node);
  Emitter *e = p->emitter;
  const Value *made = result(node, 0);
  Ints from = shape_of(operand(node, 0));
  QnnTensorId x = prelude_tensor(p, operand(node, 0));
  Dims sizes = dims_from(from);
  switch (node->op) {
    case OP_RESHAPE: return x;
    case OP_CONVERT:
      return tensor_type_of(made) == tensor_type_of(operand(node, 0))
                 ? x
                 : emit_as(e, x, tensor_type_of(made), tensor_shape(e, x));
    case OP_TRANSPOSE: return emit_transpose(e, x, from, node_ints(node, ATTR_PERMUTATION));
    case OP_BROADCAST: return lower_spread(p, node, x);
    case OP_DYNAMIC_SLICE:
    case OP_SLICE: return resize(p, node, x, sizes, shape_of(made));
    case OP_REDUCE:
      FOR_EACH (axis, node_ints(node, ATTR_AXES)) sizes.at[axis] = 1;
      return resize(p, node, x, dims_from(from), VIEW(sizes));
    default:
      sizes = around(from, from.count - 1);
      return emit_like(e, QOP_CUMULATIVE_SUM, IDS(emit_as(e, x, number_type_of(p, made), VIEW(sizes))),
                       PARAMS(scalar_param("axis", QNN_UINT32, 1), scalar_param("exclusive", QNN_BOOL, false),
                              scalar_param("reverse", QNN_BOOL, false)));
  }
}

/* A position's table is one Gather, however long the way to the value. */
static bool repays_a_table(const Prelude *p, const Value *value, const Value *key) {
  Bounds range = p->bounds[key->id];
  double entries = (range.high - range.low + 1) * (double)elements_of(value);
  bool is_exact = p->bounds[value->id].is_whole || value->node->op == OP_SELECT;
  return elements_of(key) == 1 && (!is_exact || entries <= MOST_OPTIONAL_ENTRIES);
}

static QnnTensorId make(Prelude *p, const Value *value) {
  const Node *node = value->node;
  if (value->is_constant) return constant_as(p, value, tensor_type_of(value), INTS(elements_of(value)));
  TableKey found = p->table_keys[value->id];
  bool has_table = found.key && found.key != value && node->op != OP_RESHAPE;
  if (has_table && (found.is_needed || repays_a_table(p, value, found.key))) return look_up(p, value, found.key);
  if (dtype_of(value) == DT_F64) return give_up(p, value, "the NPU has no float64");
  if (p->bounds[value->id].may_wrap)
    return give_up(p, value,
                   "it may wrap around in its narrow type; compute it in int32, or rule that out with ranges=");
  if (prelude_has_kernel(node)) return lower_with_kernel(p, node);
  return give_up(p, value, "it has no NPU kernel for these types, and no table of its results is small enough");
}

QnnTensorId prelude_tensor(Prelude *p, const Value *value) {
  if (p->tensors[value->id] == NO_TENSOR) p->tensors[value->id] = make(p, value);
  return p->tensors[value->id];
}

bool prelude_is_never_zero(const Prelude *p, const Value *value) {
  Arena *arena = p->emitter->arena;
  if (value->is_constant) {
    const Blob *bytes = constant_bytes(arena, value);
    return bytes && elements_of(value) == 1 && number_at(dtype_of(value), bytes->data, 0) != 0;
  }
  const Value *key = p->table_keys[value->id].key;
  if (!key || key == value) return false;
  Table table;
  Status status = tabulate(arena, p->region, value, key, p->bounds[key->id], &table);
  bool is_proven = !status;
  for (int64_t i = 0; is_proven && i < table.rows * table.width; i++) is_proven = table.numbers[i] != 0;
  status_destroy(status);
  return is_proven;
}
