/* The bytes of an array, which a queued run may still have to make. Reference-counted, and safe from any thread. */
#pragma once

#include "base/blob.h"
#include "runtime/event.h"

typedef struct {
  atomic_int references;
  Event *ready;
  Blob *blob; /* set by its maker before `ready` succeeds, and not to be read until then */
} Buffer;

/* A buffer with one reference and no blob yet. Retains `ready`. */
MUST_USE Status buffer_create(Event *ready, Buffer **buffer);

/* A buffer that is ready. Consumes the reference to `blob`, even on failure. */
MUST_USE Status buffer_from_blob(Blob *blob, Buffer **buffer);

Buffer *buffer_retain(Buffer *buffer);
void buffer_release(Buffer *buffer); /* accepts NULL */

/* Trades a reference to a buffer that has succeeded for one to its blob. If nothing else holds either, that blob is
 * writable, which is all there is to donation. */
Blob *buffer_into_blob(Buffer *buffer);
