/* The files that the command line gives for a function's inputs, and for the model's state. */
#pragma once

#include "arrays.h"
#include "command.h"

typedef struct {
  const JaxQnnFunction *function;
  void **inputs; /* one for each of the function's */
  void **states; /* one for each of the model's; NULL where none is given */
} Inputs;

/* Picks the function, by its name and then by the shapes of the files, and reads them. */
MUST_USE Status inputs_read(Arena *arena, const Command *command, const JaxQnnModel *model, Inputs *inputs);
