/* What verification adds for a graph that goes into a file. There is no host to move an op to, and no later call to
 * look at, so what a call would mend becomes a warning. */
#pragma once

#include "runtime/launch_state.h"

/* Whether all that is far off in `run` is a comparison, a class or a box that flipped within the margin of rounding. */
MUST_USE Status only_jumps_differ(Call *call, const Run *run, bool *only_jumps);

/* For a sound graph. Warns if a result is less accurate than a TPU's, or if the example proves nothing, and
 * fills in what `call->settled` says of verification. */
MUST_USE Status conclude_for_file(Call *call);
