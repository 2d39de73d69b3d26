/* Turns a region into a routine. Most data movement costs nothing: it only changes how a later step reads a slot. */
#pragma once

#include "host/routine.h"
#include "host/walk.h"

/* How to find a value's elements in a slot. */
typedef struct {
  Type type;
  int slot;
  int64_t offset; /* in elements */
  Ints strides;   /* in elements, one for each axis */
} Array;

typedef struct {
  size_t bytes;
  bool is_window; /* points into another slot's memory */
} SlotInfo;

typedef struct {
  Array array;
  Array dense;         /* a dense copy, once someone has needed one; its slot is 0 until then */
  int uses;            /* not counting the elementwise ones that are already planned */
  bool must_be_stored; /* some use needs it in memory */
  bool is_streamed;    /* some use reads it as a stream */
  bool is_updated;     /* some op would like to overwrite its memory */
  int pending_depth;   /* above 0 while it waits to be fused: the longest chain of waiting ops that ends in it */
  int fusion, reg;     /* the last fusion that used it, and its register there */
} ValueInfo;

typedef struct {
  Arena *arena;
  Routine *routine;
  const Node *node;  /* the one being planned */
  ValueInfo *values; /* by id */
  LIST(SlotInfo) slots;
  int fusion_count;
} Planner;

MUST_USE Status routine_compile(Arena *arena, const Region *region, const Routine **routine);

/* Decides when each slot is released, and which inputs a step may take over. */
void plan_lifetimes(Planner *p, int param_count);

/* ---- Steps */

Step *step_add(Planner *p, Kernel kernel, const void *plan);
void step_read(Planner *p, Step *step, Array array);

/* Adds a dense output. */
Array step_write(Planner *p, Step *step, Type type);

/* Adds `array` as an input, and an output that starts out equal to it: in the same memory, where that is free. */
Array step_update(Planner *p, Step *step, Array array);

/* A step with one output. */
Array step_compute(Planner *p, Kernel kernel, const void *plan, int input_count, const Array *inputs, Type type);

/* Adds the node's results as outputs. */
void step_write_results(Planner *p, Step *step);

/* A step from the node's operands, each in `form`, to its results. The caller sets its kernel or control. */
Step *step_for_node(Planner *p, Array (*form)(Planner *p, const Value *value));

/* Defines the node's results, which are all empty. */
void plan_nothing(Planner *p);

Input input_of(Array array);
Array new_array(Planner *p, Type type);

/* ---- Values */

Array array_of(const Planner *p, const Value *value);

/* As array_dense(), but copies a value at most once. */
Array dense_of(Planner *p, const Value *value);

/* Dense, and the only thing in its slot: the form in which arrays enter and leave routines. */
Array whole_of(Planner *p, const Value *value);

void define(Planner *p, const Value *value, Array array);

/* ---- Arrays. Each of these adds a step only if it must. */

bool array_is_dense(Array array);
bool array_is_whole(const Planner *p, Array array);
Array array_copy(Planner *p, Array array); /* always adds a step */
Array array_dense(Planner *p, Array array);
Array array_view(Planner *p, Array array, Ints shape, Ints strides);
Array array_transpose(Planner *p, Array array, Ints permutation);
Array array_reverse(Planner *p, Array array, Ints axes);
Array array_every(Planner *p, Array array, int axis, int64_t first, int64_t step); /* [first::step] */
Array array_reshape(Planner *p, Array array, Ints shape);
Array array_convert(Planner *p, Array array, DType dtype);
Array array_pad(Planner *p, Array array, Array filler, Ints low, Ints high, Ints interior);
Array array_constant(Planner *p, Type type, Blob *blob);

/* The array of `shape` whose [i::count] along `axis` is parts[i]. */
Array array_interleave(Planner *p, const Array *parts, int count, int axis, Ints shape);

Array array_iota(Planner *p, DType dtype, int64_t length);

/* Repeats a vector to fill `shape`, in which it lies along `axis`. */
Array array_along(Planner *p, Array vector, Ints shape, int64_t axis);

/* Whether a scalar is a constant, or a view of one, with no bit set. */
bool array_is_constant_zero(const Planner *p, Array scalar);

/* Whether `axes` of the array can be walked in order with one stride, and that stride. */
bool array_merges(Array array, Ints axes, int64_t *stride);

/* Reads the array in row-major order. */
Walk array_walk(Planner *p, Array array);
