/* Shared libraries, opened at run time and never closed. */
#pragma once

#include "base/status.h"

typedef struct DynamicLibrary DynamicLibrary;

/* To be cast to the function's real type. */
typedef void (*DynamicFunction)(void);

MUST_USE Status dynamic_open(const char *path, DynamicLibrary **library);

/* NULL if absent. */
DynamicFunction dynamic_find(DynamicLibrary *library, const char *name);
