/* Rankings and picks as comparisons and reductions, which round nothing, and which every backend has. The
 * positions found in one row are stored apart, since what follows mostly takes them in turn. Where that would take too
 * many rounds, or the positions are integers, lower/ranking.c uses QNN's ops. */
#include <math.h>

#include "lower/legalize/legalize.h"
#include "lower/lower.h"
#include "passes/match.h"
#include "passes/rankings/rankings.h"

static const Value *counting(Builder *b, Ints matrix) {
  return build_broadcast(b, build_iota(b, (Type){DT_F32, INTS(matrix.at[1])}, 0), INTS(1), matrix);
}

/* Each round finds the first extreme of a row, and then takes it out of the running. */
const Value *legalize_ranking(Legalizer *z, const Node *node, Values operands) {
  if (dtype_of(result(node, 0)) != DT_F32 || last_size(result(node, 0)) > MOST_RANKED) return NULL;
  Builder *b = z->builder;
  int64_t length = last_size(operands.at[0]);
  int64_t rows = elements_of(operands.at[0]) / length;
  Type type = {DT_F32, INTS(rows, length)};
  const Value *x = build_reshape(b, build_convert(b, operands.at[0], DT_F32), type.shape);
  bool wants_largest = node_int(node, ATTR_DIRECTION) == COMPARE_GT;
  double worst = wants_largest ? -1 : 1;
  const Value *last = build_splat(b, type, (double)length - 1);
  const Value *running = counting(b, type.shape);
  Values found = {0};
  while (found.count < last_size(result(node, 0))) {
    const Value *extreme = build_reduce(b, wants_largest ? OP_MAX : OP_MIN, x, INTS(1), worst * INFINITY);
    const Value *is_behind =
        build_compare(b, wants_largest ? COMPARE_LT : COMPARE_GT, x, build_broadcast(b, extreme, INTS(0), type.shape));
    const Value *first = build_reduce(b, OP_MIN, build_select(b, is_behind, last, running), INTS(1), INFINITY);
    PUSH(b->arena, found, build_reshape(b, first, INTS(1, rows)));
    const Value *is_taken =
        build_compare(b, COMPARE_EQ, counting(b, type.shape), build_broadcast(b, first, INTS(0), type.shape));
    x = build_select(b, is_taken, build_splat(b, type, worst * NPU_LARGEST), x);
    running = build_select(b, is_taken, last, running);
  }
  return build_reshape(b, build_transpose(b, build_concatenate(b, found, 0), INTS(1, 0)), shape_of(result(node, 0)));
}

/* From a table for each of a batch, a pick is the largest of the rows that match. */
const Value *legalize_pick(Legalizer *z, const Node *node, Values operands) {
  (void)node;
  Builder *b = z->builder;
  Ints table = shape_of(operands.at[0]);
  if (table.at[0] == 1 && table.at[2] > 1) return NULL;
  if (dtype_of(operands.at[1]) != DT_F32 || last_size(operands.at[1]) > MOST_RANKED) return NULL;
  Ints matrix = ints_range(table, 0, 2);
  const Value *rows = build_convert(b, operands.at[0], DT_F32);
  Values picked = {0};
  for (int64_t i = 0; i < last_size(operands.at[1]); i++) {
    const Value *position = build_broadcast(b, build_slice(b, operands.at[1], 1, i, i + 1), INTS(0, 1), matrix);
    const Value *is_wanted =
        build_broadcast(b, build_compare(b, COMPARE_EQ, counting(b, matrix), position), INTS(0, 1), table);
    const Value *row = build_select(b, is_wanted, rows, build_splat(b, rows->type, -NPU_LARGEST));
    row = build_reduce(b, OP_MAX, row, INTS(1), -INFINITY);
    PUSH(b->arena, picked, build_reshape(b, row, INTS(1, table.at[0], table.at[2])));
  }
  return build_transpose(b, build_concatenate(b, picked, 0), INTS(1, 0, 2));
}
