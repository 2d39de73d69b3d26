#include "qnn/transport.h"

#include <string.h>

#include "base/dynamic.h"
#include "base/os.h"

#ifdef _WIN32
#include <windows.h>

#define FILE_NAME "libcdsprpc.dll"

/* It stands beside the NPU's driver, whose service has a path such as \SystemRoot\System32\DriverStore\...\x.sys. */
static const char *system_path(Arena *arena) {
  static const char ROOT[] = "\\SystemRoot";
  wchar_t wide[OS_LONGEST_PATH];
  DWORD size = sizeof wide;
  if (RegGetValueW(HKEY_LOCAL_MACHINE, L"SYSTEM\\CurrentControlSet\\Services\\qcnspmcdm", L"ImagePath", RRF_RT_REG_SZ,
                   NULL, wide, &size)) {
    return NULL;
  }
  const char *driver = os_narrow(arena, wide);
  const char *windows = os_variable(arena, "SystemRoot");
  if (windows && !_strnicmp(driver, ROOT, strlen(ROOT))) {
    driver = arena_printf(arena, "%s%s", windows, driver + strlen(ROOT));
  }
  const char *last = strrchr(driver, '\\');
  return last ? arena_printf(arena, "%.*s\\" FILE_NAME, (int)(last - driver), driver) : NULL;
}
#else
#define FILE_NAME "libcdsprpc.so"

/* A distribution may leave the name without a version to its package for developers. */
static const char *system_path(Arena *arena) {
  (void)arena;
  return FILE_NAME ".1";
}
#endif

typedef struct {
  const char *folder;
  Transport *transport;
  Arena arena;
} TransportSearch;

static Status open_first(void *context) {
  TransportSearch *search = context;
  Arena *arena = &search->arena;
  const char *const paths[] = {arena_printf(arena, "%s/" FILE_NAME, search->folder), system_path(arena), FILE_NAME};
  DynamicLibrary *module = NULL;
  Status status = OK;
  for (int i = 0; i < COUNT_OF(paths) && !module; i++) {
    if (!paths[i]) continue;
    status_destroy(status);
    status = dynamic_open(paths[i], &module);
  }
  TRY(status);
  Transport found = {(void *(*)(int, uint32_t, int))dynamic_find(module, "rpcmem_alloc"),
                     (void (*)(void *))dynamic_find(module, "rpcmem_free"),
                     (int (*)(void *))dynamic_find(module, "rpcmem_to_fd")};
  if (!found.allocate || !found.release || !found.descriptor_of) {
    return status_error(STATUS_UNAVAILABLE, FILE_NAME " has no rpcmem functions");
  }
  *search->transport = found;
  return OK;
}

Status transport_open(const char *folder, Transport *transport) {
  TransportSearch search = {folder, transport};
  Status status = arena_guard(open_first, &search);
  arena_clear(&search.arena);
  return status;
}
