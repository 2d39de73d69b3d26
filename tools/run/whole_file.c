#include "whole_file.h"

#include <errno.h>
#include <string.h>

#include "base/files.h"

#ifdef _WIN32
#define fseeko _fseeki64
#define ftello _ftelli64
#endif

static Status failure(const char *action, const char *path) {
  return status_error(STATUS_NOT_FOUND, "cannot %s %s: %s", action, path, strerror(errno));
}

static void close_stream(void *stream) {
  (void)fclose(stream);
}

Status file_read_whole(Arena *arena, const char *path, size_t offset, Blob **blob, size_t *size) {
  FILE *stream = file_open_to_read(path);
  if (!stream) return failure("read", path);
  arena_defer(arena, close_stream, stream);
  bool is_readable = fgetc(stream) != EOF || !ferror(stream); /* a folder opens, but has no first byte */
  int64_t length = is_readable && !fseeko(stream, 0, SEEK_END) ? ftello(stream) : -1;
  if (length < 0 || fseeko(stream, 0, SEEK_SET)) return failure("read", path);
  *size = (size_t)length;
  *blob = blob_in_arena(arena, offset + *size + 1);
  char *bytes = (char *)(*blob)->data + offset;
  bytes[*size] = '\0';
  return fread(bytes, 1, *size, stream) == *size ? OK : failure("read", path);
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
