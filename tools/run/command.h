/* The command line of jax-qnn-run. */
#pragma once

#include "base/os.h"
#include "jax_qnn.h"

extern const char USAGE[];

typedef struct {
  const char *model, *function, *output_folder;
  Strings inputs; /* each "FILE" or "NAME=FILE" */
  LIST(JaxQnnOption) runtime_options, model_options;
  int repeats;
  bool wants_help, wants_info;
} Command;

/* `words` start with the program's name, and `command` points into them. */
MUST_USE Status command_read(Arena *arena, Strings words, Command *command);
