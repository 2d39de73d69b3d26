/* Files that are mapped into memory, on Linux and Windows. */
#pragma once

#include <stdio.h>

#include "base/blob.h"

/* The bytes of the file, read-only and shared with the system's cache of it. The last release unmaps them. A failure
 * names the path and the cause. */
MUST_USE Status file_map(const char *path, Blob **blob);

/* The same for an open file, from byte `offset` on, which is within it. The stream may then be closed. */
MUST_USE Status stream_map(FILE *stream, size_t offset, Blob **blob);
