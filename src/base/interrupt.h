/* Ctrl+C for work that runs on the application's own thread, where Python cannot act on it until the work returns. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* How long a wait that can be cancelled sleeps between looks at its flag. */
enum { CANCEL_CHECK_MS = 20 };

/* For the calling thread only. `take` says whether Ctrl+C was pressed, and makes the application forget it until
 * `give_back`. `stops` says whether the application takes it as an order to stop. */
void interrupt_set_hooks(int (*take)(void), bool (*stops)(void), void (*give_back)(void));

typedef struct InterruptWatch {
  atomic_bool cancelled;
  double next_poll;
  struct InterruptWatch *outer;
} InterruptWatch;

/* Between these two, on one thread, interrupt_poll() turns Ctrl+C into `watch->cancelled`. The application gets it at
 * the end. They nest. */
void interrupt_begin(InterruptWatch *watch);
void interrupt_end(InterruptWatch *watch);

/* Cheap enough for every step of a program. It may wait for Python's lock, so hold no lock that a callback needs. */
void interrupt_poll(void);
