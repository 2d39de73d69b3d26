/* The system's library that talks to the NPU (FastRPC), from which comes the memory that both processors can map. */
#pragma once

#include <stdint.h>

#include "base/status.h"

enum { TRANSPORT_SYSTEM_HEAP = 25, TRANSPORT_CACHED = 1 };

typedef struct {
  void *(*allocate)(int heap, uint32_t flags, int size); /* whole pages; NULL on failure */
  void (*release)(void *data);
  int (*descriptor_of)(void *data); /* negative on failure; it closes with the memory */
} Transport;

/* Looks in `folder`, and then where the system keeps it. */
MUST_USE Status transport_open(const char *folder, Transport *transport);
