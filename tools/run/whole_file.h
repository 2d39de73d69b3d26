/* Files that are read at once, and written whole or not at all. Each failure names the path and the cause. */
#pragma once

#include <stdio.h>

#include "base/blob.h"

/* The file's `size` bytes start at `offset` in `blob`, and a zero follows them. */
MUST_USE Status file_read_whole(Arena *arena, const char *path, size_t offset, Blob **blob, size_t *size);

typedef struct {
  const char *path, *temporary;
  FILE *stream;
} StagedFile;

/* Opens a file beside `path`. Unless staged_commit() succeeds, clearing the arena removes it. */
MUST_USE Status staged_open(Arena *arena, const char *path, StagedFile **file);
MUST_USE Status staged_commit(StagedFile *file);
