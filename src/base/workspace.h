/* Keeps every block that a run frees, so that the next run of the same work asks the C library for no memory. */
#pragma once

#include <pthread.h>
#include <stddef.h>

enum { WORKSPACE_BINS = 256 };

/* Initialise with WORKSPACE_EMPTY. The threads that share one run may use it at once. */
typedef struct {
  pthread_mutex_t lock;
  struct KeptBlock *bins[WORKSPACE_BINS];
} Workspace;

#define WORKSPACE_EMPTY ((Workspace){PTHREAD_MUTEX_INITIALIZER})

/* Frees what it keeps. It stays usable. */
void workspace_clear(Workspace *workspace);

/* Makes it this thread's, and returns the one to restore. NULL stands for none, as every thread has at first. */
Workspace *workspace_enter(Workspace *workspace);
Workspace *workspace_current(void);

/* As malloc() and free(), through this thread's workspace if it has one. A block may be given back on any thread, with
 * the size that it was taken with. */
void *workspace_take(size_t size);
void workspace_give(void *block, size_t size);
