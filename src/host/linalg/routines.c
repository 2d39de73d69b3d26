/* The LAPACK routines, each under the names and with the results that JAX's lowering rules expect. */
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "host/linalg/lapack.h"

/* The arguments of a Fortran call, where the problem is called `x`. */
#define CALL(...) FORTRAN(x->functions[0], __VA_ARGS__)
#define FLAG(index) &x->flags[index]
#define VECTOR(index) x->array[index]
#define MATRIX(index) x->array[index], &x->stride[index]
#define WORK x->work, &x->work_size

enum { NOT_FINITE = -4 }; /* LAPACK's status for such a matrix, where it checks */

/* ---- Elements. A complex number is two parts, and a real one is one. */

static size_t parts_in(const Problem *x, size_t elements) {
  return x->is_complex ? 2 * elements : elements;
}

static bool is_single(const Problem *x) {
  return dtype_real_part(x->dtype) == DT_F32;
}

static double part(const Problem *x, const void *array, size_t index) {
  return is_single(x) ? ((const float *)array)[index] : ((const double *)array)[index];
}

static void set_part(const Problem *x, void *array, size_t index, double value) {
  if (is_single(x)) {
    ((float *)array)[index] = (float)value;
  } else {
    ((double *)array)[index] = value;
  }
}

static void *element_at(const Problem *x, void *array, size_t index) {
  return (char *)array + index * dtype_size(x->dtype);
}

bool lapack_has_finite_input(const Problem *x) {
  size_t count = x->work_size < 0 ? 0 : parts_in(x, (size_t)x->m * (size_t)x->n);
  for (size_t i = 0; i < count; i++) {
    if (!isfinite(part(x, x->array[0], i))) return false;
  }
  return true;
}

/* Sets the status if the first operand holds NaN or infinity, on which the iterations might never end. */
static bool refuses_input(Problem *x) {
  if (!lapack_has_finite_input(x)) x->info = NOT_FINITE;
  return x->info;
}

/* SciPy's build prints a complaint about NaN and infinity, so those go to our own. */
static BlasFunction as_on_cpu_if_finite(const Problem *x) {
  return lapack_has_finite_input(x) ? x->as_on_cpu : x->functions[0];
}

static bool need_work(Problem *x, double reals, double ints) {
  if (MAX(reals, ints) >= INT_MAX) return false;
  x->real_work_size = MAX((int)reals, 1);
  x->int_work_size = MAX((int)ints, 1);
  return true;
}

/* ---- Factoring and solving */

static void potrf(Problem *x) {
  CALL(FLAG(0), &x->n, MATRIX(0), &x->info);
}

/* The op has no status: a matrix that is not positive definite gives NaN. The other triangle is unspecified. */
static void cholesky(Problem *x) {
  potrf(x);
  size_t n = (size_t)x->n;
  for (size_t i = 0; x->info && i < parts_in(x, n * n); i++) set_part(x, x->array[0], i, NAN);
}

static bool prepare_side(Problem *x) {
  return x->k == (x->flags[0] == 'L' ? x->m : x->n);
}

static void trsm(Problem *x) {
  set_part(x, x->work, 0, 1);
  CALL(FLAG(0), FLAG(1), FLAG(2), FLAG(3), &x->m, &x->n, x->work, MATRIX(0), MATRIX(1));
}

static void getrf(Problem *x) {
  CALL(&x->m, &x->n, MATRIX(0), VECTOR(2), &x->info);
}

/* JAX pads the subdiagonal at its start. */
static void gtsv(Problem *x) {
  CALL(&x->m, &x->n, element_at(x, VECTOR(0), 1), VECTOR(1), VECTOR(2), MATRIX(3), &x->info);
}

static double magnitude(const Problem *x, const void *array, size_t index) {
  return x->is_complex ? hypot(part(x, array, 2 * index), part(x, array, 2 * index + 1)) : fabs(part(x, array, index));
}

static bool prepare_perturbed(Problem *x) {
  x->work_size = x->m;
  return need_work(x, 0, x->m);
}

/* Inverse iteration solves singular systems on purpose. A pivot that would overflow the solution is replaced by one
 * of the size of a rounding error. */
