#include "base/mapping.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"

typedef struct {
  void *start; /* NULL for an empty file, which cannot be mapped */
  size_t size;
} Mapping;

#ifdef _WIN32
#include <io.h>
#include <windows.h>

static bool map_stream(FILE *stream, Mapping *mapping) {
  struct _stat64 facts;
  if (_fstat64(_fileno(stream), &facts)) return false;
  mapping->size = (size_t)facts.st_size;
  if (!mapping->size) return true;
  HANDLE section = CreateFileMappingW((HANDLE)_get_osfhandle(_fileno(stream)), NULL, PAGE_READONLY, 0, 0, NULL);
  mapping->start = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0) : NULL;
  if (section) CloseHandle(section);
  errno = ENOMEM;
  return mapping->start != NULL;
}

static void unmap(void *mapping) {
  if (((Mapping *)mapping)->start) UnmapViewOfFile(((Mapping *)mapping)->start);
  free(mapping);
}

#else
#include <sys/mman.h>

static bool map_stream(FILE *stream, Mapping *mapping) {
  struct stat facts;
  if (fstat(fileno(stream), &facts)) return false;
  errno = S_ISDIR(facts.st_mode) ? EISDIR : ESPIPE;
  if (!S_ISREG(facts.st_mode)) return false;
  mapping->size = (size_t)facts.st_size;
  void *start = mapping->size ? mmap(NULL, mapping->size, PROT_READ, MAP_SHARED, fileno(stream), 0) : NULL;
  if (start == MAP_FAILED) return false;
  mapping->start = start;
  return true;
}

static void unmap(void *mapping) {
  if (((Mapping *)mapping)->start) munmap(((Mapping *)mapping)->start, ((Mapping *)mapping)->size);
  free(mapping);
}
#endif

Status stream_map(FILE *stream, size_t offset, Blob **blob) {
  Mapping *mapping = calloc(1, sizeof *mapping);
  if (!mapping) return status_out_of_memory();
  Status status = OK;
  if (!map_stream(stream, mapping) || mapping->size < offset) {
    status = status_error(STATUS_NOT_FOUND, "%s", strerror(errno));
  } else {
    const char *start = mapping->start ? (const char *)mapping->start + offset : NULL;
    status = blob_borrow(start, mapping->size - offset, unmap, mapping, blob);
  }
  if (status) unmap(mapping);
  return status;
}

Status file_map(const char *path, Blob **blob) {
  FILE *stream = file_open_to_read(path);
  Status status = stream ? stream_map(stream, 0, blob) : status_error(STATUS_NOT_FOUND, "%s", strerror(errno));
  if (stream) (void)fclose(stream);
  return status_context(status, "cannot read %s", path);
}
