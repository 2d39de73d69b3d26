/* Opens shared libraries and finds their symbols, on Linux and Windows. */
#include "base/dynamic.h"

#ifdef _WIN32
#include <windows.h>

#include "base/os.h"

/* The library's own folder is searched for those that it needs, provided that its path has no forward slash. */
Status dynamic_open(const char *path, DynamicLibrary **library) {
  wchar_t wide[OS_LONGEST_PATH];
  os_widen(path, wide);
  for (wchar_t *slash = wide; (slash = wcschr(slash, L'/'));) *slash = L'\\';
  DWORD usual_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &usual_mode); /* or a bad file opens a dialog */
  *library = (DynamicLibrary *)LoadLibraryExW(wide, NULL, wcschr(wide, L'\\') ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
  Status status = *library ? OK : os_last_error(path);
  SetThreadErrorMode(usual_mode, NULL);
  return status;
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
