/* The compile cache: bytes on disk, by key. An entry is seen only by the build and the user that wrote it.
 *
 * Nothing here fails. A damaged entry, a full disk or a read-only folder costs only a miss. Safe from any thread, and
 * from any number of processes. */
#pragma once

#include "base/blob.h"
#include "base/digest.h"

typedef struct {
  const char *folder;  /* NULL when the cache is off; made when first needed */
  int64_t limit_bytes; /* beyond it, the entries that were used longest ago are removed */
} Cache;

/* The one that the option cache_dir names. */
Cache cache_of_process(void);

enum { SMALLEST_MAPPED_ENTRY = 1 << 24 };

/* NULL on a miss. The caller releases the blob. A large one is a read-only mapping of the entry's file, so it takes no
 * memory that the system could not reclaim. */
Blob *cache_get(Cache cache, Digest key);

/* Replaces any entry for `key`, atomically. */
void cache_put(Cache cache, Digest key, const void *data, size_t size);

void cache_remove(Cache cache, Digest key);
