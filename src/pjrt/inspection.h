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
  const char *const *names;        /* of each function */
  const char *const *output_names; /* of all their results, one function after another */
  int output_count;
  int range_count;
  const GivenRange *ranges;
  const char *dlc_path; /* may be NULL */
  bool shares_weights, wants_reports;
} ExportOrder;

/* `binary` is ready together with `json`. */
MUST_USE Status inspection_export(const ExportOrder *order, Buffer **json, Buffer **binary);
