/* Reference-counted bytes: the storage of every array, from a constant to a PJRT buffer. Counts are thread-safe. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/ints.h"

enum { BLOB_ALIGNMENT = 64 };

typedef struct Blob Blob;
typedef struct BlobFollower BlobFollower;

/* Something that was derived from a blob's bytes, and keeps up with small changes to them. */
struct BlobFollower {
  bool (*follow)(BlobFollower *follower, const Blob *blob, size_t offset, size_t size); /* false to be destroyed */
  void (*destroy)(BlobFollower *follower);
  BlobFollower *next;
};

struct Blob {
  void *data; /* never NULL, even when empty */
  size_t size;
  atomic_int references;
  void (*give_back)(void *owner); /* set when the bytes are borrowed; their owner may change them between calls */
  void *owner;
  bool is_pooled;      /* its bytes are the pool's, and `owner` says where */
  bool has_asked_pool; /* the pool wanted its size when it was made, though it may have had no room */
  bool is_state;       /* its last change was to a window, in place, so more such are likely. Only then has it: */
  _Atomic(BlobFollower *) followers;
};

/* Uninitialised, aligned bytes with one reference. */
MUST_USE Status blob_create(size_t size, Blob **blob);
MUST_USE Status blob_create_copy(const void *data, size_t size, Blob **blob);

/* Wraps bytes that are never written through the blob. The last release, but no failure, calls `give_back(owner)`. */
MUST_USE Status blob_borrow(const void *data, size_t size, void (*give_back)(void *owner), void *owner, Blob **blob);

/* Makes `view` such a wrapper, in the caller's own memory. Its first reference is never released, and no other may
 * outlive it. */
void blob_init_view(Blob *view, const void *data, size_t size);

/* Both accept NULL. */
Blob *blob_retain(Blob *blob);
void blob_release(Blob *blob);

/* Whether the caller holds the only reference to bytes of our own, and so may overwrite them. It is false for a
 * blob that belongs in the pool but was made before the pool would take it. The first update in place then copies such
 * an array into the pool, where it stays. */
bool blob_is_writable(const Blob *blob);

/* The blob owns the follower from now on. Safe beside other readers of the blob. */
void blob_add_follower(Blob *blob, BlobFollower *follower);

/* Whoever overwrites a blob that others have read calls one of these: the first after writing a `window` at byte
 * `offset` of an array of `shape`, and the second for any other change. */
void blob_note_window(Blob *blob, size_t offset, Ints shape, Ints window, size_t element_size);
void blob_drop_followers(Blob *blob);

/* Copies `rows`, a dense array of the window's shape, into the window, and notes it. */
void blob_write_window(Blob *blob, size_t offset, Ints shape, Ints window, size_t element_size, const void *rows);

/* Hands the caller's reference to `arena`, and returns `blob`. */
Blob *blob_give_to_arena(Arena *arena, Blob *blob);

/* Uninitialised bytes that `arena` holds a reference to. Fails as arena allocation does. */
Blob *blob_in_arena(Arena *arena, size_t size);

/* A better place than the heap for blobs of some sizes. Its functions are safe from any thread. */
typedef struct {
  bool (*wants)(size_t size);
  void *(*take)(size_t size, void **owner); /* aligned bytes, or NULL */
  void (*give)(void *owner);
} BlobPool;

/* At most once. The pool lasts as long as the process. */
void blob_set_pool(const BlobPool *pool);

/* The bytes in all live blobs, and the most there have been. */
typedef struct {
  int64_t bytes, peak_bytes;
} BlobUsage;
BlobUsage blob_usage(void);
