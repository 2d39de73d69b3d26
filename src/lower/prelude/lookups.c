/* A table of tables.h as a Gather. */
#include <math.h>

#include "lower/prelude/tensors.h"

static bool is_identity(const Table *table, double first) {
  for (int64_t i = 0; i < table->rows; i++) {
    if (table->width != 1 || table->numbers[i] != first + (double)i) return false;
  }
  return true;
}

static QnnTensorId gather_rows(Emitter *e, const Table *table, QnnType type, QnnTensorId rows) {
  QnnTensorId entries = new_static(e, type, INTS(table->rows, table->width));
  for (int64_t i = 0; i < table->rows * table->width; i++) set_entry(e, entries, i, table->numbers[i]);
  return emit(e, QOP_GATHER, IDS(entries, rows), PARAMS(scalar_param("axis", QNN_INT32, 0)), type,
              INTS(tensor_shape(e, rows).at[0], table->width));
}

QnnTensorId look_up(Prelude *p, const Value *value, const Value *key) {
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
  if (tensor_type_of(value) == QNN_INT32 && is_identity(&table, range.low)) return rows;
  if (range.low != 0)
    rows = emit_like(e, QOP_SUBTRACT, IDS(rows, static_scalar(e, QNN_INT32, 1, range.low)), NO_PARAMS);
  QnnType type = tensor_type_of(value) == QNN_INT32 ? QNN_INT32 : QNN_FLOAT16;
  for (int64_t i = 0; i < table.rows * table.width; i++) {
    double number = table.numbers[i];
    if (isnan(number) || (type == QNN_INT32 && (number != floor(number) || fabs(number) > INT32_MAX))) {
      return give_up(p, value,
                     arena_printf(e->arena, "for the input %lld it gives %g, which the NPU cannot hold",
                                  (long long)range.low + (i / table.width), number));
    }
  }
  int64_t piece = rank_of(value) ? shape_of(value).at[rank_of(value) - 1] : 1;
  Table places;
  if ((double)table.rows * (double)table.width > MOST_OPTIONAL_ENTRIES &&
      share_pieces(e->arena, &table, piece, &places))
    rows = emit_reshape(e, gather_rows(e, &places, QNN_INT32, rows), INTS(elements_of(value) / piece));
  return gather_rows(e, &table, type, rows);
}
