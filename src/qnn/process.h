/* Starting a worker process and exchanging bytes with it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

enum { PEER_LAST_WORDS = 512 };

/* The process at the other end of a channel. Zero-initialised, it stands for none. One thread at a time. */
typedef struct {
  int pid;
#ifdef _WIN32
  void *channel, *printing, *process, *job;
#else
  int channel;
  int printing; /* a child's standard output and error, which go to the debug log; or -1 */
#endif
  const atomic_bool *cancelled; /* may be NULL; once true, sending and receiving fail */
  double deadline;              /* by os_seconds(), or 0; the same once it has passed */
  size_t memory_limit;          /* of a child's resident bytes, or 0; the same once it holds more */
  char last_words[PEER_LAST_WORDS];
} Peer;

/* Starts the program `name`, which stands in the same folder as the binary that holds this code. The child is out of
 * reach of the terminal's signals, and dies with the calling thread (on Windows, with this process). */
MUST_USE Status peer_start(const char *name, Peer *child);

/* For that program: prepares the process, and returns its parent. */
Peer peer_parent(void);

/* Each moves exactly `size` bytes, or fails. */
MUST_USE Status peer_send(Peer *peer, const void *data, size_t size);
MUST_USE Status peer_receive(Peer *peer, void *data, size_t size);

/* The memory that the child holds now, or 0 if that cannot be found out. */
size_t peer_resident_bytes(const Peer *child);

/* Ends the child, and returns how it ended, with the last that it printed. */
MUST_USE Status peer_stop(Peer *child);

/* ---- Between process.c and the two implementations */

MUST_USE Status peer_transfer(Peer *peer, bool is_sending, char *data, size_t size);

/* Whether to stop waiting, and whether that could come true during a wait. */
bool peer_gives_up(const Peer *peer);
bool peer_may_give_up(const Peer *peer);

/* Logs what the child printed, and keeps the last line. */
void peer_note_printing(Peer *child, char *text);
