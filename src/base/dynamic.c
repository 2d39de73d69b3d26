#include "base/dynamic.h"

#ifdef _WIN32
#include <windows.h>

Status dynamic_open(const char *path, DynamicLibrary **library) {
  *library = (DynamicLibrary *)LoadLibraryExA(path, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
  return *library ? OK : status_error(STATUS_UNAVAILABLE, "%s: Windows error %lu", path, GetLastError());
}

DynamicFunction dynamic_find(DynamicLibrary *library, const char *name) {
  return (DynamicFunction)GetProcAddress((HMODULE)library, name);
}
#else
#include <dlfcn.h>

Status dynamic_open(const char *path, DynamicLibrary **library) {
  *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  return *library ? OK : status_error(STATUS_UNAVAILABLE, "%s", dlerror());
}

DynamicFunction dynamic_find(DynamicLibrary *library, const char *name) {
  return (DynamicFunction)dlsym(library, name);
}
#endif
