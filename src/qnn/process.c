/* What process_posix.c and process_windows.c share. */
#include "qnn/process.h"

#include <stdio.h>
#include <string.h>

#include "base/cpu.h"
#include "base/log.h"
#include "base/os.h"

void peer_note_printing(Peer *child, char *text) {
  char *rest = NULL;
  for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
    log_printf(LOG_DEBUG, "worker %d: %s", child->pid, line);
    (void)snprintf(child->last_words, sizeof child->last_words, "%s", line);
  }
}

int process_core_count(void) {
  return cpu_count();
}

bool peer_gives_up(const Peer *peer) {
  return (peer->cancelled && *peer->cancelled) || (peer->deadline > 0 && os_seconds() > peer->deadline);
}
