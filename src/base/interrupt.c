/* Polls for Ctrl+C through the application's hooks. */
#include "base/interrupt.h"

#include <math.h>

#include "base/os.h"

static const double POLL_SECONDS = 0.1;

static _Thread_local struct Hooks {
  int (*take)(void);
  bool (*stops)(void);
  void (*give_back)(void);
} hooks;
static _Thread_local InterruptWatch *innermost;

void interrupt_set_hooks(int (*take)(void), bool (*stops)(void), void (*give_back)(void)) {
  hooks = (struct Hooks){take, stops, give_back};
}

void interrupt_begin(InterruptWatch *watch) {
  *watch = (InterruptWatch){false, hooks.take ? os_seconds() + POLL_SECONDS : INFINITY, innermost};
  innermost = watch;
}

void interrupt_end(InterruptWatch *watch) {
  innermost = watch->outer;
  if (watch->cancelled) hooks.give_back();
}

void interrupt_poll(void) {
  InterruptWatch *watch = innermost;
  if (!watch || os_seconds() < watch->next_poll) return;
  bool is_pressed = hooks.take();
  watch->next_poll = is_pressed ? INFINITY : os_seconds() + POLL_SECONDS;
  watch->cancelled = is_pressed && hooks.stops();
  if (is_pressed && !watch->cancelled) hooks.give_back();
}
