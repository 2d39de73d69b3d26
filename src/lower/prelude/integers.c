#include "lower/prelude/integers.h"

#include <math.h>

#include "base/half.h"
#include "lower/lowering.h"
#include "passes/match.h"
#include "passes/numbers.h"

/* What stands for the infinite fill of a mask. It leaves room to subtract. */
static const double HUGE_FILL = 30000;

/* Integers are exact without a table, so they get one only up to this many entries. */
static const double MOST_OPTIONAL_ENTRIES = 1 << 21;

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

Prelude prelude_begin(Emitter *emitter, const Region *region, const Bounds *of_params, Obstacles *obstacles) {
  Arena *arena = emitter->arena;
  const Bounds *bounds = find_bounds(arena, region, of_params);
  QnnTensorId *tensors = NEW_ARRAY(arena, QnnTensorId, region->value_count);
  for (int i = 0; i < region->value_count; i++) tensors[i] = NO_TENSOR;
  return (Prelude){emitter, region, bounds, find_table_keys(arena, region, bounds), tensors, obstacles};
}

/* ---- Tensors ---- */

/* A static tensor for set_entry() to fill. */
static QnnTensorId new_static(Emitter *e, QnnType type, Ints shape) {
  QnnTensor tensor = {QNN_STATIC, type, shape};
  tensor.data = blob_in_arena(e->arena, qnn_tensor_bytes(&tensor));
  return emit_tensor(e, tensor);
}

static void set_entry(Emitter *e, QnnTensorId id, int64_t index, double number) {
  const QnnTensor *tensor = &e->graph.tensors.at[id];
  void *data = tensor->data->data;
  if (tensor->type == QNN_BOOL) {
    ((uint8_t *)data)[index] = number != 0;
  } else if (tensor->type == QNN_INT32) {
    ((int32_t *)data)[index] = (int32_t)MAX(MIN(number, INT32_MAX), INT32_MIN);
  } else {
    float single = (float)(fabs(number) > NPU_LARGEST ? copysign(HUGE_FILL, number) : number);
    if (tensor->type == QNN_FLOAT32) ((float *)data)[index] = single;
    if (tensor->type == QNN_FLOAT16) halves_from_floats((Half *)data + index, &single, 1);
  }
}

static QnnTensorId scalar(Emitter *e, QnnType type, int rank, double number) {
  Dims ones = dims_filled(rank, 1);
  QnnTensorId id = new_static(e, type, VIEW(ones));
  set_entry(e, id, 0, number);
  return id;
}

QnnTensorId emit_as(Emitter *e, QnnTensorId x, QnnType type, Ints shape) {
  x = emit_reshape(e, x, shape);
  QnnType from = tensor_type(e, x);
  if (from == type) return x;
  if (type != QNN_BOOL) return emit(e, QOP_CAST, IDS(x), NO_PARAMS, type, shape);
  return emit(e, QOP_NOT_EQUAL, IDS(x, scalar(e, from, shape.count, 0)), NO_PARAMS, type, shape);
}

static QnnType type_of(const Value *value) {
  if (dtype_of(value) == DT_BOOL) return QNN_BOOL;
  return dtype_is_integer(dtype_of(value)) ? QNN_INT32 : QNN_FLOAT16;
}

/* The NPU does little with booleans. */
static QnnType number_type_of(const Value *value) {
  return type_of(value) == QNN_BOOL ? QNN_INT32 : type_of(value);
}

static QnnTensorId give_up(Prelude *p, const Value *value, const char *reason) {
  obstacles_add(p->obstacles, value->node, reason);
  return emit_tensor(p->emitter, (QnnTensor){QNN_INTERNAL, type_of(value), INTS(elements_of(value))});
}

static QnnTensorId constant_as(Prelude *p, const Value *value, QnnType type, Ints shape) {
  const Blob *bytes = is_number_type(dtype_of(value)) ? constant_bytes(p->emitter->arena, value) : NULL;
  if (!bytes) return give_up(p, value, "the NPU has no such type");
  QnnTensorId id = new_static(p->emitter, type, shape);
  for (int64_t i = 0; i < elements_of(value); i++)
    set_entry(p->emitter, id, i, number_at(dtype_of(value), bytes->data, i));
  return id;
}

