/* What differs between Linux and Windows, apart from files (base/files.h) and shared libraries (base/dynamic.h).
 * Threads are POSIX threads on both, and every string is UTF-8. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/arena.h"

#ifdef _WIN32
#define OS_LIBRARY_SUFFIX ".dll"
#define OS_LIBRARY_NAME(stem) stem OS_LIBRARY_SUFFIX
#define OS_PROGRAM_NAME(stem) stem ".exe"
#else
#define OS_LIBRARY_SUFFIX ".so"
#define OS_LIBRARY_NAME(stem) "lib" stem OS_LIBRARY_SUFFIX
#define OS_PROGRAM_NAME(stem) stem
#endif

typedef LIST(const char *) Strings;

/* Copies the environment for the functions below, which any thread may call, since they read only the latest copy:
 * getenv() could crash while the user's thread is in setenv(). Call this one only while that thread waits for us. The
 * first read makes a copy if there is none. Windows locks its environment, and so needs no copy. */
MUST_USE Status os_capture_environment(void);

/* A variable of the environment; NULL if it is unset or empty. */
const char *os_variable(Arena *arena, const char *name);
Strings os_variable_names(Arena *arena);

/* From now on this code is a guest in an app's process. It then leaves the environment and the standard streams alone.
 */
void os_become_guest(void);
bool os_is_guest(void);

/* For this process, the libraries in it, and its children. A guest sets nothing. */
void os_set_variable(const char *name, const char *value);

/* "~/x" or "~user/x" as a shell reads it. Any other path stays as it is, as does one whose home is not known. */
const char *os_expand_home(Arena *arena, const char *path);

/* Has the child of each later fork() call `in_child`. Windows has no fork(). */
void os_on_fork(void (*in_child)(void));

/* Whether the processor is an Arm, even if this is x86 code that Windows emulates on it. */
bool os_is_on_arm(void);

/* A steady clock, which starts anywhere. */
double os_seconds(void);

/* As pthread_cond_wait(), and returns false if the time ran out. */
bool os_wait_for(pthread_cond_t *condition, pthread_mutex_t *mutex, int milliseconds);

/* Returns freed memory to the system. */
void os_trim_memory(void);

/* Keeps other threads from writing to the stream meanwhile. */
void os_lock_stream(FILE *stream);
void os_unlock_stream(FILE *stream);

#ifdef _WIN32
enum { OS_LONGEST_PATH = 4096 };

/* For calls into Windows. Returns `wide`, which is left empty if the text does not fit. */
const wchar_t *os_widen(const char *text, wchar_t wide[OS_LONGEST_PATH]);
#define WIDE(text) os_widen(text, (wchar_t[OS_LONGEST_PATH]){0})
char *os_narrow(Arena *arena, const wchar_t *wide);

/* "<subject>: <what GetLastError() means>" */
MUST_USE Status os_last_error(const char *subject);
#else
/* The latest copy, in the form of `environ`. It lasts as long as the process. */
char *const *os_environment(void);
#endif
