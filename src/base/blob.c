/* Reference-counted bytes, and the count of how many are alive. */
#include "base/blob.h"

#include <stdlib.h>
#include <string.h>

#include "base/recycler.h"
#include "base/workspace.h"

static atomic_int_least64_t live_bytes, peak_bytes;
static _Atomic(const BlobPool *) current_pool;

static void count_bytes(int64_t change) {
  int64_t now = atomic_fetch_add_explicit(&live_bytes, change, memory_order_relaxed) + change;
  int64_t peak = atomic_load_explicit(&peak_bytes, memory_order_relaxed);
  while (now > peak && !atomic_compare_exchange_weak(&peak_bytes, &peak, now)) {
  }
}

/* How many freed bytes the recycler may keep while `size` more are allocated. Live and kept bytes together stay within
 * an eighth, and 8 MB, of the peak of live bytes. */
static int64_t spare_bytes(size_t size) {
  enum { ALWAYS_SPARE = 1 << 23 };
  BlobUsage usage = blob_usage();
  return usage.peak_bytes + usage.peak_bytes / 8 + ALWAYS_SPARE - usage.bytes - (int64_t)size;
}

void blob_set_pool(const BlobPool *pool) {
  current_pool = pool;
}

static const BlobPool *pool_for(size_t size) {
  const BlobPool *pool = atomic_load_explicit(&current_pool, memory_order_acquire);
  return pool && pool->wants(size) ? pool : NULL;
}

static Blob *create_in_pool(const BlobPool *pool, size_t size) {
  Blob *created = workspace_take(sizeof *created);
  if (!created) return NULL;
  *created = (Blob){.size = size, .references = 1, .is_pooled = true};
  created->data = pool->take(size, &created->owner);
  if (created->data) return created;
  workspace_give(created, sizeof *created);
  return NULL;
}

static Blob *create_in_heap(size_t size) {
  Blob *created = size < SIZE_MAX / 4 ? recycler_take(sizeof(Blob) + BLOB_ALIGNMENT + size, spare_bytes(size)) : NULL;
  if (!created) return NULL;
  char *start = (char *)(created + 1);
  *created = (Blob){.data = start + (-(uintptr_t)start & (BLOB_ALIGNMENT - 1)), .size = size, .references = 1};
  return created;
}

Status blob_create(size_t size, Blob **blob) {
  const BlobPool *pool = pool_for(size);
  Blob *created = pool ? create_in_pool(pool, size) : NULL;
  if (!created) created = create_in_heap(size);
  if (!created) return status_error(STATUS_EXHAUSTED, "out of memory while allocating %zu bytes", size);
  created->has_asked_pool = pool != NULL;
  count_bytes((int64_t)size);
  *blob = created;
  return OK;
}

Status blob_create_copy(const void *data, size_t size, Blob **blob) {
  TRY(blob_create(size, blob));
  if (size) memcpy((*blob)->data, data, size);
  return OK;
}

Status blob_borrow(const void *data, size_t size, void (*give_back)(void *), void *owner, Blob **blob) {
  Blob *created = workspace_take(sizeof *created);
  if (!created) return status_out_of_memory();
  *created = (Blob){data ? (void *)data : created, size, 1, give_back, owner};
  count_bytes((int64_t)size);
  *blob = created;
  return OK;
}

static void give_nothing_back(void *owner) {
  (void)owner;
}

void blob_init_view(Blob *view, const void *data, size_t size) {
  *view = (Blob){data ? (void *)data : view, size, 1, give_nothing_back};
}

Blob *blob_retain(Blob *blob) {
  if (blob) atomic_fetch_add_explicit(&blob->references, 1, memory_order_relaxed);
  return blob;
}

void blob_release(Blob *blob) {
  if (!blob || atomic_fetch_sub_explicit(&blob->references, 1, memory_order_acq_rel) != 1) return;
  count_bytes(-(int64_t)blob->size);
  blob_drop_followers(blob);
  if (blob->give_back || blob->is_pooled) {
    (blob->is_pooled ? current_pool->give : blob->give_back)(blob->owner);
    workspace_give(blob, sizeof *blob);
  } else {
    recycler_give(blob);
  }
}

bool blob_is_writable(const Blob *blob) {
  if (blob->give_back || atomic_load_explicit(&blob->references, memory_order_acquire) != 1) return false;
  return blob->has_asked_pool || !pool_for(blob->size);
}

void blob_add_follower(Blob *blob, BlobFollower *follower) {
  follower->next = blob->followers;
  while (!atomic_compare_exchange_weak(&blob->followers, &follower->next, follower)) {
  }
}

/* Visits the contiguous runs of bytes of a `window` at byte `offset` of an array of `shape`, in row-major order. */
static void for_each_run(size_t offset, Ints shape, Ints window, size_t element_size,
                         void (*visit)(void *context, size_t offset, size_t size), void *context) {
  Ints inner_shape = ints_range(shape, MIN(1, shape.count), shape.count);
  Ints inner_window = ints_range(window, MIN(1, shape.count), shape.count);
  if (ints_equal(inner_shape, inner_window)) {
    visit(context, offset, (size_t)ints_product(window) * element_size);
    return;
  }
  size_t stride = (size_t)ints_product(inner_shape) * element_size;
  for (size_t i = 0; i < (size_t)window.at[0]; i++)
    for_each_run(offset + (i * stride), inner_shape, inner_window, element_size, visit, context);
}

static void note_run(void *context, size_t offset, size_t size) {
  Blob *blob = context;
  BlobFollower *first = blob->followers;
  for (BlobFollower **link = &first, *follower = first; follower; follower = *link) {
    if (follower->follow(follower, blob, offset, size)) {
      link = &follower->next;
    } else {
      *link = follower->next;
      follower->destroy(follower);
    }
  }
  atomic_store_explicit(&blob->followers, first, memory_order_relaxed);
}

void blob_note_window(Blob *blob, size_t offset, Ints shape, Ints window, size_t element_size) {
  if (!atomic_load_explicit(&blob->followers, memory_order_relaxed)) return;
  for_each_run(offset, shape, window, element_size, note_run, blob);
}

typedef struct {
  char *array;
  const char *rows; /* those that are still to copy */
} WindowCopy;

static void copy_run(void *context, size_t offset, size_t size) {
  WindowCopy *copy = context;
  memcpy(copy->array + offset, copy->rows, size);
  copy->rows += size;
}

void blob_write_window(Blob *blob, size_t offset, Ints shape, Ints window, size_t element_size, const void *rows) {
  for_each_run(offset, shape, window, element_size, copy_run, &(WindowCopy){blob->data, rows});
  blob_note_window(blob, offset, shape, window, element_size);
}

void blob_drop_followers(Blob *blob) {
  if (!blob->is_state) return;
  blob->is_state = false;
  for (BlobFollower *follower = atomic_exchange(&blob->followers, NULL), *next = NULL; follower; follower = next) {
    next = follower->next;
    follower->destroy(follower);
  }
}

static void release_deferred(void *blob) {
  blob_release(blob);
}

Blob *blob_give_to_arena(Arena *arena, Blob *blob) {
  arena_defer(arena, release_deferred, blob);
  return blob;
}

Blob *blob_in_arena(Arena *arena, size_t size) {
  Blob *blob = NULL;
  Status status = blob_create(size, &blob);
  if (status) {
    status_destroy(status);
    arena_out_of_memory();
  }
  return blob_give_to_arena(arena, blob);
}

BlobUsage blob_usage(void) {
  return (BlobUsage){atomic_load(&live_bytes), atomic_load(&peak_bytes)};
}
