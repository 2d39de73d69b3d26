/* An entry is one file: a Header, then the bytes. Its modification time is when it was last used. It is written under a
 * temporary name and renamed, but not synced: what a power cut leaves of it fails the checksum. */
#include "compiler/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/build_id.h"
#include "base/log.h"
#include "target/options.h"

#define SUFFIX ".jaxqnn"
#define TEMPORARY_SUFFIX ".XXXXXX"

enum { FORMAT_VERSION = 1, NAME_DIGITS = 32, DISK_BLOCK = 4096, ABANDONED_AFTER_SECONDS = 3600 };

/* The folder is measured at a process's first write, and again each time that it has written this share of the limit.
 */
enum { TRIMS_PER_LIMIT = 32 };

static const int64_t DEFAULT_LIMIT_BYTES = INT64_C(4) << 30U;

typedef struct {
  char magic[8];
  uint64_t format, size;
  Digest name, checksum;
} Header;

typedef struct {
  Digest name;
  char path[PATH_MAX];
} Location;

Cache cache_of_process(void) {
  return (Cache){options_cache_dir(), DEFAULT_LIMIT_BYTES};
}

/* The build is part of the name, so that two installations can share a folder. */
static bool locate(Cache cache, Digest key, Location *location) {
  if (!cache.folder) return false;
  Hasher hasher = {0};
  hasher_add_string(&hasher, BUILD_ID);
  hasher_add(&hasher, &key, sizeof key);
  Digest name = location->name = hasher_digest(&hasher);
  int length = snprintf(location->path, sizeof location->path, "%s/%016" PRIx64 "%016" PRIx64 SUFFIX, cache.folder,
                        name.high, name.low);
  return (size_t)length < sizeof location->path;
}

static Header header_for(Digest name, const void *data, size_t size) {
  return (Header){"JAXQNN", FORMAT_VERSION, size, name, digest_of(data, size)};
}

static int64_t size_on_disk(int64_t size) {
  return (size + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

/* ---- Reading ---- */

/* NULL unless the file is ours and whole. */
static Blob *read_entry(FILE *file, Digest name) {
  struct stat facts;
  Header header;
  if (fstat(fileno(file), &facts) || !S_ISREG(facts.st_mode) || facts.st_uid != geteuid()) return NULL;
  if (fread(&header, sizeof header, 1, file) != 1 || header.size != (uint64_t)facts.st_size - sizeof header)
    return NULL;
  Blob *blob = NULL;
  status_destroy(blob_create(header.size, &blob));
  if (blob && fread(blob->data, 1, blob->size, file) == blob->size) {
    Header expected = header_for(name, blob->data, blob->size);
    if (!memcmp(&header, &expected, sizeof header)) return blob;
  }
  blob_release(blob);
  return NULL;
}

Blob *cache_get(Cache cache, Digest key) {
  Location location;
  if (!locate(cache, key, &location)) return NULL;
  int descriptor = open(location.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return NULL;
  FILE *file = fdopen(descriptor, "rb");
  if (!file) {
    close(descriptor);
    return NULL;
  }
  Blob *blob = read_entry(file, location.name);
  if (blob) {
    futimens(descriptor, NULL);
  } else {
    log_printf(LOG_INFO, "ignoring the damaged cache entry %s", location.path);
  }
  (void)fclose(file);
  return blob;
}

void cache_remove(Cache cache, Digest key) {
  Location location;
  if (locate(cache, key, &location)) unlink(location.path);
}

/* ---- Eviction ---- */

typedef struct {
  const char *name;
  struct timespec used;
  int64_t size;
} Entry;

typedef struct {
  DIR *folder;
  int64_t room;
  Arena arena;
} Trimming;

static int newest_first(const void *a, const void *b) {
  struct timespec x = ((const Entry *)a)->used;
  struct timespec y = ((const Entry *)b)->used;
  int64_t order = x.tv_sec != y.tv_sec ? y.tv_sec - x.tv_sec : y.tv_nsec - x.tv_nsec;
  return (order > 0) - (order < 0);
}

/* The user may have named a folder that holds other things. */
static bool is_our_name(const char *name) {
  return strspn(name, "0123456789abcdef") == NAME_DIGITS && !strncmp(name + NAME_DIGITS, SUFFIX, strlen(SUFFIX));
}

static Status remove_oldest(void *context) {
  Trimming *trimming = context;
  int folder = dirfd(trimming->folder);
  LIST(Entry) entries = {0};
  for (const struct dirent *found; (found = readdir(trimming->folder));) {
    const char *name = found->d_name;
    struct stat facts;
    if (!is_our_name(name) || fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW)) continue;
    size_t extra = strlen(name) - NAME_DIGITS - strlen(SUFFIX);
    if (!extra) {
      PUSH(&trimming->arena, entries,
           (Entry){arena_printf(&trimming->arena, "%s", name), facts.st_mtim, facts.st_size});
    } else if (extra == strlen(TEMPORARY_SUFFIX) && time(NULL) - facts.st_mtime > ABANDONED_AFTER_SECONDS) {
      unlinkat(folder, name, 0);
    }
  }
  if (entries.count) qsort(entries.at, (size_t)entries.count, sizeof(Entry), newest_first);
  FOR_EACH (entry, entries) {
    trimming->room -= size_on_disk(entry.size);
    if (trimming->room < 0) unlinkat(folder, entry.name, 0);
  }
  return OK;
}

static void make_room(Cache cache, int64_t size) {
  static atomic_int_least64_t written;
  int64_t before = atomic_fetch_add(&written, size);
  int64_t period = MAX(cache.limit_bytes / TRIMS_PER_LIMIT, 1);
  if (before && before / period == (before + size) / period) return;
  Trimming trimming = {opendir(cache.folder), cache.limit_bytes - size};
  if (!trimming.folder) return;
  status_destroy(arena_guard(remove_oldest, &trimming));
  arena_clear(&trimming.arena);
  closedir(trimming.folder);
}

/* ---- Writing ---- */

/* Makes the folders on the way to a file. A failure shows when the file is made. */
static void make_folders(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
}

/* Closes the descriptor. */
static bool write_entry(int descriptor, Header header, const void *data) {
  FILE *file = fdopen(descriptor, "wb");
  if (!file) {
    close(descriptor);
    return false;
  }
  bool is_written =
      fwrite(&header, sizeof header, 1, file) == 1 && (!header.size || fwrite(data, header.size, 1, file));
  return !fclose(file) && is_written;
}

void cache_put(Cache cache, Digest key, const void *data, size_t size) {
  Location location;
  int64_t footprint = size_on_disk((int64_t)(sizeof(Header) + size));
  if (!locate(cache, key, &location) || footprint > cache.limit_bytes) return;
  make_folders(location.path);
  make_room(cache, footprint);
  char temporary[sizeof location.path + sizeof TEMPORARY_SUFFIX];
  (void)snprintf(temporary, sizeof temporary, "%s" TEMPORARY_SUFFIX, location.path);
  int descriptor = mkostemp(temporary, O_CLOEXEC);
  if (descriptor >= 0 && write_entry(descriptor, header_for(location.name, data, size), data) &&
      !rename(temporary, location.path)) {
    return;
  }
  log_printf(LOG_INFO, "cannot write to the cache in %s: %s", cache.folder, strerror(errno));
  if (descriptor >= 0) unlink(temporary);
}
