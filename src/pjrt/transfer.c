#include "pjrt/transfer.h"

#include <limits.h>
#include <stdlib.h>

#include "ir/verify.h"
#include "pjrt/array.h"
#include "pjrt/client.h"
#include "pjrt/element_type.h"
#include "pjrt/layout.h"
#include "runtime/fork.h"
#include "runtime/host_array.h"

/* Copying less than this costs next to nothing, and gives a blob that donation can reuse. */
enum { SMALLEST_BORROWED_BYTES = 1 << 20 };

typedef enum { HOST_LASTS_FOR_CALL, HOST_LASTS_FOR_TRANSFER, HOST_LASTS_UNCHANGED, HOST_LASTS_MUTABLE } HostLifetime;

static _Thread_local int promises_of_immutable_sources;

void transfer_set_sources_immutable(bool are_immutable) {
  promises_of_immutable_sources += are_immutable ? 1 : -1;
}

static Status read_type(int element_type, Span dims, Type *type) {
  TRY(element_type_to_dtype(element_type, &type->dtype));
  type->shape = (Ints){(int)MIN(dims.count, INT_MAX), dims.at};
  return type_verify(*type);
}

/* Consumes `blob`. A NULL `memory` is the client's default. */
static Status array_from_blob(Client *client, Memory *memory, Type type, Blob *blob, Array **array) {
  Buffer *buffer = NULL;
  TRY(buffer_from_blob(blob, &buffer));
  return array_create(type, memory ? memory : &client->device.memories[MEMORY_DEVICE], buffer, array);
}

static void finish_borrowing(void *returned) {
  event_finish(returned, OK);
  event_release(returned);
}

/* Sets `returned` to the event that fires when the blob no longer needs the array's memory. */
static Status borrow(HostArray array, Blob **blob, Event **returned) {
  TRY(event_create(returned));
  Status status = blob_borrow(array.data, type_bytes(array.type), finish_borrowing, *returned, blob);
  if (status) {
    event_release(*returned);
    return status;
  }
  event_retain(*returned);
  return OK;
}

typedef struct {
  Header header;
  Client *client;
  const void *data;
  int element_type;
  Span dims, strides;
  HostLifetime lifetime;
  Device *device;
  Memory *memory;
  const MemoryLayout *layout;
  Event *done_with_data;
  Array *array;
} FromHostArgs;

ENTRY(client_buffer_from_host_buffer, FromHostArgs, 120) {
  TRY(check_not_forked());
  TRY(check_row_major(args->layout));
  HostArray host = {.data = args->data, .strides = {(int)args->strides.count, args->strides.at}};
  TRY(read_type(args->element_type, args->dims, &host.type));
  if (args->strides.count && args->strides.count != args->dims.count) {
    return status_error(STATUS_INVALID, "%zu strides for %zu axes", args->strides.count, args->dims.count);
  }
  bool may_borrow = promises_of_immutable_sources > 0 && args->lifetime == HOST_LASTS_UNCHANGED &&
                    host_array_is_dense(host) && (uintptr_t)host.data % BLOB_ALIGNMENT == 0 &&
                    type_bytes(host.type) >= SMALLEST_BORROWED_BYTES;
  Blob *blob = NULL;
  args->done_with_data = event_done();
  TRY(may_borrow ? borrow(host, &blob, &args->done_with_data) : host_array_copy(host, &blob));
  Status status = array_from_blob(args->client, args->memory, host.type, blob, &args->array);
  if (status) event_release(args->done_with_data);
  return status;
}

typedef struct {
  Header header;
  Client *client;
  Span dims;
  int element_type;
  const MemoryLayout *layout;
  Device *device;
  Memory *memory;
  Array *array;
} UninitializedArgs;

/* Zeros, since kernels rely on the spare bits of bools and narrow types. */
ENTRY(client_create_uninitialized_buffer, UninitializedArgs, 80) {
  TRY(check_row_major(args->layout));
  Type type;
  TRY(read_type(args->element_type, args->dims, &type));
  Blob *blob = NULL;
  TRY(blob_create(type_bytes(type), &blob));
  memset(blob->data, 0, blob->size);
  return array_from_blob(args->client, args->memory, type, blob, &args->array);
}

typedef struct {
  Buffer *source;
  void *destination;
  Event *done;
} Download;

static void finish_download(Status status, void *context) {
  Download *download = context;
  const Blob *blob = status ? NULL : download->source->blob;
  if (blob && blob->size) memcpy(download->destination, blob->data, blob->size);
  buffer_release(download->source);
  event_finish(download->done, status);
  event_release(download->done);
  free(download);
}

/* Consumes `source`, and sets `done` to a new reference. */
static Status start_download(Buffer *source, void *destination, Event **done) {
  Download *download = malloc(sizeof *download);
  Status status = download ? event_create(done) : status_out_of_memory();
  if (status) {
    free(download);
    buffer_release(source);
    return status;
  }
  *download = (Download){source, destination, event_retain(*done)};
  status = event_listen(source->ready, finish_download, download);
  if (status) finish_download(status, download);
  return OK;
}

typedef QUERY(const MemoryLayout *layout; void *destination; size_t size; Event * done) ToHostArgs;

ENTRY(buffer_to_host_buffer, ToHostArgs, 56) {
  Array *array = args->self;
  size_t size = type_bytes(array->type);
  if (!args->destination) {
    args->size = size;
    args->done = event_done();
    return OK;
  }
  TRY(check_not_forked());
  TRY(check_row_major(args->layout));
  if (args->size < size) return status_error(STATUS_INVALID, "%zu bytes cannot hold an array of %zu", args->size, size);
  Buffer *source = NULL;
  TRY(array_acquire(array, &source));
  return start_download(source, args->destination, &args->done);
}

/* Buffers never change, so a copy shares the original's. Donating either then leaves the other whole. */
static Status copy_array(Array *array, Memory *memory, Array **copy) {
  Buffer *buffer = NULL;
  TRY(array_acquire(array, &buffer));
  return array_create(array->type, memory, buffer, copy);
}

typedef QUERY(void *destination; Array * copy) CopyArgs;

ENTRY(buffer_copy_to_memory, CopyArgs, 40) {
  return copy_array(args->self, args->destination, &args->copy);
}

ENTRY(buffer_copy_to_device, CopyArgs, 40) {
  return copy_array(args->self, &((Device *)args->destination)->memories[MEMORY_DEVICE], &args->copy);
}
