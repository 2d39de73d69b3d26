/* Keeps large blocks of memory after their use, so that the next run of a program does not fault their pages in again.
 * Process-wide, and safe from any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* As malloc. Before it asks for new memory, it frees kept blocks until they total at most `spare` bytes. */
void *recycler_take(size_t size, int64_t spare);

/* As free, for a block from recycler_take(). */
void recycler_give(void *block);
