/* A pool whose memory is all freed at once. One thread at a time.
 *
 * Arena allocation never returns NULL, so that passes need not check each step. When memory runs out, it unwinds to the
 * innermost arena_guard() on this thread. Guarded code therefore holds no lock across an allocation, and gives
 * whatever else it owns to arena_defer(). */
#pragma once

#include <stddef.h>

#include "base/status.h"

/* Zero-initialise to make an empty one. It may be moved by value while nothing points at the struct itself. */
typedef struct {
  struct ArenaBlock *blocks;
  struct ArenaCleanup *cleanups;
} Arena;

/* Runs the deferred calls, newest first, frees the memory, and leaves the arena empty and usable. */
void arena_clear(Arena *arena);

/* Returns `body(context)`, or out-of-memory if an allocation inside it failed. Every use of an arena is inside one. */
MUST_USE Status arena_guard(Status (*body)(void *context), void *context);

/* Unwinds to the innermost guard, as a failed allocation does. */
_Noreturn void arena_out_of_memory(void);

/* Zeroed memory for `count` elements, aligned for any scalar. */
void *arena_alloc(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *source, size_t count, size_t size) __attribute__((returns_nonnull));
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2) __attribute__((returns_nonnull));

/* Calls `cleanup(object)` when the arena is cleared, or at once if there is no memory to record that. */
void arena_defer(Arena *arena, void (*cleanup)(void *object), void *object);

/* A new arena that `parent` clears, unless the caller does so sooner. */
Arena *arena_child(Arena *parent);

#define NEW(arena, type) ((type *)arena_alloc(arena, 1, sizeof(type)))
#define NEW_ARRAY(arena, type, count) ((type *)arena_alloc(arena, (size_t)(count), sizeof(type)))

/* A growing list in an arena. Zero-initialise it, and grow it only by PUSH: its capacity follows from its count. */
#define LIST(type) \
  struct {         \
    int count;     \
    type *at;      \
  }

#define PUSH(arena, list, ...)                                                                    \
  do {                                                                                            \
    __typeof__(*(list).at) pushed_item = __VA_ARGS__;                                             \
    (list).at = arena_make_room(arena, (list).at, (list).count, sizeof(__typeof__(pushed_item))); \
    (list).at[(list).count++] = pushed_item;                                                      \
  } while (0)

/* For PUSH: returns `items`, or a larger copy when they are full. */
void *arena_make_room(Arena *arena, void *items, int count, size_t size) __attribute__((returns_nonnull));
