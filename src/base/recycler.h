/* Keeps large blocks of memory after their use, so that the next run of a program does not fault their pages in again.
 * Process-wide, and safe from any thread. A thread that has a workspace uses that instead. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As malloc. Before it asks for new memory, it frees kept blocks until they total at most `spare` bytes. */
void *recycler_take(size_t size, int64_t spare);

/* As free, for a block from recycler_take(). */
void recycler_give(void *block);

/* A program adds itself when it is created, and removes itself when it is destroyed. That frees every kept block, since
 * their sizes may suit no other program. After the last removal nothing is kept until the next addition. `held_much`
 * asks that the heap shrink in any case. */
void recycler_add_user(void);
void recycler_remove_user(bool held_much);

/* Gives all that is kept back to the system, for another process that is about to need much. */
void recycler_release(void);
