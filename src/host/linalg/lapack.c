/* Checks a node against a LAPACK routine's signature, and calls the routine for each matrix of a batch. */
#include "host/linalg/lapack.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/parallel.h"
#include "base/workspace.h"
#include "host/linalg/jaxlib.h"

enum { TILE = 16, UNKNOWN = -1 };

/* An operand or a result, for one problem of the batch. */
typedef struct {
  DType dtype;
  int rows, columns;
  int home; /* the array whose scratch memory it has: itself, or the operand that it replaces */
  bool is_status;
  int rank;
} Matrix;

typedef struct {
  const LapackRoutine *routine;
  Problem problem;            /* without its memory */
  JaxlibKernel jaxlib_kernel; /* may be NULL */
  int64_t batch;
  int operand_count;
  LIST(Matrix) arrays;
} Plan;

char lapack_letter(DType dtype) {
  bool is_double = dtype_real_part(dtype) == DT_F64;
  if (dtype_kind(dtype) == KIND_COMPLEX) return is_double ? 'z' : 'c';
  return is_double ? 'd' : 's';
}

void fortran_call(BlasFunction function, void *const arguments[MOST_FORTRAN_ARGUMENTS]) {
  typedef uintptr_t W;
  typedef void (*Fortran)(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W);
  W a[MOST_FORTRAN_ARGUMENTS];
  for (int i = 0; i < MOST_FORTRAN_ARGUMENTS; i++) a[i] = arguments[i] ? (W)arguments[i] : 1;
  /* In every calling convention that we run on, the caller pops the arguments, so passing too many is harmless. */
  ((Fortran)function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14],
                      a[15], a[16], a[17], 1, 1);
}

/* ---- Running */

ALWAYS_INLINE void transpose_tiles(char *to, const char *from, size_t rows, size_t columns, size_t size) {
  for (size_t first = 0; first < rows; first += TILE) {
    size_t last = MIN(first + TILE, rows);
    for (size_t column = 0; column < columns; column++) {
      for (size_t row = first; row < last; row++) {
        memcpy(to + (column * rows + row) * size, from + (row * columns + column) * size, size);
      }
    }
  }
}

/* Each case has a constant size, so that its copies are single moves. */
static void transpose(void *to, const void *from, int rows, int columns, DType dtype) {
  switch (dtype_size(dtype)) {
    case 4: transpose_tiles(to, from, (size_t)rows, (size_t)columns, 4); break;
    case 8: transpose_tiles(to, from, (size_t)rows, (size_t)columns, 8); break;
    default: transpose_tiles(to, from, (size_t)rows, (size_t)columns, 16); break;
  }
}

static size_t bytes_of(Matrix matrix) {
  return (size_t)matrix.rows * (size_t)matrix.columns * dtype_size(matrix.dtype);
}

/* Hands out aligned, zeroed parts of one allocation. With no `base`, it only adds up their sizes. */
typedef struct {
  char *base;
  size_t used;
} Parts;

static void *take_part(Parts *parts, size_t bytes) {
  void *part = parts->base ? parts->base + parts->used : NULL;
  parts->used += (bytes / BLOB_ALIGNMENT + 1) * BLOB_ALIGNMENT;
  return part;
}

static void lay_out(const Plan *plan, Problem *problem, Parts *parts) {
  size_t size = dtype_size(problem->dtype);
  FOR_EACH (matrix, plan->arrays) {
    size_t bytes = problem->is_unused[matrix_index] && !plan->jaxlib_kernel ? 0 : bytes_of(matrix);
    problem->array[matrix_index] = matrix.home == matrix_index ? take_part(parts, bytes) : problem->array[matrix.home];
  }
  problem->work = take_part(parts, (size_t)MAX(problem->work_size, 1) * size);
  problem->real_work = take_part(parts, (size_t)problem->real_work_size * dtype_size(dtype_real_part(problem->dtype)));
  problem->int_work = take_part(parts, (size_t)problem->int_work_size * sizeof(int));
}

