/* Frees each array after its last use. */
#include "host/planner.h"

enum { NEVER_READ = -1 };

typedef struct {
  int last_step; /* that reads it; the routine's results count as one more step */
  int reads;     /* by that step */
  bool needs_release;
  bool is_temporary;
} Lifetime;

static void note_reads(Lifetime *lives, const Input *inputs, int count, int step) {
  for (int i = 0; i < count; i++) {
    Lifetime *life = &lives[inputs[i].slot];
    life->reads = life->last_step == step ? life->reads + 1 : 1;
    life->last_step = step;
  }
}

static void mark_last_reads(const Planner *p, const Lifetime *lives, Input *inputs, int count, int step) {
  for (int i = 0; i < count; i++) {
    Lifetime life = lives[inputs[i].slot];
    SlotInfo slot = p->slots.at[inputs[i].slot];
    inputs[i].is_last = life.last_step == step && life.reads == 1 && !slot.is_window && slot.bytes == inputs[i].bytes;
  }
}

/* Notes what each output's slot may come to own. A kernel's small output owns nothing, unless it took an input over. */
static void note_writes(Lifetime *lives, Step *step, int index) {
  for (int i = 0; i < step->outputs.count; i++) {
    Output *output = &step->outputs.at[i];
    int kept = 0;
    FOR_EACH (candidate, output->reusable) {
      Input input = step->inputs.at[candidate];
      if (input.is_last && lives[input.slot].needs_release) output->reusable.at[kept++] = candidate;
    }
    if (!output->is_update) output->reusable.count = kept;
    Lifetime *life = &lives[output->slot];
    life->needs_release = step->control || output->bytes > INLINE_BYTES || kept > 0;
    life->last_step = MAX(life->last_step, index);
  }
}

static size_t peak_temporary_bytes(const Planner *p, const Lifetime *lives) {
  size_t live = 0;
  size_t peak = 0;
  FOR_EACH (step, p->routine->steps) {
    size_t reused = 0;
    FOR_EACH (output, step->outputs) {
      if (!lives[output.slot].is_temporary) continue;
      live += output.bytes;
      Input first = output.reusable.count ? step->inputs.at[output.reusable.at[0]] : (Input){0};
      if (first.is_last && lives[first.slot].is_temporary) reused += output.bytes;
    }
    peak = MAX(peak, live - reused);
    FOR_EACH (slot, step->dying) live -= lives[slot].is_temporary ? p->slots.at[slot].bytes : 0;
  }
  return peak;
}

void plan_lifetimes(Planner *p, int param_count) {
  Routine *routine = p->routine;
  int end = routine->steps.count;
  Lifetime *lives = NEW_ARRAY(p->arena, Lifetime, p->slots.count);
  for (int slot = 0; slot < p->slots.count; slot++) lives[slot] = (Lifetime){NEVER_READ, 0, slot < param_count};
  FOR_EACH (step, routine->steps) note_reads(lives, step->inputs.at, step->inputs.count, step_index);
  note_reads(lives, routine->results.at, routine->results.count, end);

  FOR_EACH (step, routine->steps) {
    mark_last_reads(p, lives, step->inputs.at, step->inputs.count, step_index);
    note_writes(lives, step, step_index);
    routine->widest_step = MAX(routine->widest_step, step->inputs.count + step->outputs.count);
  }
  mark_last_reads(p, lives, routine->results.at, routine->results.count, end);

  for (int slot = 0; slot < p->slots.count; slot++) {
    Lifetime *life = &lives[slot];
    if (!life->needs_release || life->last_step == end) continue;
    life->is_temporary = slot >= param_count && !p->slots.at[slot].is_window;
    if (life->last_step == NEVER_READ) {
      PUSH(p->arena, routine->unused_params, slot);
    } else {
      PUSH(p->arena, routine->steps.at[life->last_step]->dying, slot);
    }
  }
  routine->slot_count = p->slots.count;
  routine->temporary_bytes += peak_temporary_bytes(p, lives);
}
