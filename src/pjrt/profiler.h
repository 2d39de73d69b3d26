/* The profiler extension, through which jax.profiler collects our trace. */
#pragma once

#include "pjrt/abi.h"

typedef struct {
  Extension base;
  const struct ProfilerApi *api;
  int64_t unused_context;
} ProfilerExtension;

/* The layouts extension follows it. */
extern const ProfilerExtension PROFILER_EXTENSION;
