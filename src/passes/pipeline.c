#include "passes/pipeline.h"

#include "ir/rewrite.h"
#include "passes/passes.h"

ProgramPasses program_passes(void) {
  static const ProgramPass PASSES[] = {
#define PROGRAM_PASS(name) {#name, name},
#include "passes/passes.def"
  };
  return (ProgramPasses){COUNT_OF(PASSES), PASSES};
}

/* A plan lasts as long as its executable, so `arena` keeps only what the last pass made. */
Status run_program_passes(Arena *arena, const Region *program, Blob *const *frozen, PassSet skipped, Dump *dump,
                          const Region **prepared) {
  Arena *work = arena_child(arena);
  if (dump) TRY(after_pass(work, dump, "read", program));
  const Region *region = simplify(work, freeze(work, program, frozen));
  TRY(after_pass(work, dump, "freeze", region));
  FOR_EACH (pass, program_passes()) {
    if (skipped & pass_bit(pass_index)) continue;
    region = simplify(work, pass.run(work, region));
    TRY(after_pass(work, dump, pass.name, region));
    Arena *next = arena_child(arena);
    region = region_copy(next, region);
    arena_clear(work);
    work = next;
  }
  *prepared = region;
  return OK;
}