/* The caller gives `*memory` back to the workspace. */
static Status allocate(const Plan *plan, Problem *problem, void **memory, size_t *bytes) {
  Parts parts = {0};
  lay_out(plan, problem, &parts);
  *bytes = parts.used + BLOB_ALIGNMENT;
  *memory = workspace_take(*bytes);
  if (!*memory) return status_error(STATUS_EXHAUSTED, "out of memory for %zu bytes of LAPACK workspace", parts.used);
  memset(*memory, 0, *bytes);
  lay_out(plan, problem, &(Parts){(char *)*memory + (-(uintptr_t)*memory & (BLOB_ALIGNMENT - 1))});
  return OK;
}

typedef struct {
  const Plan *plan;
  void *const *inputs, *const *outputs;
} Job;

static void load_operands(const Job *job, Problem *problem, size_t item) {
  const Plan *plan = job->plan;
  for (int i = 0; i < plan->operand_count; i++) {
    Matrix matrix = plan->arrays.at[i];
    const char *input = (const char *)job->inputs[i] + item * bytes_of(matrix);
    transpose(problem->array[i], input, matrix.rows, matrix.columns, matrix.dtype);
  }
  problem->info = 0;
}

/* Its LAPACK prints a complaint and throws a C++ exception on a bad argument, so what is empty or not finite stays
 * ours. */
static bool solve_in_jaxlib(const Plan *plan, Problem *problem) {
  if (problem->n == 0 || !lapack_has_finite_input(problem)) return false;
  JaxlibCall call = {plan->operand_count, plan->arrays.count - plan->operand_count};
  FOR_EACH (matrix, plan->arrays) {
    void *data = matrix.is_status ? &problem->info : problem->array[matrix_index];
    call.arrays[matrix_index] = (JaxlibArray){matrix.dtype, matrix.rank, {matrix.rows, matrix.columns}, data};
  }
  for (int i = 0; i < MOST_FLAGS && plan->routine->flags[i].name; i++) {
    call.option_names[i] = plan->routine->flags[i].name;
    call.options[i] = problem->flags[i];
    call.option_count++;
  }
  return jaxlib_run(plan->jaxlib_kernel, &call);
}

static void solve_one(const Job *job, Problem *problem, size_t item) {
  const Plan *plan = job->plan;
  bool is_solved = false;
  if (plan->jaxlib_kernel) {
    load_operands(job, problem, item);
    is_solved = solve_in_jaxlib(plan, problem);
  }
  if (!is_solved) {
    load_operands(job, problem, item);
    plan->routine->solve(problem);
  }
  for (int i = plan->operand_count; i < plan->arrays.count; i++) {
    Matrix matrix = plan->arrays.at[i];
    char *output = (char *)job->outputs[i - plan->operand_count] + item * bytes_of(matrix);
    const void *solved = matrix.is_status ? &problem->info : problem->array[i];
    if (!problem->is_unused[i]) transpose(output, solved, matrix.columns, matrix.rows, matrix.dtype);
  }
}

static Status solve_some(const void *context, int64_t start, int64_t stop) {
  const Job *job = context;
  Problem problem = job->plan->problem;
  void *memory = NULL;
  size_t bytes = 0;
  TRY(allocate(job->plan, &problem, &memory, &bytes));
  for (int64_t item = start; item < stop; item++) solve_one(job, &problem, (size_t)item);
  workspace_give(memory, bytes);
  return OK;
}

static Status solve_batch(const void *context, void *const *inputs, void *const *outputs) {
  const Plan *plan = context;
  const Problem *problem = &plan->problem;
  double nanoseconds = 200 + (double)problem->m * problem->n * (10 + problem->p / 4.0);
  return parallel_for(plan->batch, (int64_t)MIN(1000 * nanoseconds, 1e12), solve_some, &(Job){plan, inputs, outputs});
}

