/* Temporary folders for the C tests. */
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arena.h"

static inline int remove_visited(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

static inline void remove_tree(void *path) {
  nftw(path, remove_visited, 8, FTW_DEPTH | FTW_PHYS);
}

/* A new folder, which goes with all that it holds when the arena is cleared. */
static inline const char *scratch_folder(Arena *arena) {
  char *path = arena_printf(arena, "%s/jax-qnn-test-XXXXXX", P_tmpdir);
  if (!mkdtemp(path)) arena_out_of_memory();
  arena_defer(arena, remove_tree, path);
  return path;
}
