/* The part of a manifest that describes a file's chip and functions. docs/export.md has the format. */
#pragma once

#include "export/signature.h"

/* One function of the file. */
typedef struct {
  Signature signature;
  FileRequest request;
  FileGraph graph;
  Blob *binary; /* has its ports. The last function's has the context too */
  QnnCost cost;
} FileEntry;

typedef struct {
  const ExportRequest *request;
  FileEntry *entries; /* one for each of its functions */
  QnnTarget target;
  const char *qairt_version;
  bool shares_weights;
} ExportedFile;

MUST_USE Status describe_file(Text *json, const ExportedFile *file);
