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

/* Passes, by their positions in that list. */
typedef uint32_t PassSet;
#define EVERY_PASS UINT32_MAX

static inline PassSet pass_bit(int position) {
  return 1U << (unsigned)position;
}

static inline PassSet passes_from(int position) {
  return ~(pass_bit(position) - 1);
}

/* Makes a program ready for placement. `frozen` has a blob or NULL for each parameter, and outlives the result. `dump`
 * may be NULL. */
MUST_USE Status run_program_passes(Arena *arena, const Region *program, Blob *const *frozen, PassSet skipped,
                                   Dump *dump, const Region **prepared);
