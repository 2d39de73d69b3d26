/* The environment, clocks and other services of the operating system, on Linux and Windows. */
#include "base/os.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { KILO = 1000, MEGA = KILO * KILO, GIGA = MEGA * KILO };

static bool is_guest; /* set as the library loads, before any thread can read it */

void os_become_guest(void) {
  is_guest = true;
}

bool os_is_guest(void) {
  return is_guest;
}

double os_seconds(void) {
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + ((double)now.tv_nsec / GIGA);
}

bool os_wait_for(pthread_cond_t *condition, pthread_mutex_t *mutex, int milliseconds) {
  struct timespec until = {0};
  (void)clock_gettime(CLOCK_REALTIME, &until);
  long long nanoseconds = until.tv_nsec + ((long long)milliseconds * MEGA);
  until = (struct timespec){until.tv_sec + (time_t)(nanoseconds / GIGA), (long)(nanoseconds % GIGA)};
  return pthread_cond_timedwait(condition, mutex, &until) != ETIMEDOUT;
}

void os_trim_memory(void) {
#if defined(_WIN32)
  _heapmin();
#elif defined(__GLIBC__)
  malloc_trim(0);
#endif
}

#ifdef _WIN32
#include <windows.h>

const wchar_t *os_widen(const char *text, wchar_t wide[OS_LONGEST_PATH]) {
  if (!MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, OS_LONGEST_PATH)) *wide = L'\0';
  return wide;
}

char *os_narrow(Arena *arena, const wchar_t *wide) {
  int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
  char *text = NEW_ARRAY(arena, char, size + 1);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
  return text;
}

Status os_last_error(const char *subject) {
  enum { LONGEST_MEANING = 256 };
  DWORD code = GetLastError();
  wchar_t wide[LONGEST_MEANING] = L"";
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, code, 0, wide, COUNT_OF(wide), NULL);
  char meaning[3 * LONGEST_MEANING] = "";
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, meaning, sizeof meaning, NULL, NULL);
  return status_error(STATUS_UNAVAILABLE, "%s: %.*s (Windows error %lu)", subject, (int)strcspn(meaning, ".\r\n"),
                      meaning, code);
}

Status os_capture_environment(void) {
  return OK;
}

/* Each C runtime in a process has a copy of the environment. The system's own is the one that they all write to. */
const char *os_variable(Arena *arena, const char *name) {
  const wchar_t *wide_name = WIDE(name);
  DWORD size = GetEnvironmentVariableW(wide_name, NULL, 0);
  wchar_t *value = NEW_ARRAY(arena, wchar_t, size + 1);
  GetEnvironmentVariableW(wide_name, value, size);
  return *value ? os_narrow(arena, value) : NULL;
}

static void free_environment(void *block) {
  FreeEnvironmentStringsW(block);
}

Strings os_variable_names(Arena *arena) {
  Strings names = {0};
  wchar_t *block = GetEnvironmentStringsW();
  if (block) arena_defer(arena, free_environment, block);
  for (const wchar_t *entry = block; entry && *entry; entry += wcslen(entry) + 1) {
    char *name = os_narrow(arena, entry);
    name[strcspn(name, "=")] = '\0';
    PUSH(arena, names, name);
  }
  return names;
}

void os_set_variable(const char *name, const char *value) {
  if (!is_guest) _wputenv_s(WIDE(name), WIDE(value));
}

const char *os_expand_home(Arena *arena, const char *path) {
  if (*path != '~' || strcspn(path, "/\\") != 1) return path;
  const char *home = os_variable(arena, "USERPROFILE");
  return home ? arena_printf(arena, "%s%s", home, path + 1) : path;
}

/* Emulation hides the processor from most calls, but not from these two. */
bool os_is_on_arm(void) {
  typedef BOOL(WINAPI * AskMachine)(HANDLE process, USHORT * emulated, USHORT * native);
  AskMachine ask = (AskMachine)(void (*)(void))GetProcAddress(GetModuleHandleW(L"kernel32"), "IsWow64Process2");
  USHORT emulated = 0;
  USHORT native = 0;
  if (ask && ask(GetCurrentProcess(), &emulated, &native) && native == IMAGE_FILE_MACHINE_ARM64) return true;
  char name[256] = "";
  GetEnvironmentVariableA("PROCESSOR_IDENTIFIER", name, sizeof name);
  return !strncmp(name, "ARM", strlen("ARM"));
}

