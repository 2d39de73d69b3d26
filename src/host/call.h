/* The host executor, for callers that keep everything in an arena. */
#pragma once

#include "host/host.h"

/* The program lives as long as `arena`. */
MUST_USE Status host_compile_in(Arena *arena, const Region *region, const HostProgram **program);

/* Runs `program`, which was compiled from `region`, and leaves the arguments as they are. The results belong to
 * `arena`. */
MUST_USE Status host_call(Arena *arena, const HostProgram *program, const Region *region, Blob *const *arguments,
                          Blob ***results);

/* The same with a context, for a program that has launches or callbacks. */
MUST_USE Status host_call_with(Arena *arena, const HostProgram *program, const Region *region,
                               const HostContext *context, Blob *const *arguments, Blob ***results);

/* Both steps, for a region that runs once. */
MUST_USE Status host_call_once(Arena *arena, const Region *region, Blob *const *arguments, Blob ***results);
