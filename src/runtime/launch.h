/* One NPU graph of a plan at run time. It gives the right answer on every call: from the NPU where its checks and
 * verification hold, and otherwise from the host, while it repairs the graph for the calls to come. */
#pragma once

#include "compiler/plan.h"

typedef struct Launch Launch;

/* Lives as long as `arena`; so do the plan and what the request points to. */
Launch *launch_create(Arena *arena, PlanRequest request, const Plan *plan, int index);

/* As HostContext.launch. Calls from several threads take turns. */
MUST_USE Status launch_run(Launch *launch, const atomic_bool *cancelled, Blob *const *inputs, Blob **outputs);
