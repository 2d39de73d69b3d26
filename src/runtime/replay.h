/* Records what a call's callbacks return, so that verification can run the program again without calling them twice. */
#pragma once

#include "host/host.h"

typedef struct {
  HostContext live; /* whose callbacks really run */
  struct Reply *first, *last;
  size_t bytes;
  bool is_incomplete; /* the record grew too large, and was dropped */
} Replay;

/* Starts a record. Returns `live`, but with its callbacks recorded. */
HostContext replay_begin(Replay *replay, HostContext live);
void replay_clear(Replay *replay);

/* Returns `context`, but with its callbacks answered from the start of the record. One that is called more often than
 * it was recorded fails with STATUS_NOT_FOUND. */
HostContext replay_from_start(Replay *replay, HostContext context);
