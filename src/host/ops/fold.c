/* Pairwise reductions by one commutative op. */
#include "host/ops/fold.h"

#include "base/parallel.h"
#include "host/elementwise/approximations.h"

enum {
  FOLD_BYTES = 4096, /* of the running totals */
  LONGEST_RUN = 32,  /* of rows that are combined one after another */
  LONGEST_ROW = STREAM_BYTES / sizeof(double),
  LANES_OF_TOTALS = 8,
  ACCUMULATORS = 4 * LANES_OF_TOTALS,
  LARGE_FOLD = 1 << 17, /* elements; worth cutting into parts for the threads */
  MOST_PARTS = 32,
};

/* Reduces one row of at most LONGEST_ROW elements, and at least one. */
typedef void (*RowKernel)(void *total, const void *row, int64_t n);

#define PLUS(x, y) ((x) + (y))

/* Four vectors of totals hide the latency of the op. */
#define DEFINE_ROW_KERNEL(name, T, COMBINE, neutral)                                                                 \
  VECTORIZED(name, (void *total, const void *row, int64_t n), (total, row, n)) {                                     \
    const T *x = row;                                                                                                \
    T sums[4][LANES_OF_TOTALS];                                                                                      \
    T sum = neutral;                                                                                                 \
    int64_t done = n / ACCUMULATORS * ACCUMULATORS;                                                                  \
    if (done) {                                                                                                      \
      UNROLLED for (int v = 0; v < 4; v++) {                                                                         \
        for (int i = 0; i < LANES_OF_TOTALS; i++) sums[v][i] = neutral;                                              \
      }                                                                                                              \
      for (const T *next = x; next < x + done; next += ACCUMULATORS) {                                               \
        UNROLLED for (int v = 0; v < 4; v++) {                                                                       \
          for (int i = 0; i < LANES_OF_TOTALS; i++) sums[v][i] = COMBINE(sums[v][i], next[v * LANES_OF_TOTALS + i]); \
        }                                                                                                            \
      }                                                                                                              \
      T *s = sums[0];                                                                                                \
      for (int i = 0; i < LANES_OF_TOTALS; i++)                                                                      \
        s[i] = COMBINE(COMBINE(s[i], sums[1][i]), COMBINE(sums[2][i], sums[3][i]));                                  \
      for (int i = 0; i < 4; i++) s[i] = COMBINE(s[i], s[i + 4]);                                                    \
      sum = COMBINE(COMBINE(s[0], s[2]), COMBINE(s[1], s[3]));                                                       \
    }                                                                                                                \
    for (; done < n; done++) sum = COMBINE(sum, x[done]);                                                            \
    *(T *)total = sum;                                                                                               \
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

/* Reduces the middle axis of [outer, length, inner]. The step's inputs are the stream's, then any initial value. */
typedef struct {
  const Body *body;
  StreamPlan x;
  int64_t outer, length, inner;
  int64_t size;
  int64_t strip, strips; /* `inner` is cut into strips that fit the totals */
  RowKernel row_kernel;
  bool has_initial;
} Fold;

typedef struct {
  const Fold *fold;
  void *const *inputs;
  char *out;
} FoldRun;

typedef struct {
  BodyRun body;
  Stream x;
} Folder;

/* Combines `rows` rows of `n` elements, which lie `pitch` elements apart. */
static void fold_rows(Folder *f, char *totals, int64_t start, int64_t rows, int64_t pitch, int64_t n) {
  if (rows > LONGEST_RUN) {
    alignas(64) char others[FOLD_BYTES];
    fold_rows(f, totals, start, rows / 2, pitch, n);
    fold_rows(f, others, start + rows / 2 * pitch, rows - rows / 2, pitch, n);
    body_combine(&f->body, n, totals, totals, others);
    return;
  }
  memcpy(totals, stream_read(&f->x, start, n), (size_t)(n * f->x.size));
  for (int64_t row = 1; row < rows; row++) {
    body_combine(&f->body, n, totals, totals, stream_read(&f->x, start + row * pitch, n));
  }
}

/* Narrow rows are taken many at a time, as one wide row, which is then folded in halves. */
static void fold_narrow_rows(const Fold *fold, Folder *f, char *out, int64_t start) {
  alignas(64) char totals[FOLD_BYTES];
  int64_t inner = fold->inner;
  int64_t group = MIN(fold->strip / inner, fold->length / 2);
  int64_t left_over = fold->length % group * inner;
  fold_rows(f, totals, start, fold->length / group, group * inner, group * inner);
  if (left_over) {
    body_combine(&f->body, left_over, totals, totals,
                 stream_read(&f->x, start + fold->length * inner - left_over, left_over));
  }
  for (; group > 1; group -= group / 2) {
    body_combine(&f->body, group / 2 * inner, totals, totals, totals + (group - group / 2) * inner * fold->size);
  }
  memcpy(out, totals, (size_t)(inner * fold->size));
}

static void apply_initial(const Fold *fold, Folder *f, const void *initial, char *out, int64_t n) {
  alignas(64) char initials[FOLD_BYTES];
  fill_row(initials, initial, MIN(n, fold->strip), fold->size);
  for (int64_t done = 0; done < n; done += fold->strip) {
    char *totals = out + done * fold->size;
    body_combine(&f->body, MIN(n - done, fold->strip), totals, initials, totals);
  }
}

/* An item is one strip of one outer index. */
static void fold_items(const FoldRun *run, Folder *f, int64_t first_item, int64_t end_item) {
  const Fold *fold = run->fold;
  int64_t outer = first_item / fold->strips;
  int64_t column = first_item % fold->strips * fold->strip;
  char *first = run->out + (outer * fold->inner + column) * fold->size;
  int64_t done = 0;
  for (int64_t item = first_item; item < end_item; item++) {
    int64_t start = outer * fold->length * fold->inner + column;
    int64_t width = MIN(fold->inner - column, fold->strip);
    char *out = first + done * fold->size;
    if (fold->row_kernel) {
      fold->row_kernel(out, stream_read(&f->x, start, fold->length), fold->length);
    } else if (fold->length > LONGEST_RUN && fold->inner <= fold->strip / 2) {
      fold_narrow_rows(fold, f, out, start);
    } else {
      fold_rows(f, out, start, fold->length, fold->inner, width);
    }
    done += width;
    column += width;
    if (column >= fold->inner) {
      column = 0;
      outer++;
    }
  }
  if (fold->has_initial) apply_initial(fold, f, run->inputs[fold->x.inputs.count], first, done);
}

static Status fold_share(const void *context, int64_t first_item, int64_t end_item) {
  const FoldRun *run = context;
  Folder f;
  TRY(stream_open(&f.x, &run->fold->x, run->inputs, /*reads_ahead=*/run->fold->strips == 1));
  Status status = body_open(&f.body, run->fold->body, BLOCK);
  if (!status) fold_items(run, &f, first_item, end_item);
  stream_close(&f.x);
  return status ? status : body_close(&f.body);
}

static Status run_fold(const void *plan, void *const *inputs, void *const *outputs) {
  const Fold *fold = plan;
  int64_t cost = 10000 + fold->length * MIN(fold->inner, fold->strip) * (fold->x.fusion ? 400 : 100);
  return parallel_for(fold->outer * fold->strips, cost, fold_share, &(FoldRun){fold, inputs, outputs[0]});
}

/* Into how many equal parts to cut a long axis that would otherwise be one thread's work. */
static int64_t count_parts(const Fold *fold) {
  if (fold->outer * fold->strips > 1 || fold->length * fold->inner < LARGE_FOLD) return 1;
  int64_t parts = MIN(MOST_PARTS, fold->length / LONGEST_RUN);
  while (fold->length % parts) parts--;
  return parts;
}

/* Returns [outer * inner]. */
static Array fold_middle(Planner *p, const Body *body, StreamPlan x, int64_t outer, int64_t length,
                         const Array *initial) {
  DType dtype = x.type.dtype;
  Fold *fold = NEW(p->arena, Fold);
  *fold = (Fold){body, x, outer, length, type_elements(x.type) / outer / length, (int64_t)dtype_size(dtype)};
  fold->strip = FOLD_BYTES / fold->size;
  fold->strips = (fold->inner + fold->strip - 1) / fold->strip;
  int64_t parts = count_parts(fold);
  fold->outer *= parts;
  fold->length /= parts;
  fold->has_initial = initial && parts == 1;
  if (fold->inner == 1 && fold->length <= LONGEST_ROW) fold->row_kernel = row_kernel(body->op, dtype);
  Step *step = step_add(p, run_fold, fold);
  FOR_EACH (input, x.inputs) step_read(p, step, input);
  if (initial && parts == 1) step_read(p, step, *initial);
  Array totals = step_write(p, step, (Type){dtype, INTS(fold->outer * fold->inner)});
  return parts == 1 ? totals : fold_middle(p, body, stream_of_array(p, totals), 1, parts, initial);
}

/* Each run of adjacent axes is one pass, the last run first. */
Array plan_fold(Planner *p, const Body *body, StreamPlan x, Ints axes, Array initial) {
  Ints shape = x.type.shape;
  for (int end = axes.count; end > 0;) {
    int first = end - 1;
    while (first > 0 && axes.at[first - 1] == axes.at[first] - 1) first--;
    int64_t outer = ints_product(ints_range(shape, 0, (int)axes.at[first]));
    int64_t length = ints_product(ints_range(shape, (int)axes.at[first], (int)axes.at[end - 1] + 1));
    x = stream_of_array(p, fold_middle(p, body, x, outer, length, first == 0 ? &initial : NULL));
    end = first;
  }
  Dims kept_axes = dims_other_axes(shape.count, axes);
  Dims kept = dims_pick(shape, VIEW(kept_axes));
  return array_reshape(p, x.inputs.at[0], VIEW(kept));
}
