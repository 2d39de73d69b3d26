/* The part of a manifest that describes a file's chip and functions. docs/export.md has the format. */
#pragma once

#include "export/signature.h"
#include "qnn/binary.h"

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

/* ---- The parts that a bundle's manifest has too */

/* The member "tensor". `port` gives its id, and may be NULL. The function's value is `factor` times the tensor's. */
void describe_tensor(Text *json, const QnnTensor *tensor, const QnnPort *port, double factor);
void describe_type(Text *json, const Value *value);
void describe_check(Text *json, const Plan *plan, Check check, const char *failure);
void describe_chip(Text *json, const char *key, QnnTarget target);

/* The member "seen" of an input. */
void describe_vouched(Text *json, Vouched range);