static void solve_perturbed(Problem *x) {
  void *subdiagonal = element_at(x, VECTOR(0), 1);
  size_t m = (size_t)x->m;
  CALL(&x->m, subdiagonal, VECTOR(1), VECTOR(2), x->work, x->int_work, &x->info);
  double largest = 0;
  for (size_t i = 0; i < m; i++) largest = fmax(largest, magnitude(x, VECTOR(1), i));
  for (size_t i = 0; i + 1 < m; i++) largest = fmax(largest, magnitude(x, VECTOR(2), i));
  double tiny = is_single(x) ? FLT_MIN : DBL_MIN;
  double rounding = fmax(largest * (is_single(x) ? FLT_EPSILON : DBL_EPSILON), tiny);
  for (size_t i = 0; i < m; i++) {
    if (magnitude(x, VECTOR(1), i) < fmax(largest * sqrt(tiny), tiny)) {
      set_part(x, VECTOR(1), parts_in(x, i), copysign(rounding, part(x, VECTOR(1), parts_in(x, i))));
    }
  }
  FORTRAN(x->functions[1], "N", &x->m, &x->n, subdiagonal, VECTOR(1), VECTOR(2), x->work, x->int_work, MATRIX(3),
          &x->info);
}

/* ---- Householder reflections */

static void geqrf(Problem *x) {
  CALL(&x->m, &x->n, MATRIX(0), VECTOR(2), WORK, &x->info);
}

static bool prepare_geqp3(Problem *x) {
  return need_work(x, 2.0 * x->n, 0);
}

static void geqp3(Problem *x) {
  if (x->is_complex) {
    CALL(&x->m, &x->n, MATRIX(0), VECTOR(1), VECTOR(4), WORK, x->real_work, &x->info);
  } else {
    CALL(&x->m, &x->n, MATRIX(0), VECTOR(1), VECTOR(4), WORK, &x->info);
  }
}

static bool prepare_orgqr(Problem *x) {
  return x->m >= x->n && x->n >= x->k;
}

static void orgqr(Problem *x) {
  CALL(&x->m, &x->n, &x->k, MATRIX(0), VECTOR(1), WORK, &x->info);
}

/* The reflectors are the first j of the l columns of a matrix with k rows. */
static bool prepare_ormqr(Problem *x) {
  if (x->is_complex && x->flags[1] == 'T') x->flags[1] = 'C';
  return prepare_side(x) && x->j <= MIN(x->k, x->l);
}

static void ormqr(Problem *x) {
  CALL(FLAG(0), FLAG(1), &x->m, &x->n, &x->j, MATRIX(0), VECTOR(1), MATRIX(2), WORK, &x->info);
}

static void gehrd(Problem *x) {
  CALL(&x->n, &(int){1}, &x->n, MATRIX(0), VECTOR(2), WORK, &x->info);
}

static void sytrd(Problem *x) {
  CALL(FLAG(0), &x->n, MATRIX(0), VECTOR(2), VECTOR(3), VECTOR(4), WORK, &x->info);
}

/* ---- Eigenvalues */

static bool prepare_syevd(Problem *x) {
  double n = x->n;
  return need_work(x, x->is_complex ? 1 + 5 * n + 2 * n * n : 0, 3 + 5 * n) && 1 + 6 * n + 2 * n * n < INT_MAX;
}

static void syevd(Problem *x) {
  BlasFunction function = as_on_cpu_if_finite(x);
  if (x->is_complex) {
    FORTRAN(function, FLAG(0), FLAG(1), &x->n, MATRIX(0), VECTOR(2), WORK, x->real_work, &x->real_work_size,
            x->int_work, &x->int_work_size, &x->info);
  } else {
    FORTRAN(function, FLAG(0), FLAG(1), &x->n, MATRIX(0), VECTOR(2), WORK, x->int_work, &x->int_work_size, &x->info);
  }
}

static bool prepare_geev(Problem *x) {
  int left = x->is_complex ? 2 : 3;
  x->is_unused[left] = x->flags[0] == 'N';
  x->is_unused[left + 1] = x->flags[1] == 'N';
  return need_work(x, x->is_complex ? 2.0 * x->n : 2.0 * x->n * x->n, 0);
}

/* The vectors of a conjugate pair of eigenvalues come as two real columns: the real parts, then the imaginary. */
static void unpack_eigenvectors(const Problem *x, const void *packed, void *vectors) {
  size_t n = (size_t)x->n;
  for (size_t column = 0; column < n; column++) {
    bool is_pair = column + 1 < n && part(x, VECTOR(2), column) != 0;
    for (size_t i = column * n; i < (column + 1) * n; i++) {
      set_part(x, vectors, 2 * i, part(x, packed, i));
      set_part(x, vectors, 2 * i + 1, is_pair ? part(x, packed, i + n) : 0);
      if (!is_pair) continue;
      set_part(x, vectors, 2 * (i + n), part(x, packed, i));
      set_part(x, vectors, 2 * (i + n) + 1, -part(x, packed, i + n));
    }
    if (is_pair) column++;
  }
}

