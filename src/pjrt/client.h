/* The PJRT client. It outlives its buffers and executables. */
#pragma once

#include "pjrt/device.h"

typedef struct {
  Device device;
  char version[128];
} Client;

/* Whether the options of the process lead to a library that drives real hardware. */
bool client_would_have_hardware(void);
