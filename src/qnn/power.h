/* Votes on the NPU's clocks. A vote is slow, so a thread of its own casts it, and a launch never waits for one. The
 * vote is withdrawn when no launch has come for a while. Process-wide, and safe from any thread. */
#pragma once

#include "qnn/library.h"

/* Around each launch on a real NPU. */
void power_begin_launch(const QnnLibrary *library, Power mode);
void power_end_launch(void);

/* The NPU has restarted, and so has forgotten the vote. */
void power_vote_again(void);

/* Withdraws the vote now, and waits until that is done. Call it before the process exits. */
void power_release(void);