static void real_geev(Problem *x) {
  if (refuses_input(x)) return;
  bool is_query = x->work_size < 0;
  void *packed[2] = {x->real_work, element_at(x, x->real_work, is_query ? 0 : (size_t)x->n * (size_t)x->n)};
  FORTRAN(x->as_on_cpu, FLAG(0), FLAG(1), &x->n, MATRIX(0), VECTOR(1), VECTOR(2), packed[0], &x->stride[0], packed[1],
          &x->stride[0], WORK, &x->info);
  for (int side = 0; side < 2 && !is_query; side++) {
    if (x->flags[side] == 'V') unpack_eigenvectors(x, packed[side], VECTOR(3 + side));
  }
}

static void complex_geev(Problem *x) {
  if (refuses_input(x)) return;
  FORTRAN(x->as_on_cpu, FLAG(0), FLAG(1), &x->n, MATRIX(0), VECTOR(1), MATRIX(2), MATRIX(3), WORK, x->real_work,
          &x->info);
}

static bool prepare_gees(Problem *x) {
  x->is_unused[2] = x->flags[0] == 'N';
  return need_work(x, x->n, x->n);
}

/* Nothing is sorted, so the function that selects eigenvalues, here `x`, is never called. */
static void gees(Problem *x) {
  BlasFunction function = as_on_cpu_if_finite(x);
  if (x->is_complex) {
    FORTRAN(function, FLAG(0), FLAG(1), x, &x->n, MATRIX(0), VECTOR(4), VECTOR(3), MATRIX(2), WORK, x->real_work,
            x->int_work, &x->info);
  } else {
    FORTRAN(function, FLAG(0), FLAG(1), x, &x->n, MATRIX(0), VECTOR(5), VECTOR(3), VECTOR(4), MATRIX(2), WORK,
            x->int_work, &x->info);
  }
}

/* ---- Singular values */

static bool prepare_svd(Problem *x) {
  char mode = x->flags[0];
  double p = x->p;
  double longer = MAX(x->m, x->n);
  double reals = p * (mode == 'N' ? 7 : fmax(5 * p + 7, 2 * longer + 2 * p + 1));
  x->is_unused[1] = true;
  x->is_unused[3] = x->is_unused[4] = mode == 'N';
  int u_columns = mode == 'A' ? x->m : x->p;
  int vt_rows = mode == 'A' ? x->n : x->p;
  if (mode != 'N' && (x->k != u_columns || x->l != vt_rows)) return false;
  return need_work(x, x->is_complex ? reals : 0, 8 * p);
}

static void gesdd(Problem *x) {
  if (refuses_input(x)) return;
  if (x->is_complex) {
    CALL(FLAG(0), &x->m, &x->n, MATRIX(0), VECTOR(2), MATRIX(3), MATRIX(4), WORK, x->real_work, x->int_work, &x->info);
  } else {
    CALL(FLAG(0), &x->m, &x->n, MATRIX(0), VECTOR(2), MATRIX(3), MATRIX(4), WORK, x->int_work, &x->info);
  }
}

static void gesvd(Problem *x) {
  if (refuses_input(x)) return;
  if (x->is_complex) {
    CALL(FLAG(0), FLAG(0), &x->m, &x->n, MATRIX(0), VECTOR(2), MATRIX(3), MATRIX(4), WORK, x->real_work, &x->info);
  } else {
    CALL(FLAG(0), FLAG(0), &x->m, &x->n, MATRIX(0), VECTOR(2), MATRIX(3), MATRIX(4), WORK, &x->info);
  }
}

/* ---- The table */

// clang-format off
#define BOTH(name) {name, name}
#define ASKS .asks_for_work = true
#define FOLLOWS_CPU .follows_cpu = true
#define UPLO {"uplo", "UL"}

static const LapackRoutine CHOLESKY = {BOTH("potrf"), "Tnn > 0", cholesky, .flags = {{"lower", "UL"}}};
static const LapackRoutine TRIANGULAR_SOLVE = {BOTH("trsm"), "Tkk Tmn > 1", trsm, prepare_side,
    .flags = {{"left_side", "RL"}, {"lower", "UL"}, {"transpose", "NTC"}, {"unit_diagonal", "NU"}}};
static const LapackRoutine PERTURBED_SOLVE = {BOTH("gttrf"), "Tm Tm Tm Tmn > 3", solve_perturbed, prepare_perturbed,
    .second_name = "gttrs"};
