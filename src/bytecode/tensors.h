/* Turns tensor attributes into the IR's arrays and lists of integers. */
#pragma once

#include "bytecode/attributes.h"

/* The elements, one byte or more each, copied once however often this is called. A splat gives its one element, as a
 * scalar. After a failure the blob is NULL. */
Tensor tensor_import(File *file, int index);

/* The same, with a splat written out. Fails if that takes more than `limit` elements. */
Tensor tensor_import_whole(File *file, int index, int limit);

/* A tensor of int64 or bool, flattened: a list of axes, sizes or paddings. */
Ints tensor_ints(File *file, int index);
