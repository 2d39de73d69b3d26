#include "staged_file.h"

#include <errno.h>
#include <string.h>

#include "base/files.h"

static Status failure(const char *action, const char *path) {
  return status_error(STATUS_NOT_FOUND, "cannot %s %s: %s", action, path, strerror(errno));
}

static void abandon(void *staged) {
  StagedFile *file = staged;
  if (file->stream) (void)fclose(file->stream);
  file_remove(file->temporary);
}

Status staged_open(Arena *arena, const char *path, StagedFile **file) {
  StagedFile *staged = *file = NEW(arena, StagedFile);
  *staged = (StagedFile){path, arena_printf(arena, "%s.part", path)};
  file_make_folders(path);
  staged->stream = file_create(staged->temporary);
  if (!staged->stream) return failure("write", path);
  arena_defer(arena, abandon, staged);
  return OK;
}

Status staged_commit(StagedFile *file) {
  bool is_written = !ferror(file->stream);
  is_written &= !fclose(file->stream);
  file->stream = NULL;
  return is_written && file_replace(file->temporary, file->path) ? OK : failure("write", file->path);
}
