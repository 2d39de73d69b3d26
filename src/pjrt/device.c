#include "pjrt/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/blob.h"

void device_init(Device *device, const char *kind) {
  device->self = device;
  (void)snprintf(device->kind, sizeof device->kind, "%s", kind);
  for (MemoryKind i = 0; i < MEMORY_KIND_COUNT; i++) {
    memory_init(&device->memories[i], device, i);
    device->memory_list[i] = &device->memories[i];
  }
}

void device_clear(Device *device) {
  for (MemoryKind i = 0; i < MEMORY_KIND_COUNT; i++) memory_clear(&device->memories[i]);
}

GETTER(device_description_id, IntQuery, Device, 0);
GETTER(device_description_process_index, IntQuery, Device, 0);
GETTER(device_description_kind, TextQuery, Device, chars_of(self->kind));
GETTER(device_description_debug_string, TextQuery, Device, chars_of("qnn:0"));
GETTER(device_description_to_string, TextQuery, Device, chars_of("QnnDevice(id=0)"));
GETTER(device_get_description, ObjectQuery, Device, self);
GETTER(device_is_addressable, FlagQuery, Device, true);
GETTER(device_local_hardware_id, IntQuery, Device, 0);
GETTER(device_addressable_memories, ListQuery, Device, device_memory_list(self));
GETTER(device_default_memory, ObjectQuery, Device, &self->memories[MEMORY_DEVICE]);

ENTRY(device_description_attributes, CountFirstQuery, 40) {
  args->count = 0;
  args->items = NULL;
  return OK;
}

ENTRY(device_get_attributes, BytesQuery, 56) {
  answer_with_lasting_bytes(args, (Chars){0});
  return OK;
}

typedef struct {
  int64_t value;
  bool is_set;
} Statistic;

/* More statistics follow, which we leave unset. */
typedef QUERY(int64_t bytes_in_use; Statistic peak_bytes_in_use) MemoryStatsArgs;

ENTRY(device_memory_stats, MemoryStatsArgs, 48) {
  BlobUsage usage = blob_usage();
  memset(&args->bytes_in_use, 0, args->header.struct_size - offsetof(MemoryStatsArgs, bytes_in_use));
  args->bytes_in_use = usage.bytes;
  args->peak_bytes_in_use = (Statistic){usage.peak_bytes, true};
  return OK;
}
