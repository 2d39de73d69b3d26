/* The command line of jax-qnn-run. */
#pragma once

#include "base/os.h"
#include "target/options.h"

extern const char USAGE[];

typedef struct {
  const char *model, *manifest, *function, *output_folder;
  Strings inputs; /* each "FILE" or "NAME=FILE" */
  LIST(Setting) settings;
  int repeats;
  bool names_chip, wants_help, wants_info, skips_checks;
} Command;

/* `words` start with the program's name, and `command` points into them. */
MUST_USE Status command_read(Arena *arena, Strings words, Command *command);
