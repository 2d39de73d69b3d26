#include "pjrt/array.h"

#include <stdlib.h>

#include "pjrt/element_type.h"

Status array_create(Type type, Memory *memory, Buffer *buffer, Array **array) {
  Array *created = malloc(sizeof *created + (size_t)type.shape.count * sizeof(int64_t));
  if (!created) {
    buffer_release(buffer);
    return status_out_of_memory();
  }
  *created = (Array){{type.dtype, {type.shape.count, created->dims}}, memory, .buffer = buffer};
  pthread_mutex_init(&created->lock, NULL);
  for (int axis = 0; axis < type.shape.count; axis++) created->dims[axis] = type.shape.at[axis];
  *array = created;
  return OK;
}

void array_destroy(Array *array) {
  if (!array) return;
  buffer_release(array->buffer);
  buffer_release(array->pinned);
  pthread_mutex_destroy(&array->lock);
  free(array);
}

static Status deleted_error(void) {
  return status_error(STATUS_INVALID, "the buffer has been deleted or donated");
}

Status array_acquire(Array *array, Buffer **buffer) {
  pthread_mutex_lock(&array->lock);
  *buffer = array->buffer ? buffer_retain(array->buffer) : NULL;
  pthread_mutex_unlock(&array->lock);
  return *buffer ? OK : deleted_error();
}

void array_delete(Array *array) {
  pthread_mutex_lock(&array->lock);
  Buffer *buffer = array->buffer;
  array->buffer = NULL;
  pthread_mutex_unlock(&array->lock);
  buffer_release(buffer);
}

static bool is_deleted(Array *array) {
  pthread_mutex_lock(&array->lock);
  bool answer = !array->buffer;
  pthread_mutex_unlock(&array->lock);
  return answer;
}

static Span dims_of(const Array *array) {
  return (Span){array->dims, (size_t)array->type.shape.count};
}

GETTER(buffer_element_type, IntQuery, Array, element_type_of(self->type.dtype));
GETTER(buffer_dimensions, ListQuery, Array, dims_of(self));
GETTER(buffer_unpadded_dimensions, ListQuery, Array, dims_of(self));
GETTER(buffer_dynamic_dimension_indices, ListQuery, Array, (Span){0});
GETTER(buffer_on_device_size_in_bytes, SizeQuery, Array, type_bytes(self->type));
GETTER(buffer_device, ObjectQuery, Array, self->memory->device);
GETTER(buffer_memory, ObjectQuery, Array, self->memory);
GETTER(buffer_is_deleted, FlagQuery, Array, is_deleted(self));

ENTRY(buffer_destroy, Command, 24) {
  array_destroy(args->self);
  return OK;
}

ENTRY(buffer_delete, Command, 24) {
  array_delete(args->self);
  return OK;
}

/* jaxlib aborts if this call fails, so a deleted array answers with an event that has failed. */
ENTRY(buffer_ready_event, ObjectQuery, 32) {
  Buffer *buffer = NULL;
  Status deleted = array_acquire(args->self, &buffer);
  if (!deleted) {
    args->answer = event_retain(buffer->ready);
    buffer_release(buffer);
    return OK;
  }
  Event *failed = NULL;
  Status status = event_create(&failed);
  if (status) {
    status_destroy(deleted);
    return status;
  }
  event_finish(failed, deleted);
  args->answer = failed;
  return OK;
}

/* On "true", jaxlib shows numpy our memory instead of a copy. It asks for the address before it waits, and a pending
 * buffer has none yet: waiting for one here would be deaf to Ctrl+C. jaxlib asks more than once, so the first answer
 * stands. */
ENTRY(buffer_is_on_cpu, FlagQuery, 32) {
  Array *array = args->self;
  pthread_mutex_lock(&array->lock);
  if (array->host_view == VIEW_UNDECIDED) {
    array->host_view = array->buffer && event_has_succeeded(array->buffer->ready) ? VIEW_IN_PLACE : VIEW_COPY;
  }
  args->answer = array->host_view == VIEW_IN_PLACE;
  pthread_mutex_unlock(&array->lock);
  return OK;
}

ENTRY(buffer_increase_external_reference_count, Command, 24) {
  Array *array = args->self;
  pthread_mutex_lock(&array->lock);
  bool is_alive = array->buffer != NULL;
  if (is_alive && array->external_references++ == 0) array->pinned = buffer_retain(array->buffer);
  pthread_mutex_unlock(&array->lock);
  return is_alive ? OK : deleted_error();
}

ENTRY(buffer_decrease_external_reference_count, Command, 24) {
  Array *array = args->self;
  Buffer *unpinned = NULL;
  pthread_mutex_lock(&array->lock);
  bool has_references = array->external_references > 0;
  if (has_references && --array->external_references == 0) {
    unpinned = array->pinned;
    array->pinned = NULL;
  }
  pthread_mutex_unlock(&array->lock);
  buffer_release(unpinned);
  return has_references ? OK : status_error(STATUS_INVALID, "the buffer has no external reference to drop");
}

static Status find_address(ObjectQuery *args) {
  Buffer *buffer = NULL;
  TRY(array_acquire(args->self, &buffer));
  Status status = event_await(buffer->ready);
  if (!status) args->answer = buffer->blob->data;
  buffer_release(buffer);
  return status;
}

ENTRY(buffer_unsafe_pointer, ObjectQuery, 32) {
  return find_address(args);
}

ENTRY(buffer_opaque_device_memory_data_pointer, ObjectQuery, 32) {
  return find_address(args);
}
