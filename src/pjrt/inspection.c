#include "pjrt/inspection.h"

#include <stdlib.h>

#include "compiler/report.h"
#include "runtime/queue.h"

typedef struct {
  Task task;
  Captured *call;
  Buffer *answer;
  const atomic_bool *cancelled;
  Arena arena;
} Inspection;

static Status write_report(void *context, const ProgramView *view) {
  Inspection *inspection = context;
  Text json = {&inspection->arena};
  TRY(report_write(&json, &view->request, view->plan, view->frozen));
  return blob_create_copy(text_string(&json), json.length + 1, &inspection->answer->blob);
}

static Status run(Task *task, const atomic_bool *cancelled) {
  Inspection *inspection = (Inspection *)task;
  Captured *call = inspection->call;
  Status status = captured_await(call);
  if (!status) status = program_visit(call->executable->program, call->arguments, cancelled, write_report, inspection);
  arena_clear(&inspection->arena);
  captured_destroy(call);
  buffer_release(inspection->answer);
  free(inspection);
  return status;
}

Status inspection_report(Captured *call, Buffer **json) {
  Inspection *inspection = calloc(1, sizeof *inspection);
  if (!inspection) return status_out_of_memory();
  *inspection = (Inspection){{run}, call};
  TRY(event_create(&inspection->task.done));
  TRY(buffer_create(inspection->task.done, &inspection->answer));
  *json = buffer_retain(inspection->answer);
  queue_submit(&inspection->task);
  return OK;
}
