/* An entry is one file: a Header, then the bytes. Its modification time is when it was last used. It is written under a
 * temporary name and renamed, but not synced: what a power cut leaves of it fails the checksum. */
#include "compiler/cache.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/build_id.h"
#include "base/files.h"
#include "base/log.h"
#include "base/mapping.h"
#include "target/options.h"

#define SUFFIX ".jaxqnn"
#define TEMPORARY_SUFFIX ".XXXXXX"

enum { FORMAT_VERSION = 3, NAME_DIGITS = 32, LONGEST_PATH = 4096, DISK_BLOCK = 4096, ABANDONED_AFTER_SECONDS = 3600 };

/* The folder is measured at a process's first write, and again whenever it has written this share of the limit. */
enum { TRIMS_PER_LIMIT = 32 };

static const int64_t DEFAULT_LIMIT_BYTES = INT64_C(4) << 30U;

typedef struct {
  char magic[8];
  uint64_t format, size;
  Digest name, checksum;
  uint64_t unused;
} EntryHeader;
_Static_assert(sizeof(EntryHeader) % BLOB_ALIGNMENT == 0, "a mapped entry's bytes are aligned");

typedef struct {
  Digest name;
  char path[LONGEST_PATH];
} EntryPath;

Cache cache_of_process(void) {
  return (Cache){options_cache_dir(), DEFAULT_LIMIT_BYTES};
}

/* The build is part of the name, so that two installations can share a folder. */
static bool locate(Cache cache, Digest key, EntryPath *location) {
  if (!cache.folder) return false;
  Hasher hasher = {0};
  hasher_add_string(&hasher, BUILD_ID);
  hasher_add(&hasher, &key, sizeof key);
  Digest name = location->name = hasher_digest(&hasher);
  int length = snprintf(location->path, sizeof location->path, "%s/%016" PRIx64 "%016" PRIx64 SUFFIX, cache.folder,
                        name.high, name.low);
  return (size_t)length < sizeof location->path;
}

static EntryHeader header_for(Digest name, const void *data, size_t size) {
  return (EntryHeader){"JAXQNN", FORMAT_VERSION, size, name, digest_of(data, size)};
}

static int64_t size_on_disk(int64_t size) {
  return (size + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

/* ---- Reading ---- */

/* NULL unless the file is whole. */
static Blob *read_entry(FILE *file, int64_t size, Digest name) {
  EntryHeader header;
  if (fread(&header, sizeof header, 1, file) != 1 || header.size != (uint64_t)size - sizeof header) return NULL;
  Blob *blob = NULL;
  bool is_mapped = header.size >= SMALLEST_MAPPED_ENTRY;
  status_destroy(is_mapped ? stream_map(file, sizeof header, &blob) : blob_create(header.size, &blob));
  if (blob && (is_mapped || fread(blob->data, 1, blob->size, file) == blob->size)) {
    EntryHeader expected = header_for(name, blob->data, blob->size);
    if (!memcmp(&header, &expected, sizeof header)) return blob;
  }
  blob_release(blob);
  return NULL;
}

Blob *cache_get(Cache cache, Digest key) {
  EntryPath location;
  if (!locate(cache, key, &location)) return NULL;
  int64_t size = 0;
  FILE *file = file_open_own(location.path, &size);
  if (!file) return NULL;
  Blob *blob = read_entry(file, size, location.name);
  (void)fclose(file);
  if (blob) {
    file_touch(location.path);
  } else {
    log_printf(LOG_INFO, "ignoring the damaged cache entry %s", location.path);
  }
  return blob;
}

void cache_remove(Cache cache, Digest key) {
  EntryPath location;
  if (locate(cache, key, &location)) file_remove(location.path);
}

/* ---- Eviction ---- */

typedef struct {
  const char *folder;
  int64_t room;
  Arena arena;
} Trimming;

static int newest_first(const void *a, const void *b) {
  int64_t x = ((const FolderEntry *)a)->modified_ns;
  int64_t y = ((const FolderEntry *)b)->modified_ns;
  return (y > x) - (y < x);
}

/* The user may have named a folder that holds other things. */
static bool is_our_name(const char *name) {
  return strspn(name, "0123456789abcdef") == NAME_DIGITS && !strncmp(name + NAME_DIGITS, SUFFIX, strlen(SUFFIX));
}

static Status remove_oldest(void *context) {
  Trimming *trimming = context;
  FolderEntries entries = folder_list(&trimming->arena, trimming->folder);
  if (entries.count) qsort(entries.at, (size_t)entries.count, sizeof(FolderEntry), newest_first);
  FOR_EACH (entry, entries) {
    if (!is_our_name(entry.name)) continue;
    size_t extra = strlen(entry.name) - NAME_DIGITS - strlen(SUFFIX);
    if (!extra) trimming->room -= size_on_disk(entry.size);
    int64_t age = time(NULL) - (entry.modified_ns / 1000000000);
    bool is_abandoned = extra == strlen(TEMPORARY_SUFFIX) && age > ABANDONED_AFTER_SECONDS;
    if (is_abandoned || (!extra && trimming->room < 0)) {
      file_remove(arena_printf(&trimming->arena, "%s/%s", trimming->folder, entry.name));
    }
  }
  return OK;
}

static void make_room(Cache cache, int64_t size) {
  static atomic_int_least64_t written;
  int64_t before = atomic_fetch_add(&written, size);
  int64_t period = MAX(cache.limit_bytes / TRIMS_PER_LIMIT, 1);
  if (before && before / period == (before + size) / period) return;
  Trimming trimming = {cache.folder, cache.limit_bytes - size};
  status_destroy(arena_guard(remove_oldest, &trimming));
  arena_clear(&trimming.arena);
}

/* ---- Writing ---- */

/* Closes the file. */
static bool write_entry(FILE *file, EntryHeader header, const void *data) {
  bool is_written =
      fwrite(&header, sizeof header, 1, file) == 1 && (!header.size || fwrite(data, header.size, 1, file));
  return !fclose(file) && is_written;
}

void cache_put(Cache cache, Digest key, const void *data, size_t size) {
  EntryPath location;
  int64_t footprint = size_on_disk((int64_t)(sizeof(EntryHeader) + size));
  if (!locate(cache, key, &location) || footprint > cache.limit_bytes) return;
  file_make_folders(location.path);
  make_room(cache, footprint);
  char temporary[sizeof location.path + sizeof TEMPORARY_SUFFIX];
  (void)snprintf(temporary, sizeof temporary, "%s" TEMPORARY_SUFFIX, location.path);
  FILE *file = file_create_unique(temporary);
  bool was_created = file != NULL;
  if (file && write_entry(file, header_for(location.name, data, size), data) &&
      file_replace(temporary, location.path)) {
    return;
  }
  log_printf(LOG_INFO, "cannot write to the cache in %s: %s", cache.folder, strerror(errno));
  if (was_created) file_remove(temporary);
}
