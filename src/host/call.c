#include "host/call.h"

static void destroy_program(void *program) {
  host_program_destroy(program);
}

Status host_compile_in(Arena *arena, const Region *region, const HostProgram **program) {
  HostProgram *compiled = NULL;
  TRY(host_compile(region, &compiled));
  arena_defer(arena, destroy_program, compiled);
  *program = compiled;
  return OK;
}

typedef LIST(Blob *) Blobs;

static void release_all(void *blobs) {
  FOR_EACH (blob, *(Blobs *)blobs) blob_release(blob);
}

Status host_call_with(Arena *arena, const HostProgram *program, const Region *region, const HostContext *context,
                      Blob *const *arguments, Blob ***results) {
  Blobs *made = NEW(arena, Blobs);
  made->at = NEW_ARRAY(arena, Blob *, region->results.count);
  arena_defer(arena, release_all, made);
  Blob **lent = NEW_ARRAY(arena, Blob *, region->params.count);
  for (int i = 0; i < region->params.count; i++) lent[i] = blob_retain(arguments[i]);
  TRY(host_run(program, context, lent, made->at));
  made->count = region->results.count;
  *results = made->at;
  return OK;
}

Status host_call(Arena *arena, const HostProgram *program, const Region *region, Blob *const *arguments,
                 Blob ***results) {
  return host_call_with(arena, program, region, NULL, arguments, results);
}

Status host_call_once(Arena *arena, const Region *region, Blob *const *arguments, Blob ***results) {
  const HostProgram *program = NULL;
  TRY(host_compile_in(arena, region, &program));
  return host_call(arena, program, region, arguments, results);
}
