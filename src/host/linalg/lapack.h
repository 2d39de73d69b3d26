/* Runs a LAPACK routine on each matrix of a batch. A routine states its signature as data and handles one problem in
 * column-major scratch memory; the driver checks the node, transposes, sizes the workspace and shares out the batch. */
#pragma once

#include "host/blas.h"
#include "host/linalg/linalg.h"

enum { MOST_ARRAYS = 9, MOST_FLAGS = 4, MOST_FUNCTIONS = 2, MOST_FORTRAN_ARGUMENTS = 18 };

/* One problem. Everything has an address, since Fortran takes nothing by value. */
typedef struct {
  DType dtype;
  bool is_complex;
  BlasFunction functions[MOST_FUNCTIONS];
  BlasFunction as_on_cpu;      /* SciPy's build of functions[0], or else that itself; only for finite input */
  int j, k, l, m, n;           /* the sizes that the signature names */
  int p;                       /* the smaller of m and n */
  char flags[MOST_FLAGS];      /* as LAPACK's letters */
  void *array[MOST_ARRAYS];    /* the operands, then the results */
  int stride[MOST_ARRAYS];     /* between columns */
  bool is_unused[MOST_ARRAYS]; /* a result that the options leave undefined, and that is not written */
  void *work, *real_work;
  int *int_work;
  int work_size; /* -1 asks the routine to put the size that it wants in `work` */
  int real_work_size, int_work_size;
  int info;
} Problem;

/* An option from the call's configuration or the op's attributes: one of `letters`, or a position in them. */
typedef struct {
  const char *name, *letters;
} Flag;

enum { REAL_NAME, COMPLEX_NAME }; /* positions in LapackRoutine.names */

typedef struct {
  /* For real and for complex elements, without the letter of the type; NULL if it does not apply. */
  const char *names[2];
  /* "Tmn > 0 Ip S": the operands, then the results, without their batch axes.
   * An array is its element type (T the problem's, R its real part, C its complex type, I int32), then its sizes
   * (j to n; p for the smaller of m and n; q for n - 1). A digit is a result computed in place of that operand,
   * and S is the status, from `info`. */
  const char *signature;
  void (*solve)(Problem *problem);
  /* Optional. Checks what the signature cannot say, and states needs for real and integer workspace. */
  bool (*prepare)(Problem *problem);
  bool asks_for_work;
  bool follows_cpu; /* jaxlib's kernel stands in for it, or else it calls `as_on_cpu` */
  Flag flags[MOST_FLAGS];
  const char *second_name; /* of functions[1], if it needs two */
} LapackRoutine;

MUST_USE Status lapack_plan(Arena *arena, const Node *node, const LapackRoutine *routine, Kernel *kernel,
                            const void **plan);

/* Finds the routine for an op, or for a custom call's target and element type. NULL if there is none. */
const LapackRoutine *lapack_find(const Node *node);

/* Whether the first operand is free of NaN and infinity. */
bool lapack_has_finite_input(const Problem *x);

/* The letter that starts the name of a routine for `dtype`. */
char lapack_letter(DType dtype);

/* Calls `function` with the arguments up to the first NULL, and then the length, 1, of each that is a letter. */
void fortran_call(BlasFunction function, void *const arguments[MOST_FORTRAN_ARGUMENTS]);
#define FORTRAN(function, ...) fortran_call(function, (void *const[MOST_FORTRAN_ARGUMENTS]){__VA_ARGS__})
