/* Shows on a terminal that long work is going on. In a pipe or a file it writes nothing, and starts no thread. */
#pragma once

typedef struct Progress Progress;

/* From 2 seconds on, a line on standard error has `doing`, `name` and the time. Both strings must last until the end.
 * Returns NULL if there will be no line. */
Progress *progress_begin(const char *doing, const char *name);

/* Wipes the line. Accepts NULL. */
void progress_end(Progress *progress);
