/* Matrix products, by OpenBLAS or by plain loops. */
#include "host/gemm.h"

#include <limits.h>

#include "base/cpu.h"

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 }; /* CBLAS's enumerations */
enum { SMALLEST_FOR_BLAS = 512 };                        /* multiply-adds */

/* How BLAS is told of a matrix. */
typedef struct {
  int order, leading;
} BlasLayout;

static bool find_layout(int64_t rows, int64_t columns, MatrixStrides strides, BlasLayout *layout) {
  bool by_rows = (strides.column == 1 || columns == 1) && (strides.row >= columns || rows == 1);
  bool by_columns = (strides.row == 1 || rows == 1) && (strides.column >= rows || columns == 1);
  if (by_rows && columns == 1 && strides.row == 1) by_rows = false; /* the long way is the quick one */
  int64_t leading = by_rows ? MAX(strides.row, columns) : MAX(strides.column, rows);
  *layout = (BlasLayout){by_rows ? AS_IS : TRANSPOSED, (int)MIN(leading, INT_MAX)};
  return (by_rows || by_columns) && MAX(leading, MAX(rows, columns)) <= INT_MAX;
}

bool gemm_takes(int64_t rows, int64_t columns, MatrixStrides strides) {
  BlasLayout layout;
  return find_layout(rows, columns, strides, &layout);
}

/* ---- Plain loops. Integers are unsigned, so that they wrap. */

#define DEFINE_LOOPS(t, T, Wide, PLUS)                                                                           \
  VECTORIZED(loops_##t, (const Gemm *g, void *c, const void *a, const void *b), (g, c, a, b)) {                  \
    int64_t n = g->n;                                                                                            \
    int64_t depth = g->k;                                                                                        \
    for (int64_t i = 0; i < g->m; i++) {                                                                         \
      T *out = (T *)c + i * g->c_row;                                                                            \
      const T *left = (const T *)a + i * g->a.row;                                                               \
      const T *right = b;                                                                                        \
      if (g->b.column == 1 && n > 1) {                                                                           \
        for (int64_t k = 0; k < depth; k++) {                                                                    \
          Wide scale = left[k * g->a.column];                                                                    \
          const T *row = right + k * g->b.row;                                                                   \
          for (int64_t j = 0; j < n; j++) out[j] = (T)(out[j] PLUS scale * row[j]);                              \
        }                                                                                                        \
        continue;                                                                                                \
      }                                                                                                          \
      for (int64_t j = 0; j < n; j++) {                                                                          \
        Wide sum = out[j];                                                                                       \
        const T *column = right + j * g->b.column;                                                               \
        if (g->a.column == 1 && g->b.row == 1) { /* the same loop, but one that vectorizes */                    \
          for (int64_t k = 0; k < depth; k++) sum = sum PLUS(Wide) left[k] * column[k];                          \
        } else {                                                                                                 \
          for (int64_t k = 0; k < depth; k++) sum = sum PLUS(Wide) left[k * g->a.column] * column[k * g->b.row]; \
        }                                                                                                        \
        out[j] = (T)sum;                                                                                         \
      }                                                                                                          \
    }                                                                                                            \
  }

DEFINE_LOOPS(boolean, uint8_t, uint32_t, |)
DEFINE_LOOPS(8, uint8_t, uint32_t, +)
DEFINE_LOOPS(16, uint16_t, uint32_t, +)
DEFINE_LOOPS(32, uint32_t, uint32_t, +)
DEFINE_LOOPS(64, uint64_t, uint64_t, +)
DEFINE_LOOPS(f32, float, float, +)
DEFINE_LOOPS(f64, double, double, +)
DEFINE_LOOPS(c64, float _Complex, float _Complex, +)
DEFINE_LOOPS(c128, double _Complex, double _Complex, +)

/* ---- BLAS. Real routines take their scalars by value, and complex ones by address. */

typedef struct {
  BlasLayout layout;
  int rows, columns; /* as stored */
  const void *matrix, *x;
  int x_stride, y_stride;
} MatrixTimesVector;

#define DEFINE_BLAS(t, T, Scalar, pass)                                                                                \
  static void gemm_##t(const Gemm *g, void *c, const void *a, const void *b, const BlasLayout *layouts, bool add) {    \
    typedef void Routine(int, int, int, int, int, int, Scalar, const void *, int, const void *, int, Scalar, void *,   \
                         int);                                                                                         \
    T one = 1;                                                                                                         \
    T beta = add;                                                                                                      \
    ((Routine *)g->blas_gemm)(ROW_MAJOR, layouts[0].order, layouts[1].order, (int)g->m, (int)g->n, (int)g->k,          \
                              pass one, a, layouts[0].leading, b, layouts[1].leading, pass beta, c, (int)g->c_row);    \
  }                                                                                                                    \
  static void gemv_##t(const Gemm *g, void *y, MatrixTimesVector v) {                                                  \
    typedef void Routine(int, int, int, int, Scalar, const void *, int, const void *, int, Scalar, void *, int);       \
    T one = 1;                                                                                                         \
    ((Routine *)g->blas_gemv)(ROW_MAJOR, v.layout.order, v.rows, v.columns, pass one, v.matrix, v.layout.leading, v.x, \
                              v.x_stride, pass one, y, v.y_stride);                                                    \
  }

