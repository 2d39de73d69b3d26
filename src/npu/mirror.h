/* State in the NPU's form. A graph wants a KV cache as float16 or as levels, with its keys transposed, and each launch
 * needs the cache's largest magnitude. So an array that is updated in place keeps a *mirror* in that form, and an
 * update converts only the rows that it writes. The array itself keeps JAX's layout and all its digits. */
#pragma once

#include "ir/access.h"
#include "qnn/graph.h"

/* Floats of a parameter, in another order: all of them, or a box such as one layer's keys in a stack. */
typedef struct {
  int param;
  DType dtype;    /* the parameter's */
  int64_t offset; /* of the first element */
  Access access;  /* from there */
} ArrayPart;

/* Whether `value` is such a part, as it is or widened to float32. */
bool match_array_part(const Value *value, ArrayPart *part);

/* What a launch is given for a float input. */
typedef struct {
  Blob *blob;
  float peak; /* at least the largest magnitude */
} Converted;

/* Whether `array` has a mirror of `part` for such a port. It lasts until the array is next written. */
bool mirror_find(Blob *array, const ArrayPart *part, const QnnTensor *port, Converted *found);

/* Keeps `converted` as that mirror, if the array is state and the NPU can hold its values. Without the memory for
 * that, it does nothing. */
void mirror_keep(Blob *array, const ArrayPart *part, const QnnTensor *port, Converted converted);
