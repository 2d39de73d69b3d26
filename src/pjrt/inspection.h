/* Reports on captured calls, and exports them. Each function consumes its calls, even on failure, and gives work in
 * progress: a buffer that will hold a string of JSON. */
#pragma once

#include "export/export.h"
#include "pjrt/capture.h"
#include "report/report.h"

MUST_USE Status inspection_report(Captured *call, ReportKind kind, Buffer **json);

/* Everything in an order is copied. */
typedef struct {
  int count;
  Captured *const *calls;
  /* An object. Its "functions" has an ExportFunction.order for each call, and its other members are those of an
   * ExportRequest. */
  const char *json;
  const char *path; /* of the file, where the plugin writes that itself; otherwise NULL */
} ExportOrder;

/* `binary` is ready together with `json`. */
MUST_USE Status inspection_export(const ExportOrder *order, Buffer **json, Buffer **binary);
