/* The outputs of a run: room for them, their checks, and their files. */
#pragma once

#include "command.h"
#include "manifest.h"
#include "whole_file.h"

typedef struct {
  Arena *arena;
  const Command *command;
  const Function *function;
  void **data;        /* for the graph to fill: its outputs, then its checks */
  StagedFile **files; /* NULL, or one for each output */
} Outputs;

/* Also opens the files, so that a bad folder costs no run. */
MUST_USE Status outputs_prepare(Arena *arena, const Command *command, const Function *function, Outputs *outputs);

/* After the run: checks them, prints a line on each, and writes the files. If a check fails, none is written. */
MUST_USE Status outputs_deliver(Outputs *outputs);
