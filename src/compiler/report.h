/* A plan as JSON, for jax_qnn.explain(). */
#pragma once

#include "base/text.h"
#include "compiler/plan.h"

/* `frozen` is as for plan_make(). With a NULL `plan`, it reports a program that may not use the NPU. On a chip with no
 * cost model, it prices the graphs on the proxy. */
MUST_USE Status report_write(Text *json, const PlanRequest *request, const Plan *plan, Blob *const *frozen);