void os_on_fork(void (*in_child)(void)) {
  (void)in_child;
}

void os_lock_stream(FILE *stream) {
  _lock_file(stream);
}

void os_unlock_stream(FILE *stream) {
  _unlock_file(stream);
}

#else
#include <pwd.h>
#include <stdatomic.h>
#include <unistd.h>

/* A copy never changes and is never freed, so reading one takes no lock. Its strings follow its entries. */
typedef struct Environment {
  struct Environment *older;
  char *entries[];
} Environment;

static _Atomic(Environment *) all_copies, latest_copy;

static bool are_same_entries(char *const *left, char *const *right) {
  for (; *left && *right; left++, right++) {
    if (strcmp(*left, *right) != 0) return false;
  }
  return !*left && !*right;
}

/* An equal copy from before, or else a new one. NULL without memory. */
static Environment *copy_environment(char *const *entries) {
  for (Environment *known = all_copies; known; known = known->older) {
    if (are_same_entries(known->entries, entries)) return known;
  }
  size_t count = 0;
  size_t text_bytes = 0;
  for (; entries[count]; count++) text_bytes += strlen(entries[count]) + 1;
  Environment *copy = malloc(sizeof *copy + ((count + 1) * sizeof(char *)) + text_bytes);
  if (!copy) return NULL;
  char *text = (char *)(copy->entries + count + 1);
  for (size_t i = 0; i < count; i++) {
    copy->entries[i] = text;
    text = stpcpy(text, entries[i]) + 1;
  }
  copy->entries[count] = NULL;
  copy->older = all_copies;
  while (!atomic_compare_exchange_weak(&all_copies, &copy->older, copy)) {
  }
  return copy;
}

static char *const NO_ENTRIES[] = {NULL};

Status os_capture_environment(void) {
  Environment *copy = copy_environment(environ ? environ : NO_ENTRIES);
  if (!copy) return status_out_of_memory();
  latest_copy = copy;
  return OK;
}

char *const *os_environment(void) {
  if (!latest_copy) status_destroy(os_capture_environment());
  const Environment *copy = latest_copy;
  return copy ? copy->entries : NO_ENTRIES;
}

const char *os_variable(Arena *arena, const char *name) {
  size_t length = strlen(name);
  for (char *const *entry = os_environment(); *entry; entry++) {
    if (strncmp(*entry, name, length) != 0 || (*entry)[length] != '=') continue;
    const char *value = *entry + length + 1;
    return *value ? arena_printf(arena, "%s", value) : NULL;
  }
  return NULL;
}

Strings os_variable_names(Arena *arena) {
  Strings names = {0};
  for (char *const *entry = os_environment(); *entry; entry++) {
    PUSH(arena, names, arena_printf(arena, "%.*s", (int)strcspn(*entry, "="), *entry));
  }
  return names;
}

void os_set_variable(const char *name, const char *value) {
  if (is_guest) return;
  (void)setenv(name, value, 1);
  status_destroy(os_capture_environment());
}

/* An empty name stands for the user of this process. NULL if the home is not known. */
static const char *home_of(Arena *arena, const char *user) {
  enum { RECORD_BYTES = 16384 };
  const char *home = *user ? NULL : os_variable(arena, "HOME");
  if (home) return home;
  char *record = NEW_ARRAY(arena, char, RECORD_BYTES);
  struct passwd entry;
  struct passwd *found = NULL;
  if (*user) {
    (void)getpwnam_r(user, &entry, record, RECORD_BYTES, &found);
  } else {
    (void)getpwuid_r(getuid(), &entry, record, RECORD_BYTES, &found);
  }
  return found ? found->pw_dir : NULL;
}

const char *os_expand_home(Arena *arena, const char *path) {
  if (*path != '~') return path;
  int name_length = (int)strcspn(path + 1, "/");
  const char *home = home_of(arena, arena_printf(arena, "%.*s", name_length, path + 1));
  return home ? arena_printf(arena, "%s%s", home, path + 1 + name_length) : path;
}

bool os_is_on_arm(void) {
#ifdef __aarch64__
  return true;
#else
  return false;
#endif
}

void os_on_fork(void (*in_child)(void)) {
  (void)pthread_atfork(NULL, NULL, in_child);
}

void os_lock_stream(FILE *stream) {
  flockfile(stream);
}

void os_unlock_stream(FILE *stream) {
  funlockfile(stream);
}
#endif
