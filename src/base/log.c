/* The log, and the warnings that wait to be delivered. */
#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"

enum { LONGEST_WARNING = 2048 };

typedef struct Warning {
  struct Warning *older;
  char message[LONGEST_WARNING];
} Warning;

static _Atomic LogLevel current_level = LOG_WARNING;
static _Atomic WarningHandler current_handler;
static _Atomic LogSink current_sink;
static _Atomic(Warning *) newest_warning;

void log_set_level(LogLevel level) {
  current_level = level;
}

bool log_is_on(LogLevel level) {
  return level <= current_level;
}

void log_set_sink(LogSink sink) {
  current_sink = sink;
}

static void print_line(const char *format, va_list args) {
  FILE *stream = stderr; /* read once, since qnn/quiet.c may swap it meanwhile */
  os_lock_stream(stream);
  (void)fputs("jax_qnn: ", stream);
  (void)vfprintf(stream, format, args);
  (void)fputc('\n', stream);
  os_unlock_stream(stream);
}

void log_printf(LogLevel level, const char *format, ...) {
  if (!log_is_on(level)) return;
  LogSink sink = current_sink;
  va_list args;
  va_start(args, format);
  if (sink) {
    char line[LONGEST_WARNING];
    (void)vsnprintf(line, sizeof line, format, args);
    sink(line);
  } else if (!os_is_guest()) {
    print_line(format, args);
  }
  va_end(args);
}

void log_warn(const char *format, ...) {
  Warning *warning = log_is_on(LOG_WARNING) ? malloc(sizeof *warning) : NULL;
  if (!warning) return;
  va_list args;
  va_start(args, format);
  (void)vsnprintf(warning->message, sizeof warning->message, format, args);
  va_end(args);
  warning->older = newest_warning;
  while (!atomic_compare_exchange_weak(&newest_warning, &warning->older, warning)) {
  }
  if (!current_handler) log_deliver_warnings();
}

void log_set_warning_handler(WarningHandler handler) {
  current_handler = handler;
}

static Warning *reversed(Warning *list) {
  Warning *result = NULL;
  while (list) {
    Warning *rest = list->older;
    list->older = result;
    result = list;
    list = rest;
  }
  return result;
}

bool log_has_warnings(void) {
  return atomic_load_explicit(&newest_warning, memory_order_relaxed) != NULL;
}

void log_deliver_warnings(void) {
  if (!log_has_warnings()) return;
  for (Warning *warning = reversed(atomic_exchange(&newest_warning, NULL)), *next = NULL; warning; warning = next) {
    WarningHandler handler = current_handler;
    if (handler) {
      handler(warning->message);
    } else {
      log_printf(LOG_WARNING, "%s", warning->message);
    }
    next = warning->older;
    free(warning);
  }
}
