/* Brings indexing by positions to one form: for each of a batch, some rows of a table. */
#include "passes/match.h"
#include "passes/raised.h"
#include "passes/rankings/rankings.h"

typedef struct {
  Positions positions; /* its floats have the shape of the indices, less their vector axis */
  Dims axes;           /* of the table, which the positions index as if they were one */
  Dims table_batch, index_batch;
} Lookup;

/* The part of a concatenated index that holds `component`, which then counts within that part. */
static const Value *part_with(const Value *indices, int64_t vector_axis, int64_t *component) {
  const Node *joined = made_by(indices, OP_CONCATENATE);
  if (!joined || node_int(joined, ATTR_AXIS) != vector_axis) return indices;
  int i = 0;
  for (; *component >= shape_of(operand(joined, i)).at[vector_axis]; i++)
    *component -= shape_of(operand(joined, i)).at[vector_axis];
  return operand(joined, i);
}

/* x[arange(n)[:, None], positions] says with a constant what take_along_axis says with a batch axis. */
static bool adopt_as_batch(Arena *arena, const Value *table, int64_t axis, const Value *column, Lookup *lookup) {
  for (int i = 0; i < rank_of(column); i++) {
    if (ints_contain(VIEW(lookup->index_batch), i) || shape_of(column).at[i] != shape_of(table).at[axis] ||
        !counts_along(arena, column, i)) {
      continue;
    }
    dims_push(&lookup->table_batch, axis);
    dims_push(&lookup->index_batch, i);
    return true;
  }
  return false;
}

/* Whether each window is one entry along the indexed axes, and takes the others whole. */
static bool takes_rows(const Node *node, const Value *windows) {
  Ints shape = shape_of(operand(node, 0));
  const int64_t *window_axis = node_ints(node, ATTR_WINDOW_AXES).at;
  for (int axis = 0; axis < shape.count; axis++) {
    if (ints_contain(node_ints(node, ATTR_OPERAND_BATCH), axis)) continue;
    int64_t size = ints_contain(node_ints(node, ATTR_COLLAPSED_AXES), axis) ? 1 : shape_of(windows).at[*window_axis++];
    if (size != (ints_contain(node_ints(node, ATTR_INDEX_MAP), axis) ? 1 : shape.at[axis])) return false;
  }
  return true;
}

/* Adds an indexed axis. A gather clamps coordinates that are out of range, whereas a scatter would drop them. */
static bool add_axis(Builder *b, const Node *node, int64_t axis, Positions column, Lookup *lookup) {
  int64_t size = shape_of(operand(node, 0)).at[axis];
  Positions *all = &lookup->positions;
  bool is_coordinate = column.limit == NO_LIMIT;
  if (is_coordinate ? node->op != OP_GATHER : column.limit > size) return false;
  if (is_coordinate)
    column.floats = build_with_number(b, OP_MIN, build_with_number(b, OP_MAX, column.floats, 0), (double)size - 1);
  if ((is_coordinate || all->limit) && MAX(all->limit, 1) * size > MOST_POSITIONS) return false;
  if (all->limit)
    column.floats =
        build_binary(b, OP_ADD, build_with_number(b, OP_MULTIPLY, all->floats, (double)size), column.floats);
  *all = (Positions){MAX(all->limit, 1) * size, column.floats};
  dims_push(&lookup->axes, axis);
  return true;
}

static bool match_lookup(Rewriter *rewriter, const Node *node, const Value *windows, const Positions *known,
                         Lookup *lookup) {
  Builder *b = &rewriter->builder;
  const Value *table = operand(node, 0);
  const Value *indices = operand(node, 1);
  int64_t vector_axis = node_int(node, ATTR_INDEX_VECTOR_AXIS);
  if (vector_axis < rank_of(indices) - 1 || !takes_rows(node, windows)) return false;
  Ints shape = ints_range(shape_of(indices), 0, (int)vector_axis);
  *lookup = (Lookup){.table_batch = dims_from(node_ints(node, ATTR_OPERAND_BATCH)),
                     .index_batch = dims_from(node_ints(node, ATTR_INDEX_BATCH))};
  FOR_EACH (axis, node_ints(node, ATTR_INDEX_MAP)) {
    int64_t component = axis_index;
    const Value *part = part_with(indices, vector_axis, &component);
    Positions found = known[part->id];
    if (!part->is_constant && !found.limit) return false;
    const Value *column = found.limit ? found.floats : rewritten(rewriter, part);
    if (vector_axis < rank_of(indices)) column = build_slice(b, column, (int)vector_axis, component, component + 1);
    column = build_reshape(b, column, shape);
    bool fits = found.limit ? add_axis(b, node, axis, (Positions){found.limit, column}, lookup)
                            : adopt_as_batch(b->arena, table, axis, column, lookup);
    if (!fits) return false;
  }
  return lookup->axes.count > 0;
}

/* The axes of an array in three groups, which give it rank 3. */
typedef struct {
  Dims order, sizes;
} Grouping;

static Grouping group_axes(const Value *x, Ints first, Ints second) {
  Grouping grouping = {dims_from(first)};
  dims_append(&grouping.order, second);
  Dims rest = dims_other_axes(rank_of(x), VIEW(grouping.order));
  dims_append(&grouping.order, VIEW(rest));
  const Ints groups[] = {first, second, VIEW(rest)};
  for (int i = 0; i < COUNT_OF(groups); i++) {
    Dims sizes = dims_pick(shape_of(x), groups[i]);
    dims_push(&grouping.sizes, ints_product(VIEW(sizes)));
  }
  return grouping;
}

