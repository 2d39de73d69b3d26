/* A trace as an XSpace, the protocol buffer that JAX's profiler turns into Perfetto's and XProf's files. */
#pragma once

#include "base/trace.h"
#include "pjrt/abi.h"

Chars xspace_of(Arena *arena, const Trace *trace);
