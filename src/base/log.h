/* Messages for the user. Process-wide, and safe from any thread. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

typedef enum { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG } LogLevel;

void log_set_level(LogLevel level);
bool log_is_on(LogLevel level);

/* From now on, lines go to `sink` in place of standard error. NULL undoes that. */
typedef void (*LogSink)(const char *line);
void log_set_sink(LogSink sink);

/* Writes one line, if `level` is on. In an app's process it goes nowhere unless there is a sink. */
void log_printf(LogLevel level, const char *format, ...) PRINTF_LIKE(2);

/* Tells the user something that they should act on. With no handler, it goes to the log. */
void log_warn(const char *format, ...) PRINTF_LIKE(1);

/* From now on, warnings wait for log_deliver_warnings(), which passes them to `handler`. NULL undoes that. */
typedef void (*WarningHandler)(const char *message);
void log_set_warning_handler(WarningHandler handler);

/* Call it while holding no lock, since the handler may run Python. Nearly free when nothing waits. */
void log_deliver_warnings(void);
bool log_has_warnings(void);