DEFINE_BLAS(f32, float, float, +)
DEFINE_BLAS(f64, double, double, +)
DEFINE_BLAS(c64, float _Complex, const void *, &)
DEFINE_BLAS(c128, double _Complex, const void *, &)

static const struct {
  void (*loops)(const Gemm *g, void *c, const void *a, const void *b); /* adds to c */
  void (*gemm)(const Gemm *g, void *c, const void *a, const void *b, const BlasLayout *layouts, bool add);
  void (*gemv)(const Gemm *g, void *y, MatrixTimesVector v); /* adds to y */
  const char *gemm_name, *gemv_name;
} ROUTINES[DTYPE_COUNT] = {
    [DT_BOOL] = {loops_boolean},
    [DT_I8] = {loops_8},
    [DT_U8] = {loops_8},
    [DT_I16] = {loops_16},
    [DT_U16] = {loops_16},
    [DT_I32] = {loops_32},
    [DT_U32] = {loops_32},
    [DT_I64] = {loops_64},
    [DT_U64] = {loops_64},
    [DT_F32] = {loops_f32, gemm_f32, gemv_f32, "cblas_sgemm", "cblas_sgemv"},
    [DT_F64] = {loops_f64, gemm_f64, gemv_f64, "cblas_dgemm", "cblas_dgemv"},
    [DT_C64] = {loops_c64, gemm_c64, gemv_c64, "cblas_cgemm", "cblas_cgemv"},
    [DT_C128] = {loops_c128, gemm_c128, gemv_c128, "cblas_zgemm", "cblas_zgemv"},
};

static double multiply_adds(const Gemm *g) {
  return (double)g->m * (double)g->n * (double)g->k;
}

void gemm_prepare(Gemm *g) {
  if (!ROUTINES[g->dtype].gemm || multiply_adds(g) < SMALLEST_FOR_BLAS || g->c_row > INT_MAX) return;
  if (!gemm_takes(g->m, g->k, g->a) || !gemm_takes(g->k, g->n, g->b)) return;
  /* Without OpenBLAS, the loops give the same answer. */
  status_destroy(blas_find(ROUTINES[g->dtype].gemv_name, &g->blas_gemv));
  if (g->blas_gemv) status_destroy(blas_find(ROUTINES[g->dtype].gemm_name, &g->blas_gemm));
}

int64_t gemm_cost(const Gemm *g) {
  double reading = (double)g->k * (double)(g->m + g->n) * 200;
  return (int64_t)MIN(multiply_adds(g) * (g->blas_gemm ? 25 : 300) + reading + 20000, 1e15);
}

/* y = matrix . x, for a matrix of `rows` by `columns`. */
static MatrixTimesVector times_vector(const void *matrix, int64_t rows, int64_t columns, MatrixStrides strides,
                                      const void *x, int64_t x_stride, int64_t y_stride) {
  MatrixTimesVector v = {.matrix = matrix, .x = x, .x_stride = (int)MAX(x_stride, 1), .y_stride = (int)y_stride};
  find_layout(rows, columns, strides, &v.layout);
  v.rows = (int)(v.layout.order == AS_IS ? rows : columns);
  v.columns = (int)(v.layout.order == AS_IS ? columns : rows);
  return v;
}

void gemm_run(const Gemm *g, void *c, const void *a, const void *b, bool accumulate) {
  if (g->blas_gemm && g->m > 1 && g->n > 1) {
    BlasLayout layouts[2];
    find_layout(g->m, g->k, g->a, &layouts[0]);
    find_layout(g->k, g->n, g->b, &layouts[1]);
    ROUTINES[g->dtype].gemm(g, c, a, b, layouts, accumulate);
    return;
  }
  size_t size = dtype_size(g->dtype);
  for (int64_t i = 0; i < g->m && !accumulate; i++)
    memset((char *)c + (size_t)(i * g->c_row) * size, 0, (size_t)g->n * size);
  if (!g->blas_gemm) {
    ROUTINES[g->dtype].loops(g, c, a, b);
  } else if (g->m == 1) {
    MatrixStrides flipped = {g->b.column, g->b.row};
    ROUTINES[g->dtype].gemv(g, c, times_vector(b, g->n, g->k, flipped, a, g->a.column, 1));
  } else {
    ROUTINES[g->dtype].gemv(g, c, times_vector(a, g->m, g->k, g->a, b, g->b.row, g->c_row));
  }
}
