/* PJRT memories. */
#include <stdlib.h>

#include "pjrt/device.h"

static const struct {
  const char *name, *description;
} KINDS[MEMORY_KIND_COUNT] = {
    [MEMORY_DEVICE] = {"device", "QnnMemory(kind=device)"},
    [MEMORY_PINNED_HOST] = {"pinned_host", "QnnMemory(kind=pinned_host)"},
    [MEMORY_UNPINNED_HOST] = {"unpinned_host", "QnnMemory(kind=unpinned_host)"},
};

/* What the caller attaches to a memory. A newer entry hides an older one with its key. */
typedef struct UserData {
  struct UserData *older;
  const void *key;
  void *data;
  void (*destroy)(void *data);
} UserData;

typedef struct MemoryMethods {
  Header header;
  size_t instance_size;
  void *(*get_user_data)(Memory *memory, const void *key);
  void (*set_user_data)(Memory *memory, const void *key, void *data, void (*destroy)(void *data));
} MemoryMethods;
static_assert(sizeof(MemoryMethods) == 40, "PJRT_Memory_FunctionTable");

static void *get_user_data(Memory *memory, const void *key) {
  for (const UserData *entry = memory->user_data; entry; entry = entry->older) {
    if (entry->key == key) return entry->data;
  }
  return NULL;
}

static void set_user_data(Memory *memory, const void *key, void *data, void (*destroy)(void *)) {
  UserData *entry = malloc(sizeof *entry);
  if (!entry) return;
  *entry = (UserData){memory->user_data, key, data, destroy};
  while (!atomic_compare_exchange_weak(&memory->user_data, &entry->older, entry)) {
  }
}

void memory_init(Memory *memory, Device *device, MemoryKind kind) {
  static const MemoryMethods METHODS = {{sizeof METHODS}, sizeof(const MemoryMethods *), get_user_data, set_user_data};
  *memory = (Memory){&METHODS, kind, device};
}

void memory_clear(Memory *memory) {
  for (UserData *entry = atomic_exchange(&memory->user_data, NULL), *older = NULL; entry; entry = older) {
    if (entry->destroy) entry->destroy(entry->data);
    older = entry->older;
    free(entry);
  }
}

const char *memory_kind_name(MemoryKind kind) {
  return KINDS[kind].name;
}

Status memory_kind_find(const char *name, MemoryKind *kind) {
  for (*kind = 0; *kind < MEMORY_KIND_COUNT; ++*kind) {
    if (!name || strcmp(name, KINDS[*kind].name) == 0) return OK;
  }
  return status_error(STATUS_INVALID, "the qnn device has no memory of kind '%s'", name);
}

GETTER(memory_id, IntQuery, Memory, (int)self->kind);
GETTER(memory_kind, TextQuery, Memory, chars_of(KINDS[self->kind].name));
GETTER(memory_kind_id, IntQuery, Memory, (int)self->kind);
GETTER(memory_debug_string, TextQuery, Memory, chars_of(KINDS[self->kind].description));
GETTER(memory_to_string, TextQuery, Memory, chars_of(KINDS[self->kind].description));
GETTER(memory_addressable_by_devices, ListQuery, Memory, device_list(self->device));
