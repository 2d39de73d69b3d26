/* reduce. A body that is one commutative op is folded in whatever order is quickest, pairwise, which also keeps the
 * error of a float sum logarithmic. Any other body is swept. */
#include "base/parallel.h"
#include "host/body.h"
#include "host/elementwise/approximations.h"
#include "host/ops/argmax.h"
#include "host/ops/ops.h"
#include "host/ops/sweep.h"

enum {
  FOLD_BYTES = 4096, /* of the running totals */
  LONGEST_RUN = 32,  /* of rows that are combined one after another */
  SHORT_ROW = 8,     /* elements; rows this short are better swept side by side */
  ACCUMULATORS = 32,
};

/* Reduces one row of at most FOLD_BYTES elements, and at least one. */
typedef void (*RowKernel)(void *total, const void *row, int64_t n);

#define PLUS(x, y) ((x) + (y))
#define DEFINE_ROW_KERNEL(name, T, COMBINE, neutral)                                         \
  VECTORIZED(name, (void *total, const void *row, int64_t n), (total, row, n)) {             \
    const T *x = row;                                                                        \
    T sum = neutral;                                                                         \
    int64_t done = 0;                                                                        \
    if (n >= ACCUMULATORS) {                                                                 \
      T sums[ACCUMULATORS];                                                                  \
      memcpy(sums, x, sizeof sums);                                                          \
      for (done = ACCUMULATORS; done + ACCUMULATORS <= n; done += ACCUMULATORS) {            \
        SIMD for (int i = 0; i < ACCUMULATORS; i++) sums[i] = COMBINE(sums[i], x[done + i]); \
      }                                                                                      \
      SIMD for (int i = 0; i < 16; i++) sums[i] = COMBINE(sums[i], sums[i + 16]);            \
      SIMD for (int i = 0; i < 8; i++) sums[i] = COMBINE(sums[i], sums[i + 8]);              \
      SIMD for (int i = 0; i < 4; i++) sums[i] = COMBINE(sums[i], sums[i + 4]);              \
      sum = COMBINE(COMBINE(sums[0], sums[2]), COMBINE(sums[1], sums[3]));                   \
    }                                                                                        \
    for (; done < n; done++) sum = COMBINE(sum, x[done]);                                    \
    *(T *)total = sum;                                                                       \
  }
DEFINE_ROW_KERNEL(row_sum_f32, float, PLUS, -0.0F)
DEFINE_ROW_KERNEL(row_sum_f64, double, PLUS, -0.0)
DEFINE_ROW_KERNEL(row_max_f32, float, maximum_f32, -INFINITY)
DEFINE_ROW_KERNEL(row_min_f32, float, minimum_f32, INFINITY)

static RowKernel row_kernel(Op op, DType dtype) {
  static const RowKernel FOR_F32[OP_COUNT] = {[OP_ADD] = row_sum_f32, [OP_MAX] = row_max_f32, [OP_MIN] = row_min_f32};
  if (dtype == DT_F32) return FOR_F32[op];
  return dtype == DT_F64 && op == OP_ADD ? row_sum_f64 : NULL;
}

/* Reduces the middle axis of a dense [outer, length, inner]. */
typedef struct {
  const Body *body;
  RowKernel row_kernel;
  int64_t outer, length, inner;
  int64_t size;
  bool has_initial;
} Fold;

typedef struct {
  const Fold *fold;
  const char *x, *initial;
  char *out;
} FoldRun;

/* Combines `rows` rows of `n` elements, which lie `pitch` bytes apart. */
static void fold_rows(BodyRun *body, char *totals, const char *x, int64_t rows, int64_t pitch, int64_t n,
                      int64_t size) {
  if (rows > LONGEST_RUN) {
    alignas(64) char others[FOLD_BYTES];
    fold_rows(body, totals, x, rows / 2, pitch, n, size);
    fold_rows(body, others, x + rows / 2 * pitch, rows - rows / 2, pitch, n, size);
    body_combine(body, n, totals, totals, others);
    return;
  }
  if (rows == 1) memcpy(totals, x, (size_t)(n * size));
  for (int64_t row = 1; row < rows; row++) body_combine(body, n, totals, row == 1 ? x : totals, x + row * pitch);
}

/* Narrow rows are taken many at a time, as one wide row, which is then folded in halves. */
static void fold_narrow_rows(const Fold *fold, BodyRun *body, char *out, const char *x) {
  alignas(64) char totals[FOLD_BYTES];
  int64_t bytes = fold->inner * fold->size;
  int64_t group = fold->length <= LONGEST_RUN ? 1 : MIN(FOLD_BYTES / bytes, fold->length / 2);
  int64_t left_over = fold->length % group;
  fold_rows(body, totals, x, fold->length / group, group * bytes, group * fold->inner, fold->size);
  body_combine(body, left_over * fold->inner, totals, totals, x + (fold->length - left_over) * bytes);
  for (; group > 1; group -= group / 2) {
    body_combine(body, group / 2 * fold->inner, totals, totals, totals + (group - group / 2) * bytes);
  }
  memcpy(out, totals, (size_t)bytes);
}

