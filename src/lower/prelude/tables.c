#include "lower/prelude/tables.h"

#include <string.h>

#include "base/digest.h"
#include "base/map.h"
#include "host/call.h"
#include "ir/rewrite.h"
#include "lower/prelude/integers.h"
#include "passes/numbers.h"
#include "passes/place.h"

static const double MOST_ENTRIES = 1 << 24;

/* How many leading axes hold `rows` rows; -1 if a row does not start at an axis. */
static int leading_axes(Ints shape, int64_t rows) {
  for (int count = 0; count <= shape.count; count++) {
    if (ints_product(ints_range(shape, 0, count)) == rows) return count;
  }
  return -1;
}

static bool has_equal_rows(Arena *arena, const Value *constant, int64_t rows) {
  Arena *scratch = arena_child(arena);
  const Blob *blob = constant_bytes(scratch, constant);
  size_t row = type_bytes(constant->type) / (size_t)rows;
  bool are_equal = blob && !memcmp(blob->data, (const char *)blob->data + row, row * (size_t)(rows - 1));
  arena_clear(scratch);
  return are_equal;
}

static bool broadcast_keeps_rows(const Node *node, int64_t rows) {
  Ints from = shape_of(operand(node, 0));
  Ints to = shape_of(result(node, 0));
  Ints axes = node_ints(node, ATTR_AXES);
  int count = leading_axes(from, rows);
  if (count < 1) return false;
  for (int i = 1; i < axes.count; i++) {
    if (axes.at[i] < axes.at[i - 1]) return false;
  }
  return ints_product(ints_range(to, 0, (int)axes.at[count - 1] + 1)) == rows;
}

static bool keeps_rows(Arena *arena, const Node *node, int64_t rows) {
  int leading = leading_axes(shape_of(result(node, 0)), rows);
  switch (node->op) {
    case OP_RESHAPE: return true;
    case OP_BROADCAST: return broadcast_keeps_rows(node, rows);
    case OP_GATHER:
      return operand(node, 0)->is_constant && rank_of(operand(node, 0)) == 1 &&
             !node_ints(node, ATTR_WINDOW_AXES).count;
    case OP_DOT: /* an outer product */
      return operand(node, 1)->is_constant && !node_ints(node, ATTR_LHS_BATCH).count &&
             node_multiply_adds(node) == (double)elements_of(result(node, 0));
    case OP_CONCATENATE:
      if (leading < 0 || node_int(node, ATTR_AXIS) < leading) return false;
      break;
    default:
      if (!op_is(node->op, OP_ELEMENTWISE)) return false;
  }
  FOR_EACH (value, node->operands) {
    if (value->is_constant && !has_equal_rows(arena, value, rows)) return false;
  }
  return true;
}

static TableKey table_key_for(Arena *arena, const Node *node, const Value *made, const TableKey *table_keys,
                              const Bounds *bounds) {
  TableKey found = {NULL, !prelude_has_kernel(node) || bounds[made->id].may_wrap};
  FOR_EACH (value, node->operands) {
    if (value->is_constant) continue;
    TableKey other = table_keys[value->id];
    if (!other.key || (found.key && found.key != other.key)) return (TableKey){0};
    found = (TableKey){other.key, found.is_needed || other.is_needed};
  }
  if (!found.key) return (TableKey){0};
  int64_t rows = elements_of(found.key);
  Bounds range = bounds[found.key->id];
  bool is_small = (range.high - range.low + 1) * (double)elements_of(made) <= MOST_ENTRIES * (double)rows;
  return is_small && (rows == 1 || keeps_rows(arena, node, rows)) ? found : (TableKey){0};
}

const TableKey *find_table_keys(Arena *arena, const Region *region, const Bounds *bounds) {
  TableKey *table_keys = NEW_ARRAY(arena, TableKey, region->value_count);
  FOR_EACH (param, region->params) table_keys[param->id].key = bounds[param->id].is_whole ? param : NULL;
  FOR_EACH (node, region->nodes) {
    FOR_EACH (value, node->results) {
      if (value->is_constant) continue;
      TableKey found = table_key_for(arena, node, value, table_keys, bounds);
      table_keys[value->id] = found.key || !bounds[value->id].is_whole ? found : (TableKey){value};
    }
  }
  return table_keys;
}

/* From the key, as int32, to the value, as float64. */
static const Region *region_between(Arena *arena, const Region *region, const Value *key, const Value *value) {
  bool *is_needed = NEW_ARRAY(arena, bool, region->nodes.count);
  is_needed[value->node->id] = true;
  for (int i = value->node->id; i >= 0; i--) {
    FOR_EACH (used, region->nodes.at[i]->operands) {
      if (is_needed[i] && used != key) is_needed[used->node->id] = true;
    }
  }
  Rewriter r = rewrite_begin(arena, region, NULL);
  Builder *b = &r.builder;
  rewrite_replace(&r, key, build_convert(b, build_param(b, (Type){DT_I32, shape_of(key)}), dtype_of(key)));
  FOR_EACH (node, region->nodes) {
    if (is_needed[node->id]) rewrite_keep(&r, node);
  }
  return build_end(b, VALUES(build_convert(b, rewritten(&r, value), DT_F64)));
}

Status tabulate(Arena *arena, const Region *region, const Value *value, const Value *key, Bounds of_key, Table *table) {
  int64_t at_once = elements_of(key);
  *table = (Table){(int64_t)(of_key.high - of_key.low) + 1, elements_of(value) / at_once};
  table->numbers = NEW_ARRAY(arena, double, table->rows * table->width);
  const Region *function = region_between(arena, region, key, value);
  const HostProgram *program = NULL;
  TRY(host_compile_in(arena, function, &program));
  Arena *scratch = arena_child(arena);
  for (int64_t first = 0; first < table->rows; first += at_once) {
    Blob *keys = blob_in_arena(scratch, (size_t)at_once * sizeof(int32_t));
    for (int64_t i = 0; i < at_once; i++)
      ((int32_t *)keys->data)[i] = (int32_t)MIN(of_key.low + (double)(first + i), of_key.high);
    Blob **made = NULL;
    TRY(host_call(scratch, program, function, &keys, &made));
    size_t count = (size_t)(MIN(at_once, table->rows - first) * table->width);
    memcpy(table->numbers + (first * table->width), made[0]->data, count * sizeof(double));
    arena_clear(scratch);
  }
  return OK;
}

bool share_pieces(Arena *arena, Table *table, int64_t piece, Table *places) {
  enum { SHORTEST_PIECE = 8, LEAST_GAIN = 4 };
  if (piece < SHORTEST_PIECE || table->width == piece || table->width % piece) return false;
  int64_t count = table->rows * table->width / piece;
  size_t bytes = (size_t)piece * sizeof(double);
  *places = (Table){table->rows, table->width / piece, NEW_ARRAY(arena, double, count)};
  Table distinct = {0, piece, NEW_ARRAY(arena, double, count / LEAST_GAIN * piece)};
  Map known = {0};
  for (int64_t i = 0; i < count; i++) {
    const double *run = table->numbers + (i * piece);
    const void **slot = map_slot(arena, &known, digest_of(run, bytes).low);
    if (!*slot || memcmp(*slot, (const void *)run, bytes) != 0) {
      if (distinct.rows == count / LEAST_GAIN) return false;
      *slot = memcpy(distinct.numbers + (distinct.rows++ * piece), run, bytes);
    }
    ptrdiff_t row = ((const double *)*slot - distinct.numbers) / piece;
    places->numbers[i] = (double)row;
  }
  *table = distinct;
  return true;
}
