/* Answers Python's question of where a program's softmaxes and norms are. It needs no client and no QNN library. */
#pragma once

#include "runtime/buffer.h"

/* `bytecode` is a StableHLO portable artifact. `json` is ready at once, and holds what normalizers_write() writes. */
MUST_USE Status patterns_find_normalizers(const void *bytecode, size_t size, Buffer **json);