static QnnTensorId value_as(Prelude *p, const Value *value, QnnType type, Ints shape) {
  return value->is_constant ? constant_as(p, value, type, shape)
                            : emit_as(p->emitter, prelude_tensor(p, value), type, shape);
}

/* ---- Tables ---- */

static bool is_identity(const Table *table, double first) {
  for (int64_t i = 0; i < table->rows; i++) {
    if (table->width != 1 || table->numbers[i] != first + (double)i) return false;
  }
  return true;
}

static QnnTensorId look_up(Prelude *p, const Value *value, const Value *key) {
  Emitter *e = p->emitter;
  Bounds range = p->bounds[key->id];
  Table table;
  Status status = tabulate(e->arena, p->region, value, key, range, &table);
  if (status) {
    QnnTensorId stand_in = give_up(p, value, status_message(status));
    status_destroy(status);
    return stand_in;
  }
  QnnTensorId rows = value_as(p, key, QNN_INT32, INTS(elements_of(key)));
  if (type_of(value) == QNN_INT32 && is_identity(&table, range.low)) return rows;
  if (range.low != 0) rows = emit_like(e, QOP_SUBTRACT, IDS(rows, scalar(e, QNN_INT32, 1, range.low)), NO_PARAMS);
  QnnType type = type_of(value) == QNN_INT32 ? QNN_INT32 : QNN_FLOAT16;
  QnnTensorId entries = new_static(e, type, INTS(table.rows, table.width));
  for (int64_t i = 0; i < table.rows * table.width; i++) {
    double number = table.numbers[i];
    if (isnan(number) || (type == QNN_INT32 && (number != floor(number) || fabs(number) > INT32_MAX))) {
      return give_up(p, value,
                     arena_printf(e->arena, "for the input %lld it gives %g, which the NPU cannot hold",
                                  (long long)range.low + (i / table.width), number));
    }
    set_entry(e, entries, i, number);
  }
  return emit(e, QOP_GATHER, IDS(entries, rows), PARAMS(scalar_param("axis", QNN_INT32, 0)), type,
              INTS(elements_of(key), table.width));
}

/* ---- Ops ---- */

/* An operand of an elementwise op, which QNN repeats if it is one number. */
static QnnTensorId operand_as(Prelude *p, const Value *value, QnnType type, Ints shape) {
  const Value *source = strip_broadcasts(value);
  Dims ones = dims_filled(shape.count, 1);
  return elements_of(source) == 1 ? value_as(p, source, type, VIEW(ones)) : value_as(p, value, type, shape);
}

