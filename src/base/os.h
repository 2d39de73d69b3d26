/* What differs between Linux and Windows, apart from files (base/files.h) and shared libraries (base/dynamic.h).
 * Threads are POSIX threads on both, and every string is UTF-8. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/arena.h"

#ifdef _WIN32
#define OS_LIBRARY_NAME(stem) stem ".dll"
#define OS_PROGRAM_NAME(stem) stem ".exe"
#else
#define OS_LIBRARY_NAME(stem) "lib" stem ".so"
#define OS_PROGRAM_NAME(stem) stem
#endif

typedef LIST(const char *) Strings;

/* A variable of the environment; NULL if it is unset or empty. */
const char *os_variable(Arena *arena, const char *name);
Strings os_variable_names(Arena *arena);

/* For this process, the libraries in it, and its children. */
void os_set_variable(const char *name, const char *value);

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
#endif
