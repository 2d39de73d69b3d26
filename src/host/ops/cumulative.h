/* Cumulative reductions, which JAX lowers to a reduce_window whose window is as long as its axis. */
#pragma once

#include "host/planner.h"

/* The axis along which each window holds everything before its position, or everything after; or else -1. */
int cumulative_axis(const Node *node);

MUST_USE Status plan_cumulation(Planner *p, const Node *node, int axis);
