/* Keeps what Qualcomm's libraries print inside our own process from the user. */
#pragma once

/* Between the two calls, what this thread prints through `stdout` and `stderr` is dropped, or with log=debug goes to
 * standard error. The output of other threads, and the file descriptors, are left alone. One thread at a time. In an
 * app's process both do nothing. */
void quiet_begin(void);
void quiet_end(void);
