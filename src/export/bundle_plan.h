/* Stores one function's plan for one chip in a bundle. */
#pragma once

#include "bundle/programs.h"
#include "export/signature.h"

typedef struct {
  const ExportRequest *request;
  const Signature *signature;
  Blob *const *arguments;
  ProgramWriter *programs;
  Text *json; /* gets the members of the plan */
} PlanExport;

/* Runs the function on its arguments as any call would, which verifies and repairs it, and stores the outcome. */
MUST_USE Status export_plan(Arena *arena, const PlanExport *export);
