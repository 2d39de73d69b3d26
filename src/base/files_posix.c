/* base/files.h, on POSIX systems. */
#include "base/files.h"

#ifndef _WIN32
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

bool path_exists(const char *path) {
  return access(path, F_OK) == 0;
}

const char *path_absolute(Arena *arena, const char *path) {
  char absolute[PATH_MAX];
  return realpath(path, absolute) ? arena_printf(arena, "%s", absolute) : NULL;
}

const char *path_of_own_folder(Arena *arena) {
  static const char landmark = 0;
  Dl_info info;
  if (!dladdr(&landmark, &info)) return NULL;
  /* The loader knows the main program only by argv[0], which may be a bare name that a shell found on the PATH. */
  bool is_program = getauxval(AT_PHDR) == (uintptr_t)info.dli_fbase + ((const ElfW(Ehdr) *)info.dli_fbase)->e_phoff;
  const char *own = path_absolute(arena, is_program ? "/proc/self/exe" : info.dli_fname);
  return own ? arena_printf(arena, "%.*s", (int)(strrchr(own, '/') - own), own) : NULL;
}

FILE *file_open_to_read(const char *path) {
  return fopen(path, "rbe");
}

FILE *file_create(const char *path) {
  return fopen(path, "wbe");
}

static FILE *stream_of(int descriptor, const char *mode) {
  FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, mode);
  if (!file && descriptor >= 0) close(descriptor);
  return file;
}

FILE *file_open_own(const char *path, int64_t *size) {
  FILE *file = stream_of(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), "rb");
  if (!file) return NULL;
  struct stat facts;
  if (fstat(fileno(file), &facts) || !S_ISREG(facts.st_mode) || facts.st_uid != geteuid()) {
    (void)fclose(file);
    return NULL;
  }
  *size = facts.st_size;
  return file;
}

FILE *file_create_unique(char *path) {
  return stream_of(mkostemp(path, O_CLOEXEC), "wb");
}

bool file_replace(const char *from, const char *to) {
  return rename(from, to) == 0;
}

void file_remove(const char *path) {
  unlink(path);
}

void file_touch(const char *path) {
  utimensat(AT_FDCWD, path, NULL, 0);
}

void file_make_folders(const char *path) {
  char folder[PATH_MAX];
  for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    mkdir(folder, S_IRWXU);
  }
}

static void close_folder(void *folder) {
  closedir(folder);
}

FolderEntries folder_list(Arena *arena, const char *folder) {
  FolderEntries entries = {0};
  DIR *listing = opendir(folder);
  if (!listing) return entries;
  arena_defer(arena, close_folder, listing);
  for (const struct dirent *found; (found = readdir(listing));) {
    struct stat facts;
    if (fstatat(dirfd(listing), found->d_name, &facts, AT_SYMLINK_NOFOLLOW)) continue;
    int64_t modified_ns = (facts.st_mtim.tv_sec * INT64_C(1000000000)) + facts.st_mtim.tv_nsec;
    PUSH(arena, entries, (FolderEntry){arena_printf(arena, "%s", found->d_name), facts.st_size, modified_ns});
  }
  return entries;
}
#endif