static const LapackRoutine GEQRF = {BOTH("geqrf"), "Tmn > 0 Tp", geqrf, ASKS};
static const LapackRoutine ORGQR = {{"orgqr", "ungqr"}, "Tmn Tk > 0", orgqr, prepare_orgqr, ASKS};

/* The target of each is lapack_<type letter><name>_ffi. */
static const LapackRoutine *const FFI_ROUTINES[] = {
    &GEQRF,
    &ORGQR,
    &(const LapackRoutine){BOTH("potrf"), "Tnn > 0 S", potrf, .flags = {UPLO}},
    &(const LapackRoutine){BOTH("trsm"), "Tkk Tmn > 1", trsm, prepare_side,
        .flags = {{"side", "RL"}, UPLO, {"trans_x", "NTC"}, {"diag", "NU"}}},
    &(const LapackRoutine){BOTH("getrf"), "Tmn > 0 Ip S", getrf},
    &(const LapackRoutine){BOTH("gtsv"), "Tm Tm Tm Tmn > 0 1 2 3 S", gtsv},
    &(const LapackRoutine){BOTH("geqp3"), "Tmn In > 0 1 Tp", geqp3, prepare_geqp3, ASKS},
    &(const LapackRoutine){{"ormqr", "unmqr"}, "Tkl Tj Tmn > 2", ormqr, prepare_ormqr, ASKS,
        .flags = {{"left", "RL"}, {"transpose", "NT"}}},
    &(const LapackRoutine){BOTH("gehrd"), "Tnn > 0 Tq S", gehrd, ASKS},
    &(const LapackRoutine){{"sytrd", "hetrd"}, "Tnn > 0 Rn Rq Tq S", sytrd, ASKS, .flags = {UPLO}},
    &(const LapackRoutine){{"syevd", "heevd"}, "Tnn > 0 Rn S", syevd, prepare_syevd, ASKS, FOLLOWS_CPU,
        .flags = {{"mode", "NV"}, UPLO}},
    &(const LapackRoutine){{"geev", NULL}, "Tnn > Tn Tn Cnn Cnn S", real_geev, prepare_geev, ASKS, FOLLOWS_CPU,
        .flags = {{"compute_left", "NV"}, {"compute_right", "NV"}}},
    &(const LapackRoutine){{NULL, "geev"}, "Tnn > Tn Tnn Tnn S", complex_geev, prepare_geev, ASKS, FOLLOWS_CPU,
        .flags = {{"compute_left", "NV"}, {"compute_right", "NV"}}},
    &(const LapackRoutine){{"gees", NULL}, "Tnn > 0 Tnn Tn Tn I S", gees, prepare_gees, ASKS, FOLLOWS_CPU,
        .flags = {{"mode", "NV"}, {"sort", "N"}}},
    &(const LapackRoutine){{NULL, "gees"}, "Tnn > 0 Tnn Tn I S", gees, prepare_gees, ASKS, FOLLOWS_CPU,
        .flags = {{"mode", "NV"}, {"sort", "N"}}},
    &(const LapackRoutine){BOTH("gesdd"), "Tmn > 0 Rp Tmk Tln S", gesdd, prepare_svd, ASKS, .flags = {{"mode", "NSA"}}},
    &(const LapackRoutine){BOTH("gesvd"), "Tmn > 0 Rp Tmk Tln S", gesvd, prepare_svd, ASKS, .flags = {{"mode", "NSA"}}},
};
// clang-format on

const LapackRoutine *lapack_find(const Node *node) {
  if (node->op == OP_CHOLESKY) return &CHOLESKY;
  if (node->op == OP_TRIANGULAR_SOLVE) return &TRIANGULAR_SOLVE;
  if (!node->operands.count) return NULL;
  const char *target = node_string(node, ATTR_TARGET);
  if (strcmp(target, "Qr") == 0) return &GEQRF;
  if (strcmp(target, "ProductOfElementaryHouseholderReflectors") == 0) return &ORGQR;
  if (strcmp(target, "tridiagonal_solve_perturbed_ffi") == 0) return &PERTURBED_SOLVE;
  DType dtype = dtype_of(operand(node, 0));
  for (int i = 0; i < COUNT_OF(FFI_ROUTINES); i++) {
    const char *name = FFI_ROUTINES[i]->names[dtype_kind(dtype) == KIND_COMPLEX ? COMPLEX_NAME : REAL_NAME];
    char expected[32];
    (void)snprintf(expected, sizeof expected, "lapack_%c%s_ffi", lapack_letter(dtype), name ? name : "");
    if (name && strcmp(target, expected) == 0) return FFI_ROUTINES[i];
  }
  return NULL;
}
