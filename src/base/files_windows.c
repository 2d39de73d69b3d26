/* base/files.h, on Windows. */
#include "base/files.h"

#ifdef _WIN32
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utime.h>
#include <windows.h>

#include "base/os.h"

bool path_exists(const char *path) {
  return GetFileAttributesW(WIDE(path)) != INVALID_FILE_ATTRIBUTES;
}

const char *path_absolute(Arena *arena, const char *path) {
  wchar_t absolute[OS_LONGEST_PATH];
  DWORD length = GetFullPathNameW(WIDE(path), OS_LONGEST_PATH, absolute, NULL);
  return length && length < OS_LONGEST_PATH && path_exists(path) ? os_narrow(arena, absolute) : NULL;
}

const char *path_of_own_folder(Arena *arena) {
  static const wchar_t landmark = 0;
  HMODULE module = NULL;
  wchar_t own[OS_LONGEST_PATH];
  DWORD by_address = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  if (!GetModuleHandleExW(by_address, &landmark, &module) || !GetModuleFileNameW(module, own, OS_LONGEST_PATH)) {
    return NULL;
  }
  *wcsrchr(own, L'\\') = L'\0';
  return os_narrow(arena, own);
}

FILE *file_open_to_read(const char *path) {
  return _wfopen(WIDE(path), L"rbN");
}

FILE *file_create(const char *path) {
  return _wfopen(WIDE(path), L"wbN");
}

/* A file takes its rights from its folder, and those under a user's profile admit no other user. */
FILE *file_open_own(const char *path, int64_t *size) {
  FILE *file = file_open_to_read(path);
  if (!file) return NULL;
  struct _stat64 facts;
  if (_fstat64(_fileno(file), &facts) || !S_ISREG(facts.st_mode)) {
    (void)fclose(file);
    return NULL;
  }
  *size = facts.st_size;
  return file;
}

FILE *file_create_unique(char *path) {
  enum { DIGITS = 6, ATTEMPTS = 100 };
  static atomic_uint made;
  for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
    unsigned number = ((unsigned)GetCurrentProcessId() << 8U) + made++;
    (void)snprintf(path + strlen(path) - DIGITS, DIGITS + 1, "%06x", number & 0xFFFFFFU);
    FILE *file = _wfopen(WIDE(path), L"wbxN");
    if (file || errno != EEXIST) return file;
  }
  return NULL;
}

bool file_replace(const char *from, const char *to) {
  return MoveFileExW(WIDE(from), WIDE(to), MOVEFILE_REPLACE_EXISTING);
}

void file_remove(const char *path) {
  DeleteFileW(WIDE(path));
}

void file_touch(const char *path) {
  _wutime64(WIDE(path), NULL);
}

void file_make_folders(const char *path) {
  wchar_t folder[OS_LONGEST_PATH];
  os_widen(path, folder);
  for (wchar_t *slash = wcspbrk(folder, L"/\\"); slash; slash = wcspbrk(slash + 1, L"/\\")) {
    *slash = L'\0';
    CreateDirectoryW(folder, NULL);
    *slash = L'\\';
  }
}

static void close_search(void *search) {
  FindClose(search);
}

static int64_t join(DWORD high, DWORD low) {
  return (int64_t)((uint64_t)high << 32U | low);
}

FolderEntries folder_list(Arena *arena, const char *folder) {
  static const int64_t NS_PER_TICK = 100, TICKS_BEFORE_1970 = INT64_C(116444736000000000);
  FolderEntries entries = {0};
  WIN32_FIND_DATAW found;
  HANDLE search = FindFirstFileW(WIDE(arena_printf(arena, "%s/*", folder)), &found);
  if (search == INVALID_HANDLE_VALUE) return entries;
  arena_defer(arena, close_search, search);
  do {
    int64_t ticks = join(found.ftLastWriteTime.dwHighDateTime, found.ftLastWriteTime.dwLowDateTime);
    PUSH(arena, entries,
         (FolderEntry){os_narrow(arena, found.cFileName), join(found.nFileSizeHigh, found.nFileSizeLow),
                       MAX(ticks - TICKS_BEFORE_1970, 0) * NS_PER_TICK});
  } while (FindNextFileW(search, &found));
  return entries;
}
#endif
