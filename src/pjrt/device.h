/* The one device of a client, and its memories. The device serves as its own description. */
#pragma once

#include <stdatomic.h>

#include "pjrt/abi.h"

typedef struct Device Device;

/* Every kind is the process's own memory, which the NPU shares. The kinds exist so that JAX can name them. */
typedef enum { MEMORY_DEVICE, MEMORY_PINNED_HOST, MEMORY_UNPINNED_HOST, MEMORY_KIND_COUNT } MemoryKind;

typedef struct {
  const struct MemoryMethods *methods; /* first, as the ABI requires */
  MemoryKind kind;
  Device *device;
  _Atomic(struct UserData *) user_data;
} Memory;

struct Device {
  Device *self; /* the list of all devices */
  char kind[128];
  Memory memories[MEMORY_KIND_COUNT];
  Memory *memory_list[MEMORY_KIND_COUNT];
};

void device_init(Device *device, const char *kind);
void device_clear(Device *device);

static inline Span device_list(const Device *device) {
  return (Span){&device->self, 1};
}

static inline Span device_memory_list(const Device *device) {
  return (Span){device->memory_list, MEMORY_KIND_COUNT};
}

void memory_init(Memory *memory, Device *device, MemoryKind kind);
void memory_clear(Memory *memory);
const char *memory_kind_name(MemoryKind kind);

/* NULL names the default kind. */
MUST_USE Status memory_kind_find(const char *name, MemoryKind *kind);
