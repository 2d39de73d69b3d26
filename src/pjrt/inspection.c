#include "pjrt/inspection.h"

#include <stdlib.h>

#include "pjrt/callback.h"
#include "runtime/queue.h"

typedef struct {
  Task task;
  Arena arena;
  const atomic_bool *cancelled;
  Buffer *json, *binary;
  ReportKind kind;
  const ExportOrder *order; /* only until the work is queued */
  ExportRequest export;     /* has no functions in a report */
  int count;
  Captured *calls[];
} Inspection;

static void inspection_destroy(Inspection *inspection) {
  arena_clear(&inspection->arena);
  for (int i = 0; i < inspection->count; i++) captured_destroy(inspection->calls[i]);
  buffer_release(inspection->json);
  buffer_release(inspection->binary);
  free(inspection);
}

static Status inspect(void *context) {
  Inspection *inspection = context;
  for (int i = 0; i < inspection->count; i++) TRY(captured_await(inspection->calls[i], inspection->cancelled));
  Text json = {&inspection->arena};
  if (inspection->export.functions.count) {
    Blob *binary = NULL;
    inspection->export.cancelled = inspection->cancelled;
    TRY(export_run(&inspection->export, &json, &binary));
    inspection->binary->blob = blob_retain(binary);
  } else {
    const Captured *call = inspection->calls[0];
    HostContext host = {.callback = callback_run,
                        .cancelled = inspection->cancelled,
                        .polls_interrupts = call->executable->workload.has_callbacks};
    TRY(report_write(&json, call->executable->program, inspection->kind, host, call->arguments));
  }
  return blob_create_copy(text_string(&json), json.length + 1, &inspection->json->blob);
}

static Status run(Task *task, const atomic_bool *cancelled) {
  Inspection *inspection = (Inspection *)task;
  inspection->cancelled = cancelled;
  Status status = arena_guard(inspect, inspection);
  inspection_destroy(inspection);
  return status;
}

static Status inspection_create(Captured *const *calls, int count, Inspection **inspection) {
  Inspection *created = *inspection = calloc(1, sizeof *created + ((size_t)count * sizeof *calls));
  if (!created) {
    for (int i = 0; i < count; i++) captured_destroy(calls[i]);
    return status_out_of_memory();
  }
  created->task.run = run;
  created->count = count;
  for (int i = 0; i < count; i++) created->calls[i] = calls[i];
  Status status = event_create(&created->task.done);
  if (!status) status = buffer_create(created->task.done, &created->json);
  if (!status) status = buffer_create(created->task.done, &created->binary);
  if (status) {
    event_release(created->task.done);
    inspection_destroy(created);
  }
  return status;
}

Status inspection_report(Captured *call, ReportKind kind, Buffer **json) {
  bool calls_back = kind != REPORT_EXPLAIN && call->executable->workload.has_callbacks;
  Inspection *inspection = NULL;
  TRY(inspection_create(&call, 1, &inspection));
  inspection->kind = kind;
  *json = buffer_retain(inspection->json);
  if (calls_back) { /* the queue's thread never runs Python */
    queue_bypass(&inspection->task);
  } else {
    queue_submit(&inspection->task);
  }
  return OK;
}

static Status copy_order(void *context) {
  Inspection *inspection = context;
  Arena *arena = &inspection->arena;
  const ExportOrder *order = inspection->order;
  const char **output_names = NEW_ARRAY(arena, const char *, order->output_count);
  for (int i = 0; i < order->output_count; i++) output_names[i] = arena_printf(arena, "%s", order->output_names[i]);
  int named = 0;
  for (int i = 0; i < order->count; i++) {
    const Captured *call = order->calls[i];
    const Module *module = program_module(call->executable->program);
    const char **names = NEW_ARRAY(arena, const char *, module->main->results.count);
    FOR_EACH (value, module->main->results) {
      names[value_index] =
          dtype_of(value) != DT_TOKEN && named < order->output_count ? output_names[named++] : "output";
    }
    PUSH(arena, inspection->export.functions,
         (ExportFunction){arena_printf(arena, "%s", order->names[i]), names, module,
                          program_options(call->executable->program), call->arguments});
  }
  for (const GivenRange *range = order->ranges; range && range < order->ranges + order->range_count; range++) {
    PUSH(arena, inspection->export.ranges,
         (GivenRange){arena_printf(arena, "%s", range->input), range->low, range->high});
  }
  inspection->export.shares_weights = order->shares_weights;
  if (order->wants_reports) inspection->export.describe_more = report_write_export;
  if (order->dlc_path) inspection->export.dlc_path = arena_printf(arena, "%s", order->dlc_path);
  return OK;
}

Status inspection_export(const ExportOrder *order, Buffer **json, Buffer **binary) {
  Inspection *inspection = NULL;
  TRY(inspection_create(order->calls, order->count, &inspection));
  inspection->order = order;
  Status status = arena_guard(copy_order, inspection);
  if (status) {
    event_release(inspection->task.done);
    inspection_destroy(inspection);
    return status;
  }
  *json = buffer_retain(inspection->json);
  *binary = buffer_retain(inspection->binary);
  queue_submit(&inspection->task);
  return OK;
}
