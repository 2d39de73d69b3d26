#include "target/folders.h"

#include "base/files.h"
#include "base/os.h"

#ifdef _WIN32
static const char SYSTEM_LIBRARY[] = "QnnSystem.dll";
static const char *const SDK_FOLDERS[] = {"lib/arm64x-windows-msvc", "lib/x86_64-windows-msvc", "."};
static const char CACHE_VARIABLE[] = "LOCALAPPDATA";
#else
static const char SYSTEM_LIBRARY[] = "libQnnSystem.so";
#if defined(__ANDROID__)
static const char *const SDK_FOLDERS[] = {"lib/aarch64-android", "."};
#elif defined(__aarch64__)
static const char *const SDK_FOLDERS[] = {"lib/aarch64-oe-linux-gcc11.2", "lib/aarch64-ubuntu-gcc9.4",
                                          "lib/aarch64-oe-linux-gcc9.3", "lib/aarch64-oe-linux-gcc8.2", "."};
#else
static const char *const SDK_FOLDERS[] = {"lib/x86_64-linux-clang", "."};
#endif
static const char CACHE_VARIABLE[] = "XDG_CACHE_HOME";
#endif

const char *sdk_library_folder(Arena *arena, const char *root) {
  for (int i = 0; root && *root && i < COUNT_OF(SDK_FOLDERS); i++) {
    const char *folder = arena_printf(arena, "%s/%s", root, SDK_FOLDERS[i]);
    if (path_exists(arena_printf(arena, "%s/%s", folder, SYSTEM_LIBRARY))) return folder;
  }
  return NULL;
}

const char *user_cache_folder(Arena *arena) {
  const char *cache = os_variable(arena, CACHE_VARIABLE);
  if (cache) return arena_printf(arena, "%s/jax_qnn", cache);
  const char *home = os_variable(arena, "HOME");
  return home ? arena_printf(arena, "%s/.cache/jax_qnn", home) : NULL;
}