static int64_t strips_of(const Fold *fold) {
  return (fold->inner * fold->size + FOLD_BYTES - 1) / FOLD_BYTES;
}

static void apply_initial(const FoldRun *run, BodyRun *body, char *out, int64_t n) {
  alignas(64) char initials[FOLD_BYTES];
  int64_t size = run->fold->size;
  fill_row(initials, run->initial, MIN(n, FOLD_BYTES / size), size);
  for (int64_t done = 0; done < n; done += FOLD_BYTES / size) {
    body_combine(body, MIN(n - done, FOLD_BYTES / size), out + done * size, initials, out + done * size);
  }
}

/* An item is a strip of the columns of one outer index. */
static Status fold_strips(const void *context, int64_t start, int64_t stop) {
  const FoldRun *run = context;
  const Fold *fold = run->fold;
  int64_t strips = strips_of(fold);
  int64_t bytes = fold->inner * fold->size;
  BodyRun body;
  TRY(body_open(&body, fold->body, BLOCK));
  char *first = run->out + start / strips * bytes + start % strips * FOLD_BYTES;
  char *out = first;
  for (int64_t item = start; item < stop; item++) {
    int64_t column = strips > 1 ? item % strips * FOLD_BYTES : 0;
    int64_t width = MIN(bytes - column, FOLD_BYTES);
    const char *x = run->x + (strips > 1 ? item / strips : item) * fold->length * bytes + column;
    if (fold->row_kernel) {
      fold->row_kernel(out, x, fold->length);
    } else if (bytes <= FOLD_BYTES / 2) {
      fold_narrow_rows(fold, &body, out, x);
    } else {
      fold_rows(&body, out, x, fold->length, bytes, width / fold->size, fold->size);
    }
    out += width;
  }
  if (fold->has_initial) apply_initial(run, &body, first, (out - first) / fold->size);
  return body_close(&body);
}

static Status run_fold(const void *plan, void *const *inputs, void *const *outputs) {
  const Fold *fold = plan;
  FoldRun run = {fold, inputs[0], fold->has_initial ? inputs[1] : NULL, outputs[0]};
  int64_t cost = 10000 + fold->length * MIN(fold->inner * fold->size, FOLD_BYTES) * 30;
  return parallel_for(fold->outer * strips_of(fold), cost, fold_strips, &run);
}

/* Reduces the adjacent axes from `start` up to `stop` of a dense array. */
static Array plan_fold(Planner *p, const Body *body, Array x, int start, int stop, const Array *initial) {
  Ints shape = x.type.shape;
  Fold *fold = NEW(p->arena, Fold);
  *fold = (Fold){body,
                 NULL,
                 ints_product(ints_range(shape, 0, start)),
                 ints_product(ints_range(shape, start, stop)),
                 ints_product(ints_range(shape, stop, shape.count)),
                 (int64_t)dtype_size(x.type.dtype),
                 initial != NULL};
  if (fold->inner == 1 && fold->length <= FOLD_BYTES) fold->row_kernel = row_kernel(body->op, x.type.dtype);
  Dims kept = dims_from(ints_range(shape, 0, start));
  dims_append(&kept, ints_range(shape, stop, shape.count));
  return step_compute(p, run_fold, fold, initial ? 2 : 1, (Array[]){x, initial ? *initial : x},
                      (Type){x.type.dtype, VIEW(kept)});
}

Array array_reduce(Planner *p, const Body *body, Array x, Ints axes, Array initial) {
  x = array_dense(p, x);
  for (int end = axes.count; end > 0;) {
    int first = end - 1;
    while (first > 0 && axes.at[first - 1] == axes.at[first] - 1) first--;
    x = plan_fold(p, body, x, (int)axes.at[first], (int)axes.at[end - 1] + 1, first == 0 ? &initial : NULL);
    end = first;
  }
  return x;
}

static bool should_fold(const Node *node) {
  Op op = OP_COUNT;
  if (!region_is_binary_op(node->regions.at[0], &op) || !op_is(op, OP_COMMUTES)) return false;
  int64_t results = elements_of(result(node, 0));
  int64_t length = elements_of(operand(node, 0)) / results;
  return length > SHORT_ROW || (length > 1 && results < SHORT_ROW);
}

Status plan_reduce(Planner *p, const Node *node) {
  Ints axes = node_ints(node, ATTR_AXES);
  if (should_fold(node)) {
    Body *body = NEW(p->arena, Body);
    TRY(body_compile(p->arena, node->regions.at[0], body));
    Array x = array_convert(p, dense_of(p, operand(node, 0)), dtype_of(result(node, 0)));
    define(p, result(node, 0), array_reduce(p, body, x, axes, reduction_initial(p, node, 0)));
    return OK;
  }
  Op extreme = OP_COUNT;
  if (is_argmax(p, node, &extreme)) return plan_argmax(p, node, extreme);
  Dims order = dims_other_axes(rank_of(operand(node, 0)), axes);
  dims_append(&order, axes);
  Array *inputs = NEW_ARRAY(p->arena, Array, node->results.count);
  for (int i = 0; i < node->results.count; i++)
    inputs[i] = array_transpose(p, reduction_input(p, node, i), VIEW(order));
  return plan_sweep(p, node, inputs, NULL);
}
