/* A cache of large freed blocks of memory. */
#include "base/recycler.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "base/workspace.h"

enum { MOST_KEPT = 128, MOST_KEPT_BYTES = 1 << 29 };

/* Shrinking the heap means a walk over all that is free in it, so it waits until it is likely to gain this much. */
enum { WORTH_A_TRIM = 1 << 22, BYTES_OF_A_SMALL_USER = 1 << 14 };

#ifdef __SANITIZE_ADDRESS__
static const size_t SMALLEST_KEPT = SIZE_MAX; /* reuse would hide a use after free */
#else
static const size_t SMALLEST_KEPT = 1 << 15; /* malloc reuses smaller ones well enough */
#endif

typedef struct {
  size_t capacity;
  alignas(max_align_t) char bytes[];
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block *kept[MOST_KEPT]; /* oldest first */
static int kept_count;
static int64_t kept_bytes, untrimmed_bytes;
static int users;
static bool is_closed;

static Block *withdraw(int index) {
  Block *block = kept[index];
  kept_count--;
  kept_bytes -= (int64_t)block->capacity;
  memmove(&kept[index], &kept[index + 1], (size_t)(kept_count - index) * sizeof *kept);
  return block;
}

/* The newest that fits is the likeliest to be in cache. */
static Block *reuse(size_t size, int64_t spare) {
  Block *block = NULL;
  pthread_mutex_lock(&lock);
  for (int i = kept_count - 1; i >= 0 && !block; i--) {
    if (kept[i]->capacity >= size && kept[i]->capacity - size <= size / 8) block = withdraw(i);
  }
  while (!block && kept_count > 0 && kept_bytes > spare) free(withdraw(0));
  pthread_mutex_unlock(&lock);
  return block;
}

void *recycler_take(size_t size, int64_t spare) {
  Block *block = size >= SMALLEST_KEPT && !workspace_current() ? reuse(size, spare) : NULL;
  if (block) return block->bytes;
  block = workspace_take(sizeof *block + size);
  if (!block) return NULL;
  block->capacity = size;
  return block->bytes;
}

/* Frees all that is kept, and unlocks. */
static void drain(int64_t other_bytes_freed) {
  untrimmed_bytes += kept_bytes + other_bytes_freed;
  while (kept_count > 0) free(withdraw(kept_count - 1));
  bool trims = untrimmed_bytes >= WORTH_A_TRIM;
  if (trims) untrimmed_bytes = 0;
  pthread_mutex_unlock(&lock);
  if (trims) os_trim_memory();
}

void recycler_give(void *block) {
  Block *header = (Block *)((char *)block - offsetof(Block, bytes));
  if (header->capacity < SMALLEST_KEPT || header->capacity > MOST_KEPT_BYTES || workspace_current()) {
    workspace_give(header, sizeof *header + header->capacity);
    return;
  }
  pthread_mutex_lock(&lock);
  kept_bytes += (int64_t)header->capacity;
  while (kept_count == MOST_KEPT || kept_bytes > MOST_KEPT_BYTES) free(withdraw(0));
  kept[kept_count++] = header;
  if (is_closed) {
    drain(0);
  } else {
    pthread_mutex_unlock(&lock);
  }
}

void recycler_release(void) {
  pthread_mutex_lock(&lock);
  drain(WORTH_A_TRIM);
}

void recycler_add_user(void) {
  pthread_mutex_lock(&lock);
  users++;
  is_closed = false;
  pthread_mutex_unlock(&lock);
}

void recycler_remove_user(bool held_much) {
  pthread_mutex_lock(&lock);
  is_closed = --users == 0;
  drain(held_much || is_closed ? WORTH_A_TRIM : BYTES_OF_A_SMALL_USER);
}
