/* Running an executable. */
#pragma once

#include "runtime/buffer.h"

/* The next execution on this thread runs nothing and donates nothing. It queues a report on its arguments instead, and
 * fails. */
void execute_divert_to_report(void);

/* Ends the diversion. Returns the buffer that will hold the report, as a string of JSON, or NULL if nothing was
 * executed. */
Buffer *execute_take_report(void);
