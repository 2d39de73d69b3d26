#include "base/os.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { KILO = 1000, MEGA = KILO * KILO, GIGA = MEGA * KILO };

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
  _wputenv_s(WIDE(name), WIDE(value));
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
#include <unistd.h>

const char *os_variable(Arena *arena, const char *name) {
  const char *value = getenv(name);
  return value && *value ? arena_printf(arena, "%s", value) : NULL;
}

Strings os_variable_names(Arena *arena) {
  Strings names = {0};
  for (char **entry = environ; entry && *entry; entry++) {
    PUSH(arena, names, arena_printf(arena, "%.*s", (int)strcspn(*entry, "="), *entry));
  }
  return names;
}

void os_set_variable(const char *name, const char *value) {
  (void)setenv(name, value, 1);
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
