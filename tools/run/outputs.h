/* What a run leaves: a line on each output, and files for the outputs and the state. */
#pragma once

#include "jax_qnn.h"
#include "staged_file.h"

typedef struct {
  Arena *arena;
  const JaxQnnModel *model;
  const JaxQnnFunction *function;
  StagedFile **files; /* NULL, or one for each output and then each array of state */
} Outputs;

/* Opens the files, so that a bad folder costs no run. `folder` may be NULL. */
MUST_USE Status outputs_open(Outputs *outputs, const char *folder);

MUST_USE Status outputs_deliver(const Outputs *outputs, const JaxQnnCall *call, JaxQnnState *state);
