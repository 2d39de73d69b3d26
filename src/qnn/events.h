/* The tree of events in one of QNN's profiles. */
#pragma once

#include "qnn/abi.h"

typedef void (*QnnEventVisitor)(void *context, const AbiEvent *event);

/* Shows `visit` each event that can be read, at any depth. Call it inside qnn_enter(). */
AbiResult qnn_visit_events(const AbiFunctions *api, AbiHandle profile, QnnEventVisitor visit, void *context);
