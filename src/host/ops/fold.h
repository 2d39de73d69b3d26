/* The quick way to reduce, for a body that is one commutative op: along memory, and pairwise, which also keeps the
 * error of a float sum logarithmic. */
#pragma once

#include "host/body.h"
#include "host/elementwise/stream.h"

/* Reduces the ascending `axes`, of which there is at least one. `x` is not empty. */
Array plan_fold(Planner *p, const Body *body, StreamPlan x, Ints axes, Array initial);
