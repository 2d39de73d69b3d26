#include "target/folders.h"

#include <string.h>

#include "base/files.h"
#include "base/os.h"

/* Where an SDK or a wheel keeps the libraries that this process can load, best first. A '*' stands for the version of
 * the compiler that built them. */
static const char *const *library_folders(void) {
#if defined(_WIN32)
  /* x64 code on a Snapdragon loads ARM64EC or ARM64X libraries, and only those reach the NPU. */
  static const char *const ON_ARM[] = {"libs/arm64ec", "lib/arm64x-windows-msvc", ".", NULL};
  static const char *const ON_X86[] = {"libs/amd64", "lib/x86_64-windows-msvc", ".", NULL};
  return os_is_on_arm() ? ON_ARM : ON_X86;
#elif defined(__ANDROID__)
  static const char *const FOLDERS[] = {"lib/aarch64-android", ".", NULL};
  return FOLDERS;
#elif defined(__aarch64__)
  static const char *const FOLDERS[] = {"lib/aarch64-oe-linux-gcc*", "lib/aarch64-ubuntu-gcc*", ".", NULL};
  return FOLDERS;
#else
  static const char *const FOLDERS[] = {"lib/x86_64-linux-clang", ".", NULL};
  return FOLDERS;
#endif
}

/* Compares the numbers in two names as numbers, so that gcc11.2 is later than gcc9.3. */
static bool is_later(const char *name, const char *other) {
  static const char DIGITS[] = "0123456789";
  for (; *name && *other; name++, other++) {
    size_t length = strspn(name, DIGITS);
    if (length != strspn(other, DIGITS)) return length > strspn(other, DIGITS);
    if (*name != *other) return *name > *other;
  }
  return *name != '\0';
}

static bool has_libraries(Arena *arena, const char *folder) {
  static const char *const FILES[] = {OS_LIBRARY_NAME("QnnSystem"), OS_LIBRARY_NAME("QnnHtp"),
                                      OS_LIBRARY_NAME("QnnGpu"), OS_LIBRARY_NAME("QnnCpu")};
  for (int i = 0; i < COUNT_OF(FILES); i++) {
    if (path_exists(arena_printf(arena, "%s/%s", folder, FILES[i]))) return true;
  }
  return false;
}

/* The latest folder in `parent` whose name begins with the first `length` letters of `prefix`, and which `find` finds
 * something in. */
static const char *latest_in(Arena *arena, const char *parent, const char *prefix, size_t length,
                             const char *(*find)(Arena *arena, const char *folder)) {
  const char *best_name = "";
  const char *best = NULL;
  FolderEntries entries = folder_list(arena, parent);
  FOR_EACH (entry, entries) {
    if (strncmp(entry.name, prefix, length) != 0 || !is_later(entry.name, best_name)) continue;
    const char *found = find(arena, arena_printf(arena, "%s/%s", parent, entry.name));
    if (!found) continue;
    best_name = entry.name;
    best = found;
  }
  return best;
}

static const char *itself(Arena *arena, const char *folder) {
  return has_libraries(arena, folder) ? folder : NULL;
}

static const char *within_sdk(Arena *arena, const char *root) {
  const char *found = NULL;
  for (const char *const *each = library_folders(); *each && !found; each++) {
    if (strchr(*each, '*')) {
      const char *prefix = *each + strlen("lib/");
      found = latest_in(arena, arena_printf(arena, "%s/lib", root), prefix, strlen(prefix) - 1, itself);
    } else {
      found = itself(arena, strcmp(*each, ".") == 0 ? root : arena_printf(arena, "%s/%s", root, *each));
    }
  }
  return found;
}

/* The SDK unpacks as qairt/2.NN.x.y, and people name any of the three levels. */
const char *sdk_library_folder(Arena *arena, const char *root) {
  if (!root || !*root) return NULL;
  const char *found = within_sdk(arena, root);
  if (!found) found = latest_in(arena, root, "2.", 2, within_sdk);
  return found ? found : latest_in(arena, arena_printf(arena, "%s/qairt", root), "2.", 2, within_sdk);
}

const char *offline_compiler_folder(Arena *arena, const char *device_folder) {
#if defined(_WIN32)
  static const char *const NAMES[] = {"amd64", "x86_64-windows-msvc", NULL};
#elif defined(__x86_64__)
  static const char *const NAMES[] = {"x86_64-linux-clang", NULL};
#else
  static const char *const NAMES[] = {NULL};
#endif
  for (const char *const *name = NAMES; *name; name++) {
    const char *folder = path_absolute(arena, arena_printf(arena, "%s/../%s", device_folder, *name));
    if (!folder || strcmp(folder, device_folder) == 0) continue;
    if (path_exists(arena_printf(arena, "%s/" OS_LIBRARY_NAME("QnnHtp"), folder))) return folder;
  }
  return NULL;
}

const char *user_cache_folder(Arena *arena) {
#ifdef _WIN32
  const char *cache = os_variable(arena, "LOCALAPPDATA");
#else
  const char *cache = os_variable(arena, "XDG_CACHE_HOME");
#endif
  if (cache) return arena_printf(arena, "%s/jax_qnn", cache);
  const char *home = os_variable(arena, "HOME");
  return home ? arena_printf(arena, "%s/.cache/jax_qnn", home) : NULL;
}
