/* What PJRT calls a buffer: a typed handle on a Buffer of the runtime, which may be deleted or donated while the handle
 * lives on. Safe from any thread. */
#pragma once

#include <pthread.h>

#include "ir/type.h"
#include "pjrt/device.h"
#include "runtime/buffer.h"

typedef enum { VIEW_UNDECIDED, VIEW_IN_PLACE, VIEW_COPY } HostView;

typedef struct {
  Type type;
  Memory *memory;

  pthread_mutex_t lock; /* guards the next four */
  HostView host_view;
  Buffer *buffer; /* NULL once deleted */
  Buffer *pinned; /* the same buffer, while there are external references */
  int external_references;
  int64_t dims[];
} Array;

/* Consumes the reference to `buffer`, even on failure. */
MUST_USE Status array_create(Type type, Memory *memory, Buffer *buffer, Array **array);
void array_destroy(Array *array); /* accepts NULL */

/* Sets `buffer` to a new reference, unless the array was deleted. */
MUST_USE Status array_acquire(Array *array, Buffer **buffer);

/* Drops the array's own reference to its buffer. */
void array_delete(Array *array);
