#include "runtime/buffer.h"

#include <stdlib.h>

Status buffer_create(Event *ready, Buffer **buffer) {
  *buffer = malloc(sizeof **buffer);
  if (!*buffer) return status_out_of_memory();
  **buffer = (Buffer){.references = 1, .ready = event_retain(ready)};
  return OK;
}

Status buffer_from_blob(Blob *blob, Buffer **buffer) {
  Status status = buffer_create(event_done(), buffer);
  if (status) {
    blob_release(blob);
    return status;
  }
  (*buffer)->blob = blob;
  return OK;
}

Buffer *buffer_retain(Buffer *buffer) {
  atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
  return buffer;
}

void buffer_release(Buffer *buffer) {
  if (!buffer || atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) != 1) return;
  event_release(buffer->ready);
  blob_release(buffer->blob);
  free(buffer);
}

Blob *buffer_into_blob(Buffer *buffer) {
  Blob *blob = blob_retain(buffer->blob);
  buffer_release(buffer);
  return blob;
}
