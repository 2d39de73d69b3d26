/* Files that are mapped into memory, on Linux and Windows. */
#pragma once

#include "base/blob.h"

/* The bytes of the file, read-only and shared with the system's cache of it. The last release unmaps them. A failure
 * names the path and the cause. */
MUST_USE Status file_map(const char *path, Blob **blob);
