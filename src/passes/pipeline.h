/* Runs the passes over a whole program, as passes.def lists them. */
#pragma once

#include "ir/dump.h"

typedef struct {
  const char *name;
  const Region *(*run)(Arena *arena, const Region *region);
} ProgramPass;

typedef struct {
  int count;
  const ProgramPass *at;
} ProgramPasses;

ProgramPasses program_passes(void);

/* Makes a program ready for placement. `frozen` has a blob or NULL for each parameter, and outlives the result. `dump`
 * may be NULL. */
MUST_USE Status run_program_passes(Arena *arena, const Region *program, Blob *const *frozen, Dump *dump,
                                   const Region **prepared);
