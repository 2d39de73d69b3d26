/* The manifest that jax_qnn.export() writes beside a binary. */
#pragma once

#include "qnn/binary.h"

typedef struct {
  const char *name;
  const char *dtype; /* this and the next as in JAX */
  Ints shape;
  QnnTensor tensor; /* as we hold it: float32, int32 or bool */
  QnnTensor stored; /* as the graph has it */
  uint32_t id;
  double factor;                /* JAX's number is this times the graph's */
  double low, high;             /* where an input or a check must stay; infinite if anywhere */
  const char *source, *failure; /* of a check: the op that it guards, and what it means to fail */
} Port;

typedef LIST(Port) Ports;

typedef struct {
  const char *name;
  Ports inputs, outputs, checks;
} Function;

typedef struct {
  const char *sha256, *qairt_version, *soc;
  double bytes;
  int soc_id, hexagon, vtcm_mb;
  bool shares_weights;
  LIST(Function) functions;
} Manifest;

/* Fails for the manifest of a DLC too. */
MUST_USE Status manifest_read(Arena *arena, const char *path, Manifest *manifest);

/* "float32 [1, 128]" */
const char *type_text(Arena *arena, const char *dtype, Ints shape);
