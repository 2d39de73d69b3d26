/* A compiled function: everything behind a PJRT executable that knows nothing of PJRT. */
#pragma once

#include "compiler/plan.h"
#include "host/host.h"
#include "runtime/launch.h"
#include "target/options.h"

typedef struct Program Program;

/* Takes `module` and the contents of `options`, even on failure. NPU graphs wait for the first run, which brings the
 * weights. */
MUST_USE Status program_create(Module *module, Options *options, Program **program);
void program_destroy(Program *program);

const Module *program_module(const Program *program);
const Options *program_options(const Program *program);

/* False when no run can compile or launch an NPU graph. */
bool program_may_use_npu(const Program *program);

/* The most bytes of intermediate values on the host. */
size_t program_temporary_bytes(const Program *program);

/* As host_run(), with `launch` left unset in `context`. Safe from any thread, and from a callback of the program. */
MUST_USE Status program_run(Program *program, const HostContext *context, Blob **arguments, Blob **results);

/* Does the planning and compiling that a first run on `arguments` would. It only reads them. */
MUST_USE Status program_prepare(Program *program, Blob *const *arguments, const atomic_bool *cancelled);
bool program_is_unprepared(const Program *program);

/* The plan that a run would follow. */
typedef struct {
  PlanRequest request;
  const Plan *plan;        /* NULL if the program may not use the NPU */
  Blob *const *frozen;     /* as for plan_make(); NULL if there is no graph */
  Launch *const *launches; /* one for each graph of the plan */
} ProgramView;

/* Plans as a run on `arguments` would, which it only reads, and calls `visitor` inside an arena guard. The visitor may
 * run the program. `cancelled` is as in HostContext. */
typedef Status (*ProgramVisitor)(void *context, const ProgramView *view);
MUST_USE Status program_visit(Program *program, Blob *const *arguments, const atomic_bool *cancelled,
                              ProgramVisitor visitor, void *context);
