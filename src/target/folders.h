/* Where this operating system and processor keep things. Each result is in `arena`, or NULL if there is none. */
#pragma once

#include "base/arena.h"

/* The folder of a QNN SDK or of the onnxruntime-qnn package that has the libraries for this machine. `root` may be
 * NULL, or hold anything. */
const char *sdk_library_folder(Arena *arena, const char *root);

/* The folder beside `device_folder` that has the x86-64 libraries of the same release, if this process can load them.
 * Windows on a Snapdragon can. */
const char *offline_compiler_folder(Arena *arena, const char *device_folder);

/* Our folder in the user's cache. It may not exist yet. */
const char *user_cache_folder(Arena *arena);
