/* What runs where, at what cost and with what error, as JSON for jax_qnn.explain(), profile() and compare(). */
#pragma once

#include "base/text.h"
#include "runtime/for_file.h"
#include "runtime/program.h"

/* The last is as the first, but prices only whole graphs. */
typedef enum { REPORT_EXPLAIN, REPORT_PROFILE, REPORT_COMPARE, REPORT_PRICE } ReportKind;

/* It only reads `arguments`. A profile and a comparison run the program, in `context`, which has no `launch`. Call it
 * inside an arena guard. */
MUST_USE Status report_write(Text *json, Program *program, ReportKind kind, HostContext context,
                             Blob *const *arguments);

/* Adds the members "report", of an exported graph, and "node_layers": for each QNN node, its position in the report's
 * layers, or -1 for the work of a prelude. */
MUST_USE Status report_write_export(Text *json, const FileGraph *graph, QnnCost cost);
