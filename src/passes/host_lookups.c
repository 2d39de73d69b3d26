#include "passes/host_lookups.h"

#include "ir/rewrite.h"
#include "passes/encoding.h"
#include "passes/take.h"

/* Whether each window is a whole row of a matrix, and lies along the result's last axis. */
static bool takes_rows(const Node *node) {
  Dims axes;
  return match_taken_axes(node, &axes) && rank_of(operand(node, 0)) == 2 && ints_equal(VIEW(axes), INTS(0)) &&
         ints_equal(node_ints(node, ATTR_INDEX_MAP), INTS(0)) &&
         ints_equal(node_ints(node, ATTR_WINDOW_AXES), INTS(rank_of(result(node, 0)) - 1));
}

/* The rows that `gather` would take of `table`, as a matrix. A table of one row serves them all. */
static const Value *rows_of(Rewriter *r, const Node *gather, const Value *table) {
  Builder *b = &r->builder;
  if (shape_of(table).at[0] == 1) return table;
  const Value *starts = build_starts(b, gather, rewritten(r, operand(gather, 1)), 0);
  return build_take(b, table, 0, build_reshape(b, starts, INTS(elements_of(starts))));
}

static const Value *dequantized_rows(Rewriter *r, const Node *gather, const Node *dequantize) {
  int64_t count = shape_of(result(dequantize, 0)).at[0];
  FOR_EACH (part, dequantize->operands) {
    if (shape_of(part).at[0] != 1 && shape_of(part).at[0] != count) return NULL;
  }
  Encoding rows = {rows_of(r, gather, operand(dequantize, 0)), rows_of(r, gather, operand(dequantize, 1)),
                   rows_of(r, gather, operand(dequantize, 2)), (int)node_int(dequantize, ATTR_BITS)};
  return build_dequantize(&r->builder, rows, dtype_of(result(dequantize, 0)));
}

static bool move_lookup(Rewriter *r, const Node *node) {
  if (!takes_rows(node) || !operand(node, 0)->is_constant) return false;
  const Value *y = result(node, 0);
  const Value *table = rewritten(r, operand(node, 0));
  const Node *convert = made_by(table, OP_CONVERT);
  if (convert) table = operand(convert, 0);
  const Value *rows = made_by(table, OP_DEQUANTIZE) ? dequantized_rows(r, node, table->node) : NULL;
  if (!rows && convert && dtype_bits(dtype_of(table)) < dtype_bits(dtype_of(y))) rows = rows_of(r, node, table);
  if (!rows) return false;
  return rewrite_replace(r, y, build_reshape(&r->builder, build_convert(&r->builder, rows, dtype_of(y)), shape_of(y)));
}

const Region *look_up_before_converting(Arena *arena, const Region *region) {
  return rewrite_region(arena, region, move_lookup, NULL);
}