static const Value *grouped(Builder *b, const Value *x, const Grouping *grouping) {
  return build_reshape(b, build_transpose(b, x, VIEW(grouping->order)), VIEW(grouping->sizes));
}

static const Value *ungrouped(Builder *b, const Value *x, const Grouping *grouping, Ints shape) {
  Dims sizes = dims_pick(shape, VIEW(grouping->order));
  Dims back = dims_inverse(VIEW(grouping->order));
  return build_transpose(b, build_reshape(b, x, VIEW(sizes)), VIEW(back));
}

/* `windows`, the result of a gather or the updates of a scatter, as [batch, count, width]. */
static Grouping group_windows(const Node *node, const Value *windows, const Lookup *lookup) {
  Dims index_axes = dims_other_axes(rank_of(windows), node_ints(node, ATTR_WINDOW_AXES));
  Dims others = dims_other_axes(index_axes.count, VIEW(lookup->index_batch));
  Dims batch = dims_pick(VIEW(index_axes), VIEW(lookup->index_batch));
  Dims counted = dims_pick(VIEW(index_axes), VIEW(others));
  return group_axes(windows, VIEW(batch), VIEW(counted));
}

/* As [batch, count]. */
static const Value *grouped_positions(Builder *b, const Lookup *lookup) {
  Grouping grouping = group_axes(lookup->positions.floats, VIEW(lookup->index_batch), NO_INTS);
  grouping.sizes = dims_from(INTS(grouping.sizes.at[0], grouping.sizes.at[2]));
  return grouped(b, lookup->positions.floats, &grouping);
}

static bool gather_by_positions(Rewriter *rewriter, const Node *node, const Positions *known) {
  Builder *b = &rewriter->builder;
  const Value *y = result(node, 0);
  Lookup lookup;
  if (!match_lookup(rewriter, node, y, known, &lookup)) return false;
  Grouping rows = group_axes(operand(node, 0), VIEW(lookup.table_batch), VIEW(lookup.axes));
  Grouping windows = group_windows(node, y, &lookup);
  const Value *table = grouped(b, rewritten(rewriter, operand(node, 0)), &rows);
  return rewrite_replace(rewriter, y,
                         ungrouped(b, build_pick(b, table, grouped_positions(b, &lookup)), &windows, shape_of(y)));
}

static bool slice_by_position(Rewriter *rewriter, const Node *node, const Positions *known) {
  Builder *b = &rewriter->builder;
  const Value *x = operand(node, 0);
  const Value *y = result(node, 0);
  for (int axis = 0; axis < rank_of(x); axis++) {
    Positions start = known[operand(node, 1 + axis)->id];
    int64_t size = shape_of(x).at[axis];
    if (!start.limit || start.limit > size || shape_of(y).at[axis] != 1 || elements_of(y) * size != elements_of(x))
      continue;
    Grouping rows = group_axes(x, NO_INTS, INTS(axis));
    const Value *row =
        build_pick(b, grouped(b, rewritten(rewriter, x), &rows), build_reshape(b, start.floats, INTS(1, 1)));
    return rewrite_replace(rewriter, y, build_reshape(b, row, shape_of(y)));
  }
  return false;
}

/* Each position in turn selects its update. */
static bool scatter_by_positions(Rewriter *rewriter, const Node *node, const Positions *known) {
  Builder *b = &rewriter->builder;
  const Region *body = node->regions.at[0];
  bool overwrites = body->results.at[0] == body->params.at[1];
  Op op = OP_COUNT;
  Lookup lookup;
  if ((!overwrites && !region_is_binary_op(body, &op)) ||
      !match_lookup(rewriter, node, operand(node, 2), known, &lookup))
    return false;
  Grouping rows = group_axes(operand(node, 0), VIEW(lookup.table_batch), VIEW(lookup.axes));
  Grouping windows = group_windows(node, operand(node, 2), &lookup);
  if (windows.sizes.at[1] > MOST_RANKED || dtype_of(lookup.positions.floats) != DT_F32) return false;
  Ints shape = VIEW(rows.sizes);
  const Value *x = grouped(b, rewritten(rewriter, operand(node, 0)), &rows);
  const Value *updates = grouped(b, rewritten(rewriter, operand(node, 2)), &windows);
  const Value *positions = grouped_positions(b, &lookup);
  const Value *counting = build_broadcast(b, build_iota(b, (Type){DT_F32, INTS(shape.at[1])}, 0), INTS(1), shape);
  for (int64_t i = 0; i < windows.sizes.at[1]; i++) {
    const Value *position = build_broadcast(b, build_slice(b, positions, 1, i, i + 1), INTS(0, 1), shape);
    const Value *update = build_broadcast(b, build_slice(b, updates, 1, i, i + 1), INTS(0, 1, 2), shape);
    x = build_select(b, build_compare(b, COMPARE_EQ, counting, position),
                     overwrites ? update : build_binary(b, op, x, update), x);
  }
  return rewrite_replace(rewriter, result(node, 0), ungrouped(b, x, &rows, shape_of(result(node, 0))));
}

bool index_by_positions(Rewriter *rewriter, const Node *node, const Positions *known) {
  if (!makes_model_floats(node)) return false;
  switch (node->op) {
    case OP_DYNAMIC_SLICE: return slice_by_position(rewriter, node, known);
    case OP_GATHER: return gather_by_positions(rewriter, node, known);
    case OP_SCATTER: return scatter_by_positions(rewriter, node, known);
    default: return false;
  }
}
