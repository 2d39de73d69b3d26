/* Keeps what Qualcomm's libraries print inside our own process from the user. */
#pragma once

/* Between the two calls, what this thread prints to the C library's standard output goes to the debug log. The output
 * of other threads, and the file descriptor itself, are left alone. One thread at a time. */
void quiet_begin(void);
void quiet_end(void);
