/* The inputs of a run, from the files that the command line names. */
#pragma once

#include "command.h"
#include "manifest.h"

/* Sets `inputs` to the bytes of each input of `function`, as the graph takes them. */
MUST_USE Status inputs_read(Arena *arena, const Command *command, const Function *function, void ***inputs);
