/* Reads the MLIR bytecode that JAX sends, a StableHLO portable artifact, into our IR. */
#pragma once

#include "ir/graph.h"

/* The StableHLO versions that we read, as major, minor, patch. */
extern const int64_t STABLEHLO_OLDEST_VERSION[3], STABLEHLO_NEWEST_VERSION[3];

/* The module is verified, has every call inlined, and keeps no pointer into `bytes`, which may be damaged in any way.
 * The caller frees it with module_destroy(). Safe from any thread. */
MUST_USE Status bytecode_read(const void *bytes, size_t size, Module **module);

/* The same, and tells whether an argument or a result asks for a layout that is not row-major. */
MUST_USE Status bytecode_read_with_layouts(const void *bytes, size_t size, Module **module, bool *wants_other_layout);
