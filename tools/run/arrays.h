/* The arrays of a port, in .npy and raw files. */
#pragma once

#include <stdio.h>

#include "manifest.h"

/* Reads the file into the port's own type and order. A file that does not start as a .npy does is raw: the bytes of the
 * port's tensor. */
MUST_USE Status array_read(Arena *arena, const char *path, const Port *port, void **data);

/* Writes a .npy, in the port's shape and its tensor's type. The stream keeps any error. */
void array_write(Arena *arena, FILE *stream, const Port *port, const void *data);

double array_element(const QnnTensor *tensor, const void *data, int64_t index);
