/* Puts the graphs of whole programs into one file for a device, and describes it for the manifest. */
#pragma once

#include "base/text.h"
#include "runtime/for_file.h"

typedef struct {
  const char *name;
  const char *const *output_names; /* one for each result */
  const Module *module;
  const Options *options; /* the first function's say which chip */
  Blob *const *arguments;
} ExportFunction;

typedef struct {
  LIST(ExportFunction) functions;
  GivenRanges ranges;
  const char *dlc_path; /* where to write a DLC; NULL to make a context binary */
  bool shares_weights;
  const atomic_bool *cancelled;
  /* Adds members to the description of a function. May be NULL. */
  Status (*describe_more)(Text *json, const FileGraph *graph, QnnCost cost);
} ExportRequest;

/* `binary` lives in the arena of `json`, which says where in it the context binary lies. Call it inside a guard. */
MUST_USE Status export_run(const ExportRequest *request, Text *json, Blob **binary);
