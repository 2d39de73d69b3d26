/* The arrays of a port, in .npy and raw files. */
#pragma once

#include <stdio.h>

#include "manifest.h"

enum { LARGEST_HALF = 65504 };

/* Reads the file into the type of the port's `tensor`, in row-major order. A file that does not start as a .npy does is
 * raw: the bytes of that tensor, or of the stored one. */
MUST_USE Status array_read(Arena *arena, const char *path, const Port *port, void **data);

/* Writes a .npy of the port's shape. The stream keeps any error. */
void array_write(Arena *arena, FILE *stream, const Port *port, const void *data);

/* `tensor` is a port's `tensor`, not its `stored`. */
double array_element(const QnnTensor *tensor, const void *data, int64_t index);

/* From the type that we hold to the one that the graph has, and back. Each may return its argument. */
void *array_to_stored(Arena *arena, const Port *port, void *data);
void *array_from_stored(Arena *arena, const Port *port, void *stored);
