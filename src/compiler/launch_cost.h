/* How much work a graph needs before it is worth launching. */
#pragma once

#include "qnn/compile.h"

/* How many multiply-adds repay a launch. On a real NPU the first call times one, and the cache keeps the answer, so
 * that plans do not change from run to run. Elsewhere it goes by the times that Qualcomm publishes. */
double launch_multiply_adds(QnnTarget target);

/* Compares with that, and loads no library for work that is too small in any case. */
bool repays_a_launch(QnnTarget target, double multiply_adds);
