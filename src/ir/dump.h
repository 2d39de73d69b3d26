/* What follows each pass: the IR is verified and, under the option `dump`, written to a file. */
#pragma once

#include "ir/graph.h"

/* The files of one compilation. They are numbered in the order in which they are written. */
typedef struct {
  const char *folder;
  const char *part; /* such as "graph0-", for the passes over one graph; or "" */
  int count;
} Dump;

/* A dump into a new folder under `parent`, named after the function; or NULL if `parent` is. */
Dump *dump_create(Arena *arena, const char *parent, const char *function);

/* Writes "07-fold_weights.ir", or the like. */
MUST_USE Status dump_text(Arena *arena, Dump *dump, const char *pass, const char *extension, const char *text);

/* `dump` may be NULL, and then only a build for the tests verifies. */
MUST_USE Status after_pass(Arena *arena, Dump *dump, const char *pass, const Region *region);
