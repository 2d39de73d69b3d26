/* argmax and argmin; see ir/argmax.h. */
#pragma once

#include "host/planner.h"

/* Whether the reduce is one that plan_argmax() does quicker than a sweep. Sets `extreme` to OP_MAX or OP_MIN. */
bool is_argmax(const Planner *p, const Node *node, Op *extreme);
MUST_USE Status plan_argmax(Planner *p, const Node *node, Op extreme);
