/* QNN's own measurements of the launches that this thread makes. On the simulator they are the host's time. */
#pragma once

#include "qnn/library.h"

typedef struct {
  int node_count;
  int64_t *node_cycles; /* by position in the graph; the caller's array, which is added to */
  int64_t cycles, microseconds;
} QnnTiming;

/* Calls `launch(context)`, and adds to `timing` what QNN measured of the one launch that this made. */
MUST_USE Status qnn_time_launch(Backend backend, Status (*launch)(void *context), void *context, QnnTiming *timing);

/* For a session: the profile to give to a launch on this thread. Usually NULL. */
AbiHandle qnn_launch_profile(void);
