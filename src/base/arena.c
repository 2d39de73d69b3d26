/* Arenas: memory that is handed out from blocks and freed at once, and the guards that catch a failed allocation. */
#include "base/arena.h"

#include <limits.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/workspace.h"

enum { FIRST_CAPACITY = 4 };

#ifdef __SANITIZE_ADDRESS__ /* a block for each allocation, or an overflow would land unseen in the next one */
enum { FIRST_BLOCK_BYTES = 1, LARGEST_BLOCK_BYTES = 1 };
#else
enum { FIRST_BLOCK_BYTES = 2048, LARGEST_BLOCK_BYTES = 1 << 20 };
#endif

typedef struct ArenaBlock {
  struct ArenaBlock *next;
  size_t used, size;
  alignas(max_align_t) unsigned char bytes[];
} ArenaBlock;

typedef struct ArenaCleanup {
  struct ArenaCleanup *next;
  void (*call)(void *);
  void *object;
} ArenaCleanup;

static _Thread_local jmp_buf *innermost_guard;

Status arena_guard(Status (*body)(void *), void *context) {
  jmp_buf here;
  jmp_buf *outer = innermost_guard;
  if (setjmp(here)) {
    innermost_guard = outer;
    return status_out_of_memory();
  }
  innermost_guard = &here;
  Status status = body(context);
  innermost_guard = outer;
  return status;
}

void arena_out_of_memory(void) {
  longjmp(*innermost_guard, 1);
}

void arena_clear(Arena *arena) {
  for (ArenaCleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next) cleanup->call(cleanup->object);
  for (ArenaBlock *block = arena->blocks, *next = NULL; block; block = next) {
    next = block->next;
    workspace_give(block, sizeof *block + block->size);
  }
  *arena = (Arena){0};
}

static void *try_alloc(Arena *arena, size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) return NULL;
  bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  ArenaBlock *block = arena->blocks;
  if (!block || block->size - block->used < bytes) {
    size_t usual = block ? MIN(2 * block->size, (size_t)LARGEST_BLOCK_BYTES) : FIRST_BLOCK_BYTES;
    size_t room = MAX(bytes, usual);
    block = workspace_take(sizeof *block + room);
    if (!block) return NULL;
    *block = (ArenaBlock){.next = arena->blocks, .size = room};
    arena->blocks = block;
  }
  void *memory = block->bytes + block->used;
  block->used += bytes;
  return memset(memory, 0, bytes);
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
  void *memory = try_alloc(arena, count, size);
  if (!memory) arena_out_of_memory();
  return memory;
}

void *arena_copy(Arena *arena, const void *source, size_t count, size_t size) {
  void *copy = arena_alloc(arena, count, size);
  return count ? memcpy(copy, source, count * size) : copy;
}

char *arena_printf(Arena *arena, const char *format, ...) {
  va_list args;
  va_start(args, format);
  int length = vsnprintf(NULL, 0, format, args);
  va_end(args);
  size_t size = (size_t)MAX(length, 0) + 1;
  char *text = arena_alloc(arena, size, 1);
  va_start(args, format);
  (void)vsnprintf(text, size, format, args);
  va_end(args);
  return text;
}

void arena_defer(Arena *arena, void (*cleanup)(void *), void *object) {
  ArenaCleanup *entry = try_alloc(arena, 1, sizeof *entry);
  if (!entry) {
    cleanup(object);
    arena_out_of_memory();
  }
  *entry = (ArenaCleanup){arena->cleanups, cleanup, object};
  arena->cleanups = entry;
}

static void clear_child(void *child) {
  arena_clear(child);
}

Arena *arena_child(Arena *parent) {
  Arena *child = NEW(parent, Arena);
  arena_defer(parent, clear_child, child);
  return child;
}

void *arena_make_room(Arena *arena, void *items, int count, size_t size) {
  if (!items) return arena_alloc(arena, FIRST_CAPACITY, size);
  if (count < FIRST_CAPACITY || (count & (count - 1))) return items;
  if (count > INT_MAX / 2) arena_out_of_memory();
  return memcpy(arena_alloc(arena, 2 * (size_t)count, size), items, (size_t)count * size);
}
