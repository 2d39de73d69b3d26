/* A compiled function: everything behind a PJRT executable that knows nothing of PJRT. */
#pragma once

#include "base/text.h"
#include "host/host.h"
#include "target/options.h"

typedef struct Program Program;

/* Takes `module` and the contents of `options`, even on failure. NPU graphs wait for the first run, which brings the
 * weights. */
MUST_USE Status program_create(Module *module, Options *options, Program **program);
void program_destroy(Program *program);

const Module *program_module(const Program *program);

/* False when no run can compile or launch an NPU graph. */
bool program_may_use_npu(const Program *program);

/* The most bytes of intermediate values on the host. */
size_t program_temporary_bytes(const Program *program);

/* As host_run(), with `launch` left unset in `context`. Safe from any thread, and from a callback of the program. */
MUST_USE Status program_run(Program *program, const HostContext *context, Blob **arguments, Blob **results);

/* Appends the report as JSON. With `arguments`, which it only reads, it first plans as a run on them would. Without,
 * it reports the plan of the last run. `cancelled` is as in HostContext. Call it inside an arena guard. */
MUST_USE Status program_report(Program *program, Blob *const *arguments, const atomic_bool *cancelled, Text *json);