/* ---- Planning */

static DType dtype_for(char letter, DType dtype) {
  switch (letter) {
    case 'T': return dtype;
    case 'R': return dtype_real_part(dtype);
    case 'C': return dtype_real_part(dtype) == DT_F32 ? DT_C64 : DT_C128;
    default: return DT_I32;
  }
}

/* The first use of a letter gives it its size. */
static bool match_size(Problem *problem, char letter, int64_t size) {
  if (letter == 'p') return size == MIN(problem->m, problem->n);
  if (letter == 'q') return size == MAX(problem->n - 1, 0);
  int *sizes[] = {&problem->j, &problem->k, &problem->l, &problem->m, &problem->n};
  int *named = sizes[letter - 'j'];
  if (*named == UNKNOWN && size <= INT_MAX) *named = (int)size;
  return size == *named;
}

static int rank_in(const char *word) {
  return (int)strcspn(word + 1, " ");
}

static bool match_array(Problem *problem, const char *word, Ints batch, Type type, Matrix *matrix) {
  Ints sizes = ints_range(type.shape, batch.count, type.shape.count);
  if (type.dtype != dtype_for(word[0], problem->dtype) || type.shape.count != batch.count + rank_in(word)) return false;
  FOR_EACH (size, sizes) {
    if (!match_size(problem, word[1 + size_index], size)) return false;
  }
  *matrix = (Matrix){type.dtype, sizes.count > 0 ? (int)sizes.at[0] : 1, sizes.count > 1 ? (int)sizes.at[1] : 1,
                     .is_status = word[0] == 'S', .rank = sizes.count};
  return ints_equal(ints_range(type.shape, 0, batch.count), batch);
}

static const char *next_word(const char *word) {
  const char *end = word + 1 + rank_in(word);
  return *end == ' ' ? end + 1 : end;
}

static bool match_signature(Arena *arena, const Node *node, Plan *plan) {
  const char *words[MOST_ARRAYS] = {0};
  int count = 0;
  for (const char *word = plan->routine->signature; *word; word = next_word(word)) {
    if (*word == '>') {
      plan->operand_count = count;
    } else {
      words[count++] = word;
    }
  }
  if (node->operands.count != plan->operand_count || node->operands.count + node->results.count != count) return false;
  Ints shape = shape_of(operand(node, 0));
  Ints batch = ints_range(shape, 0, shape.count - rank_in(plan->routine->signature));
  plan->batch = ints_product(batch);
  for (int i = 0; i < count; i++) {
    const Value *value = i < plan->operand_count ? operand(node, i) : result(node, i - plan->operand_count);
    int home = isdigit((unsigned char)*words[i]) ? *words[i] - '0' : i;
    Matrix matrix;
    if (!match_array(&plan->problem, words[home], batch, value->type, &matrix)) return false;
    matrix.home = home;
    plan->problem.stride[i] = MAX(matrix.rows, 1);
    PUSH(arena, plan->arrays, matrix);
  }
  return true;
}

static const Datum *find_option(const Node *node, const char *name) {
  FOR_EACH (attr, node->attrs) {
    if (strcmp(attr_name(attr.key), name) == 0) return &node->attrs.at[attr_index].datum;
  }
  return dict_find(node_dict(node, ATTR_CONFIG), name);
}

static bool read_flags(const Node *node, const Flag *flags, char *letters) {
  for (int i = 0; i < MOST_FLAGS && flags[i].name; i++) {
    const Datum *option = find_option(node, flags[i].name);
    if (!option || option->kind != IS_INT || option->integer < 0 || option->integer > 'Z') return false;
    bool is_position = option->integer < (int64_t)strlen(flags[i].letters);
    const char *letter =
        is_position ? &flags[i].letters[option->integer] : strchr(flags[i].letters, (int)option->integer);
    if (!letter) return false;
    letters[i] = *letter;
  }
  return true;
}

