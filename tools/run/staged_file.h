/* Files that are written whole or not at all. Each failure names the path and the cause. */
#pragma once

#include <stdio.h>

#include "base/arena.h"

typedef struct {
  const char *path, *temporary;
  FILE *stream;
} StagedFile;

/* Opens a file beside `path`. Unless staged_commit() succeeds, clearing the arena removes it. */
MUST_USE Status staged_open(Arena *arena, const char *path, StagedFile **file);
MUST_USE Status staged_commit(StagedFile *file);
