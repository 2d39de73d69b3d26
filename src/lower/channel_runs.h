/* Runs of a tensor's channels, for the passes over a QNN graph. */
#pragma once

#include "lower/emit.h"

/* Whether the node, which may be NULL, is a slice that takes a run of channels, from `first` on, and all of the other
 * axes. */
bool takes_channels(const Emitter *e, const QnnNode *slice, int64_t *first);