static void ignore_complaint(const char *routine, const int *argument, size_t length) {
  (void)routine, (void)argument, (void)length;
}

/* Given a NaN, some routines pass it to others as a scale, and those print a complaint unless it has a handler. */
static Status silence_lapack(void) {
  typedef void (*Handler)(const char *, const int *, size_t);
  BlasFunction set_handler = NULL;
  TRY(blas_find("openblas_set_xerbla", &set_handler));
  ((Handler(*)(Handler))set_handler)(ignore_complaint);
  return OK;
}

static Status find_functions(const LapackRoutine *routine, Problem *problem) {
  const char *names[MOST_FUNCTIONS] = {routine->names[problem->is_complex ? COMPLEX_NAME : REAL_NAME],
                                       routine->second_name};
  for (int i = 0; i < MOST_FUNCTIONS && names[i]; i++) {
    char symbol[16];
    (void)snprintf(symbol, sizeof symbol, "%c%s_", lapack_letter(problem->dtype), names[i]);
    TRY(blas_find(symbol, &problem->functions[i]));
    if (routine->follows_cpu && i == 0) problem->as_on_cpu = blas_find_in_scipy(symbol);
  }
  if (!problem->as_on_cpu) problem->as_on_cpu = problem->functions[0];
  return silence_lapack();
}

/* A query reads and writes nothing but the first element of each workspace. */
static Status ask_for_work(Plan *plan) {
  Problem query = plan->problem;
  double answer[2] = {0};
  double spare[2] = {0};
  for (int i = 0; i < MOST_ARRAYS; i++) query.array[i] = spare;
  query.real_work = spare;
  query.int_work = (int *)spare;
  query.work = answer;
  query.work_size = -1;
  plan->routine->solve(&query);
  float single = 0;
  memcpy(&single, answer, sizeof single);
  double size = dtype_real_part(query.dtype) == DT_F32 ? single * (1 + 0x1p-23) : answer[0];
  if (query.info || size < 0 || size > INT_MAX) {
    return status_error(STATUS_UNIMPLEMENTED, "the matrix is too large for LAPACK's 32-bit sizes");
  }
  plan->problem.work_size = MAX((int)size, 1);
  return OK;
}

Status lapack_plan(Arena *arena, const Node *node, const LapackRoutine *routine, Kernel *kernel, const void **plan) {
  const char *name = node->op == OP_CUSTOM_CALL ? node_string(node, ATTR_TARGET) : op_name(node->op);
  DType dtype = dtype_of(operand(node, 0));
  if (dtype_real_part(dtype) != DT_F32 && dtype_real_part(dtype) != DT_F64) {
    return status_error(STATUS_UNIMPLEMENTED, "%s does not take %s; convert it to float32", name, dtype_name(dtype));
  }
  Plan *made = NEW(arena, Plan);
  Problem *problem = &made->problem;
  made->routine = routine;
  *problem = (Problem){
      dtype, dtype_kind(dtype) == KIND_COMPLEX, .j = UNKNOWN, .k = UNKNOWN, .l = UNKNOWN, .m = UNKNOWN, .n = UNKNOWN};
  bool is_valid = match_signature(arena, node, made) && read_flags(node, routine->flags, problem->flags);
  if (problem->m == UNKNOWN) problem->m = problem->n;
  problem->p = MIN(problem->m, problem->n);
  if (!is_valid || (routine->prepare && !routine->prepare(problem))) {
    return status_error(STATUS_INVALID, "%s has the wrong operands, results or options, or is too large", name);
  }
  TRY(find_functions(routine, problem));
  if (routine->follows_cpu) made->jaxlib_kernel = jaxlib_find(name);
  if (routine->asks_for_work) TRY(ask_for_work(made));
  *kernel = solve_batch;
  *plan = made;
  return OK;
}
