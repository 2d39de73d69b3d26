/* What process_posix.c and process_windows.c share. */
#include "qnn/process.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/os.h"

void peer_note_printing(Peer *child, char *text) {
  char *rest = NULL;
  for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
    log_printf(LOG_DEBUG, "worker %d: %s", child->pid, line);
    (void)snprintf(child->last_words, sizeof child->last_words, "%s", line);
  }
}

Status peer_send(Peer *peer, const void *data, size_t size) {
  return peer_transfer(peer, /*is_sending=*/true, (char *)data, size);
}

Status peer_receive(Peer *peer, void *data, size_t size) {
  return peer_transfer(peer, /*is_sending=*/false, data, size);
}

bool peer_gives_up(const Peer *peer) {
  if (peer->cancelled && *peer->cancelled) return true;
  if (peer->deadline > 0 && os_seconds() > peer->deadline) return true;
  return peer->memory_limit && peer_resident_bytes(peer) > peer->memory_limit;
}

bool peer_may_give_up(const Peer *peer) {
  return peer->cancelled || peer->deadline > 0 || peer->memory_limit;
}
