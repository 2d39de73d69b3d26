/* Runs of a tensor's channels, for the passes over a QNN graph. */
#pragma once

#include "lower/emit.h"

QnnTensorId take_channels(Emitter *e, QnnTensorId x, int64_t first, int64_t count);

/* Whether the node, which may be NULL, is a slice that does just that. */
bool takes_channels(const Emitter *e, const QnnNode *slice, int64_t *first);
