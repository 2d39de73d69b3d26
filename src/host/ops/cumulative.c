/* Cumulative reductions, such as cumsum, as scans along one axis. */
#include "host/ops/cumulative.h"

#include "base/parallel.h"
#include "host/body.h"
#include "host/elementwise/approximations.h"
#include "host/ops/sweep.h"

/* Scans one row of elements that lie `step` apart. */
typedef void (*RowScan)(void *out, const void *x, int64_t length, ptrdiff_t step, const void *initial);

#define DEFINE_ROW_SCAN(name, T, Total, ...)                                                          \
  static void name(void *out, const void *row, int64_t length, ptrdiff_t step, const void *initial) { \
    Total total = *(const T *)initial;                                                                \
    for (int64_t i = 0; i < length; i++) {                                                            \
      T x = ((const T *)row)[i * step];                                                               \
      total = __VA_ARGS__;                                                                            \
      ((T *)out)[i * step] = (T)total;                                                                \
    }                                                                                                 \
  }
DEFINE_ROW_SCAN(running_sum_f32, float, double, total + x) /* a long row would lose bits in single precision */
DEFINE_ROW_SCAN(running_sum_32, uint32_t, uint32_t, total + x)
DEFINE_ROW_SCAN(running_sum_64, uint64_t, uint64_t, total + x)
DEFINE_ROW_SCAN(running_max_i32, int32_t, int32_t, MAX(total, x))
DEFINE_ROW_SCAN(running_max_f32, float, float, maximum_f32(total, x))

static RowScan row_scan(Op op, DType dtype) {
  static const RowScan SUMS[DTYPE_COUNT] = {[DT_F32] = running_sum_f32,
                                            [DT_I32] = running_sum_32,
                                            [DT_U32] = running_sum_32,
                                            [DT_I64] = running_sum_64,
                                            [DT_U64] = running_sum_64};
  static const RowScan MAXIMA[DTYPE_COUNT] = {[DT_F32] = running_max_f32, [DT_I32] = running_max_i32};
  if (op == OP_ADD) return SUMS[dtype];
  return op == OP_MAX ? MAXIMA[dtype] : NULL;
}

/* Along the middle axis of a dense [outer, length, inner]. */
typedef struct {
  Body body;
  int64_t outer, length, inner, size;
  bool is_reversed;
  RowScan row_scan; /* may be NULL */
} Cumulation;

typedef struct {
  const Cumulation *scan;
  const char *x, *initial;
  char *out;
} CumulationRun;

enum { SEGMENT = 16 };

/* Scans `length` rows, `pitch` bytes apart, in place. Long runs go by segments, each of which then takes in the total
 * before it, so that rounding errors grow with the logarithm of the length. */
static void scan_rows(BodyRun *body, char *rows, int64_t length, int64_t pitch, int64_t n) {
  for (int64_t i = 1; i < length; i++) {
    if (i % SEGMENT) body_combine(body, n, rows + i * pitch, rows + (i - 1) * pitch, rows + i * pitch);
  }
  if (length <= SEGMENT) return;
  scan_rows(body, rows + (SEGMENT - 1) * pitch, length / SEGMENT, SEGMENT * pitch, n);
  for (int64_t i = SEGMENT; i < length; i++) {
    if (i % SEGMENT == SEGMENT - 1) continue;
    body_combine(body, n, rows + i * pitch, rows + (i - i % SEGMENT - 1) * pitch, rows + i * pitch);
  }
}

static Status cumulate(const void *context, int64_t start, int64_t stop) {
  const CumulationRun *run = context;
  const Cumulation *scan = run->scan;
  int64_t row = scan->inner * scan->size;
  int64_t pitch = scan->is_reversed ? -row : row;
  BodyRun body;
  TRY(body_open(&body, &scan->body, MIN(scan->inner, BLOCK)));
  for (int64_t outer = start; outer < stop; outer++) {
    int64_t base = outer * scan->length * row;
    int64_t first = base + (scan->is_reversed ? (scan->length - 1) * row : 0);
    if (scan->row_scan) {
      scan->row_scan(run->out + first, run->x + first, scan->length, pitch / row, run->initial);
      continue;
    }
    memcpy(run->out + base, run->x + base, (size_t)(scan->length * row));
    fill_row(run->out + first, run->initial, scan->inner, scan->size);
    body_combine(&body, scan->inner, run->out + first, run->out + first, run->x + first);
    scan_rows(&body, run->out + first, scan->length, pitch, scan->inner);
  }
  return body_close(&body);
}

static Status run_cumulation(const void *plan, void *const *inputs, void *const *outputs) {
  const Cumulation *scan = plan;
  CumulationRun run = {scan, inputs[0], inputs[1], outputs[0]};
  return parallel_for(scan->outer, scan->length * (2000 + scan->inner * 300), cumulate, &run);
}

int cumulative_axis(const Node *node) {
  Ints shape = shape_of(operand(node, 0));
  if (node->results.count != 1 || !ints_equal(shape, shape_of(result(node, 0)))) return -1;
  if (!ints_all_are(node_ints(node, ATTR_STRIDES), 1) || !ints_all_are(node_ints(node, ATTR_BASE_DILATION), 1) ||
      !ints_all_are(node_ints(node, ATTR_WINDOW_DILATION), 1)) {
    return -1;
  }
  int found = -1;
  FOR_EACH (window, node_ints(node, ATTR_WINDOW)) {
    int64_t low = node_ints(node, ATTR_LOW).at[window_index];
    if (window == 1 && low == 0) continue;
    if (found >= 0 || window != shape.at[window_index] || (low != 0 && low != window - 1)) return -1;
    found = window_index;
  }
  bool is_reversed = found >= 0 && node_ints(node, ATTR_LOW).at[found] == 0;
  Op op = OP_COUNT;
  if (!is_reversed) return found;
  /* A reversed scan gives the body its arguments in the other order, so the body must commute. */
  return region_is_binary_op(node->regions.at[0], &op) && op_is(op, OP_COMMUTES) ? found : -1;
}

Status plan_cumulation(Planner *p, const Node *node, int axis) {
  Array x = array_dense(p, reduction_input(p, node, 0));
  Ints shape = x.type.shape;
  Cumulation *scan = NEW(p->arena, Cumulation);
  *scan = (Cumulation){.outer = ints_product(ints_range(shape, 0, axis)),
                       .length = shape.at[axis],
                       .inner = ints_product(ints_range(shape, axis + 1, shape.count)),
                       .size = (int64_t)dtype_size(x.type.dtype),
                       .is_reversed = node_ints(node, ATTR_LOW).at[axis] == 0};
  TRY(body_compile(p->arena, node->regions.at[0], &scan->body));
  if (scan->inner == 1) scan->row_scan = row_scan(scan->body.op, x.type.dtype);
  Array inputs[] = {x, reduction_initial(p, node, 0)};
  define(p, result(node, 0), step_compute(p, run_cumulation, scan, COUNT_OF(inputs), inputs, x.type));
  return OK;
}
