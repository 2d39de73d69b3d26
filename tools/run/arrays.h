/* The arrays of a port, in .npy and raw files. */
#pragma once

#include <stdio.h>

#include "library/api.h"

/* A file's elements, wherever and however it holds them. */
typedef struct {
  const char *path;
  bool is_raw; /* it does not start as a .npy does, so only `data` and `size` are set */
  char kind;   /* numpy's letter: b, i, u, f or c; or V, under which it stores bfloat16 and the narrower types */
  size_t width;
  bool is_big_endian, is_fortran;
  Dims shape;
  const unsigned char *data;
  size_t size;
} ArrayFile;

/* Maps the file, which lasts as long as `arena`, and reads its header. */
MUST_USE Status array_open(Arena *arena, const char *path, ArrayFile *file);

/* Fails unless the file has the port's shape, and integers for integers or floats for floats. */
MUST_USE Status array_check(const ArrayFile *file, const Port *port);

/* Fills `data` from a file that has passed that check, in the port's type, in row-major order. A raw file has that
 * type. For a context binary it may also have that of the graph's tensor, or float32 for any float. */
MUST_USE Status array_read(Arena *arena, const ArrayFile *file, const Port *port, void *data);

/* The type in which an output is written: JAX's own, except that numpy has no bfloat16, and that a context binary's
 * floats are float32, and its integers those of the graph. */
DType written_dtype(const Port *port);

/* Writes a .npy of that type. The stream keeps any error. */
MUST_USE Status array_write(Arena *arena, FILE *stream, const Port *port, const void *data);
