#include "pjrt/inspection.h"

#include <stdlib.h>
#include <string.h>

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
  inspection->export.cancelled = inspection->cancelled;
  if (inspection->export.bundle_path) {
    TRY(export_bundle(&inspection->export, &json));
    TRY(blob_create(0, &inspection->binary->blob));
  } else if (inspection->export.functions.count) {
    Blob *binary = NULL;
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
  bool runs_program = kind == REPORT_PROFILE || kind == REPORT_COMPARE;
  bool calls_back = runs_program && call->executable->workload.has_callbacks;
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
  ExportRequest *request = &inspection->export;
  const Json *json = NULL;
  TRY(json_read(arena, order->json, &json));
  FOR_EACH (function, json_member(json, "functions")->items) {
    const Captured *call = order->calls[function_index];
    const Program *program = call->executable->program;
    PUSH(arena, request->functions,
         (ExportFunction){program_module(program), program_options(program), call->arguments, function});
  }
  FOR_EACH (range, json_member(json, "ranges")->items) {
    PUSH(arena, request->ranges,
         (GivenRange){range->key, (int64_t)range->items.at[0]->number, (int64_t)range->items.at[1]->number});
  }
  request->shares_weights = json_member(json, "shares_weights")->number != 0;
  request->has_exact_ports = json_member(json, "exact_ports")->number != 0;
  if (json_member(json, "reports")->number != 0) request->describe_more = report_write_export;
  request->has_host_weights = json_member(json, "host_weights")->number != 0;
  request->chip_count = (int)json_member(json, "chip_count")->number;
  request->package_version = json_member(json, "version")->string;
  const char *path = order->path ? arena_printf(arena, "%s", order->path) : NULL;
  if (!strcmp(json_member(json, "format")->string, "bundle")) {
    request->bundle_path = path;
  } else {
    request->dlc_path = path;
  }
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
