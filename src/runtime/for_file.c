#include "runtime/for_file.h"

#include "runtime/frozen.h"

static void clear_frozen(void *frozen) {
  frozen_clear(frozen);
}

static void clear_history(void *history) {
  history_clear(history);
}

Status compile_for_file(Arena *arena, PlanRequest request, FileGraph *made) {
  Blob *const *arguments = request.file->arguments;
  Frozen *frozen = NEW(arena, Frozen);
  arena_defer(arena, clear_frozen, frozen);
  request.history = NEW(arena, History);
  arena_defer(arena, clear_history, request.history);
  TRY(frozen_update(frozen, &request, arguments));
  *made = (FileGraph){request, frozen->blobs};
  TRY(plan_make(arena, &made->request, frozen->blobs, &made->plan));
  return launch_settle(launch_create(arena, request, &made->plan, 0), arguments, &made->settled);
}