static QnnTensorId lower_arithmetic(Prelude *p, const Node *node) {
  Emitter *e = p->emitter;
  const Value *made = result(node, 0);
  Dims fitted = shape_within_rank(shape_of(made), NPU_RANK);
  Ints shape = VIEW(fitted);
  bool is_logic = node->op == OP_AND || node->op == OP_OR || node->op == OP_NOT;
  QnnType type = is_logic ? QNN_BOOL : number_type_of(operand(node, node->operands.count - 1));
  QnnTensorId x[3] = {0};
  bool has_full_operand = false;
  FOR_EACH (value, node->operands) has_full_operand |= elements_of(strip_broadcasts(value)) > 1;
  FOR_EACH (value, node->operands) {
    QnnType wanted = node->op == OP_SELECT && value_index == 0 ? QNN_BOOL : type;
    x[value_index] = has_full_operand ? operand_as(p, value, wanted, shape) : value_as(p, value, wanted, shape);
  }
  switch (node->op) {
    case OP_ABS: return emit_like(e, QOP_ABS, IDS(x[0]), NO_PARAMS);
    case OP_NOT: return emit_like(e, QOP_NOT, IDS(x[0]), NO_PARAMS);
    case OP_COMPARE: return emit(e, qnn_op_of(node), IDS(x[0], x[1]), NO_PARAMS, QNN_BOOL, shape);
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

static QnnTensorId counting(Emitter *e, int64_t count) {
  QnnTensorId numbers = new_static(e, QNN_INT32, INTS(count));
  for (int64_t i = 0; i < count; i++) set_entry(e, numbers, i, (double)i);
  return numbers;
}

static QnnTensorId clamped(Emitter *e, QnnTensorId x, int64_t last) {
  x = emit_like(e, QOP_MAXIMUM, IDS(x, scalar(e, QNN_INT32, 1, 0)), NO_PARAMS);
  return emit_like(e, QOP_MINIMUM, IDS(x, scalar(e, QNN_INT32, 1, (double)last)), NO_PARAMS);
}

/* Clamped from 0 to `last`, as every dynamic slice and update does. */
static QnnTensorId window_start(Prelude *p, const Value *start, int64_t last) {
  return clamped(p->emitter, value_as(p, start, QNN_INT32, INTS(1)), last);
}

/* Which of `count` places are among the `length` from `start` on. */
static QnnTensorId window_mask(Emitter *e, int64_t count, QnnTensorId start, int64_t length) {
  QnnTensorId places = counting(e, count);
  if (length == 1) return emit(e, QOP_EQUAL, IDS(places, start), NO_PARAMS, QNN_BOOL, INTS(count));
  QnnTensorId end = emit_like(e, QOP_ADD, IDS(start, scalar(e, QNN_INT32, 1, (double)length)), NO_PARAMS);
  QnnTensorId has_begun = emit(e, QOP_GREATER_EQUAL, IDS(places, start), NO_PARAMS, QNN_BOOL, INTS(count));
  QnnTensorId goes_on = emit(e, QOP_LESS, IDS(places, end), NO_PARAMS, QNN_BOOL, INTS(count));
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
    QnnTensorId rows = emit_like(e, QOP_SUBTRACT, IDS(counting(e, size), start), NO_PARAMS);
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
  QnnType type = number_type_of(result(node, 0));
  QnnTensorId x = stretch_update(p, node, type);
  FOR_EACH (length, shape_of(operand(node, 1))) {
    int64_t size = shape.at[length_index];
    if (length == size) continue;
    Dims whole = size == ints_product(shape) ? dims_from(INTS(size)) : around(shape, length_index);
    Dims ones = dims_filled(whole.count, 1);
    Dims line = ones;
    line.at[MIN(1, line.count - 1)] = size;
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
  QnnType type = number_type_of(operand(node, 0));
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
      QnnTensorId rows = emit_like(e, QOP_ADD, IDS(counting(e, size), start), NO_PARAMS);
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
  QnnType type = number_type_of(result(node, 0));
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
      return type_of(made) == type_of(operand(node, 0)) ? x : emit_as(e, x, type_of(made), tensor_shape(e, x));
    case OP_TRANSPOSE: return emit_transpose(e, x, from, node_ints(node, ATTR_PERMUTATION));
    case OP_BROADCAST: return lower_spread(p, node, x);
    case OP_DYNAMIC_SLICE:
    case OP_SLICE: return resize(p, node, x, sizes, shape_of(made));
    case OP_REDUCE:
      FOR_EACH (axis, node_ints(node, ATTR_AXES)) sizes.at[axis] = 1;
      return resize(p, node, x, dims_from(from), VIEW(sizes));
    default:
      sizes = around(from, from.count - 1);
      return emit_like(e, QOP_CUMULATIVE_SUM, IDS(emit_as(e, x, number_type_of(made), VIEW(sizes))),
                       PARAMS(scalar_param("axis", QNN_UINT32, 1), scalar_param("exclusive", QNN_BOOL, false),
                              scalar_param("reverse", QNN_BOOL, false)));
  }
}

/* A position's table is one Gather, however long the way to the value. */
static bool repays_a_table(const Prelude *p, const Value *value, const Value *key) {
  Bounds range = p->bounds[key->id];
  double entries = (range.high - range.low + 1) * (double)elements_of(value);
  return elements_of(key) == 1 && (!p->bounds[value->id].is_whole || entries <= MOST_OPTIONAL_ENTRIES);
}

static QnnTensorId make(Prelude *p, const Value *value) {
  const Node *node = value->node;
  if (value->is_constant) return constant_as(p, value, type_of(value), INTS(elements_of(value)));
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
